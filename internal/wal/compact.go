package wal

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/twinbus/twinbus/internal/blob"
)

// copyChunk bounds the memory that compaction reads into at once.
const copyChunk = 1 << 20

// usage is a run of neighbouring segments and what is still alive in them.
type usage struct {
	segments       []*segment
	live           []blob.Ref
	liveSize, size int64
}

// reclaim removes the segments below the cut that hold nothing alive, and
// compacts the sparse ones, so that an old message pins only its own bytes.
func (l *Log) reclaim(cut uint64, live []blob.Ref) error {
	var dead []*segment
	var runs []usage
	var run usage
	for _, u := range l.survey(cut, live) {
		// Small segments join in, so that files do not pile up.
		candidate := 2*u.liveSize <= u.size || u.size <= l.segmentSize/8
		if len(u.live) == 0 {
			dead = append(dead, u.segments...)
			continue
		}
		if !candidate || run.liveSize+u.liveSize > l.segmentSize/2 {
			runs, run = append(runs, run), usage{}
		}
		if candidate {
			run = usage{append(run.segments, u.segments...), append(run.live, u.live...), run.liveSize + u.liveSize, run.size + u.size}
		}
	}
	if err := l.replace(dead, nil); err != nil {
		return err
	}
	for _, run := range append(runs, run) {
		// Copying only when it halves the space bounds how often a blob is copied.
		if len(run.live) > 0 && 2*run.liveSize <= run.size {
			if err := l.space.withReserve(func() error { return l.compact(run) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// survey shares out the sorted live blobs among the sealed segments that lie
// wholly at or below the cut.
func (l *Log) survey(cut uint64, live []blob.Ref) (usages []usage) {
	l.mu.RLock()
	for i, s := range l.state.Segments[:max(l.state.covering(cut+1), 0)] {
		end := l.state.Segments[i+1].First
		n := sort.Search(len(live), func(i int) bool { return live[i].Index >= end })
		usages = append(usages, usage{segments: []*segment{s}, live: live[:n], size: s.TableAt})
		live = live[n:]
	}
	l.mu.RUnlock()
	for i, u := range usages {
		for _, ref := range u.live {
			usages[i].liveSize += ref.Framed()
		}
	}
	return usages
}

func (l *Log) compact(run usage) error {
	kept, err := l.createSegment(run.live[0].Index, true)
	if err != nil {
		return err
	}
	if err := l.copyLive(kept, run); err != nil {
		return errors.Join(err, kept.remove())
	}
	return l.replace(run.segments, kept)
}

func (l *Log) copyLive(kept *segment, run usage) error {
	if err := l.disk.Allocate(kept.file, run.liveSize); err != nil {
		return err
	}
	out := bufio.NewWriterSize(kept.file, writeBufferSize)
	kept.extents = make([]extent, 0, len(run.live))
	for rest := run.live; len(rest) > 0; {
		n := 0
		for size := int64(0); n < len(rest) && size < copyChunk; n++ {
			size += rest[n].Framed()
		}
		contents, err := l.Read(rest[:n])
		if err != nil {
			return err
		}
		for i, ref := range rest[:n] {
			if contents[i] == nil {
				return fmt.Errorf("the log in %s has lost the message at entry %d, offset %d", l.dir, ref.Index, ref.Offset)
			}
			kept.extents = append(kept.extents, extent{index: ref.Index, offset: ref.Offset, position: uint32(kept.TableAt)})
			kept.TableAt += ref.Framed()
			_, _ = out.Write(blob.Append(out.AvailableBuffer(), contents[i])) // errors show at Flush
		}
		rest = rest[n:]
	}
	w := recordWriter{out: out, salt: kept.Salt, end: kept.TableAt}
	w.write(header{kind: kindTable}, kept.table())
	if err := out.Flush(); err != nil {
		return err
	}
	return l.disk.Sync(kept.file)
}

// replace takes old out of the log and deletes their files. Their live blobs,
// if they have any, are in kept.
func (l *Log) replace(old []*segment, kept *segment) error {
	if len(old) == 0 {
		return nil
	}
	leaving := make(map[*segment]bool, len(old))
	for _, s := range old {
		leaving[s] = true
	}
	err := l.change(func(m *manifest) {
		if kept != nil {
			m.Segments[slices.Index(m.Segments, old[0])] = kept
		}
		m.Segments = slices.DeleteFunc(m.Segments, func(s *segment) bool { return leaving[s] })
	})
	if err != nil {
		return err
	}
	for _, s := range old {
		err = errors.Join(err, s.remove())
	}
	return err
}
