package wal

import (
	"errors"
	"os"

	"github.com/twinbus/twinbus/internal/blob"
)

// maxGap is how much one read will skip between two blobs to save a second read.
const maxGap = 512

type location struct {
	segment  *segment
	position int64
}

func (l *Log) locate(ref blob.Ref) (at location, found bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if i := l.state.covering(ref.Index); i >= 0 {
		at.segment = l.state.Segments[i]
		at.position, found = at.segment.locate(ref)
	}
	return at, found
}

// Read returns each blob's content, checked. The content is nil for a blob
// that has died and been reclaimed, and empty but not nil for an empty one.
// Neighbours in the file are read together, and share memory.
func (l *Log) Read(refs []blob.Ref) ([][]byte, error) {
	contents := make([][]byte, len(refs))
	var closed *segment
	for done := 0; done < len(refs); {
		at, found := l.locate(refs[done])
		if !found {
			done++
			continue
		}
		n, err := l.readRun(at, refs[done:], contents[done:])
		if errors.Is(err, os.ErrClosed) && at.segment != closed {
			closed = at.segment // compacted meanwhile: look again
			continue
		}
		if err != nil {
			return nil, err
		}
		done += n
	}
	return contents, nil
}

// readRun reads refs[0], which is at first, and those that closely follow it.
func (l *Log) readRun(first location, refs []blob.Ref, contents [][]byte) (n int, err error) {
	starts := append(make([]int64, 0, 64), 0)
	length := refs[0].Framed()
	for _, ref := range refs[1:] {
		at, found := l.locate(ref)
		start := at.position - first.position
		if !found || at.segment != first.segment || start < length || start > length+maxGap {
			break
		}
		starts, length = append(starts, start), start+ref.Framed()
	}
	run := make([]byte, length)
	if err := first.segment.readAt(run, first.position); err != nil {
		return 0, err
	}
	for i, start := range starts {
		var intact bool
		if contents[i], intact = blob.Open(run[start : start+refs[i].Framed()]); !intact {
			return 0, first.segment.damage(first.position+start, "a message fails its checksum")
		}
	}
	return len(starts), nil
}
