package wal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/pack"
)

const (
	logSuffix  = ".log"  // entries, as they were appended
	keptSuffix = ".kept" // the live blobs of older segments
)

// segment is one file. Its exported fields are its line in the manifest.
type segment struct {
	ID   uint64 `json:"id"`
	Salt uint64 `json:"salt"`
	// First is the lowest index that the segment covers. It ends where the next begins.
	First uint64 `json:"first"`
	// TableAt is where a sealed segment's table lies, after all of its content.
	TableAt   int64 `json:"tableAt,omitempty"`
	Compacted bool  `json:"compacted,omitempty"`

	file    *os.File
	extents []extent // in rising order
}

// extent places an entry's data in the file or, once compacted, one blob of it.
type extent struct {
	index    uint64
	offset   uint32 // within the entry's data
	position uint32 // within the file
}

func (s *segment) name() string {
	if s.Compacted {
		return fmt.Sprintf("%012d%s", s.ID, keptSuffix)
	}
	return fmt.Sprintf("%012d%s", s.ID, logSuffix)
}

func randomNumber() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return little.Uint64(b[:])
}

// createSegment makes an empty file, which the manifest does not yet name.
func (l *Log) createSegment(first uint64, compacted bool) (*segment, error) {
	l.mu.Lock()
	l.state.LastID++
	s := &segment{ID: l.state.LastID, Salt: randomNumber(), First: first, Compacted: compacted}
	l.mu.Unlock()
	var err error
	if s.file, err = os.OpenFile(filepath.Join(l.dir, s.name()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	if err := l.disk.SyncDir(l.dir); err != nil {
		return nil, errors.Join(err, s.remove())
	}
	return s, nil
}

func (s *segment) remove() error { return errors.Join(s.file.Close(), os.Remove(s.file.Name())) }

// locate returns the position in the file of the blob, or the entry, at ref.
func (s *segment) locate(ref blob.Ref) (position int64, found bool) {
	want := blob.Ref{Index: ref.Index}
	if s.Compacted {
		want.Offset = ref.Offset
	}
	i, found := slices.BinarySearchFunc(s.extents, want, func(e extent, want blob.Ref) int {
		return blob.Ref{Index: e.index, Offset: e.offset}.Compare(want)
	})
	if !found {
		return 0, false
	}
	return int64(s.extents[i].position) + int64(ref.Offset-want.Offset), true
}

func (s *segment) forget(index uint64) {
	s.First = min(s.First, index)
	s.extents = s.extents[:sort.Search(len(s.extents), func(i int) bool { return s.extents[i].index >= index })]
}

// readRecord reads and checks the record whose header is at position.
func (s *segment) readRecord(position int64) (header, []byte, error) {
	b := make([]byte, headerSize)
	if err := s.readAt(b, position); err != nil {
		return header{}, nil, err
	}
	if length := parseHeader(b).length; length <= maxEntrySize {
		b = slices.Grow(b, int(length))[:headerSize+length]
		if err := s.readAt(b[headerSize:], position+headerSize); err != nil {
			return header{}, nil, err
		}
	}
	h, data, intact := parseRecord(b, s.Salt)
	if !intact {
		return header{}, nil, s.damage(position, "a record fails its checksum")
	}
	return h, data, nil
}

func (s *segment) readAt(b []byte, position int64) error {
	_, err := s.file.ReadAt(b, position)
	if errors.Is(err, io.EOF) {
		return s.damage(position, "the file ends too soon")
	}
	return err
}

func (s *segment) damage(position int64, cause string) error {
	return &DamageError{File: s.file.Name(), Offset: position, Cause: cause}
}

// table encodes the extents, so that a restart need not read the segment.
func (s *segment) table() []byte {
	var w pack.Writer
	w.Count(len(s.extents))
	var previous extent
	for _, e := range s.extents {
		w.Uint(e.index - previous.index)
		w.Uint(uint64(e.offset))
		w.Uint(uint64(e.position - previous.position))
		previous = e
	}
	return w
}

func (s *segment) loadTable() error {
	h, data, err := s.readRecord(s.TableAt)
	if err != nil {
		return err
	}
	r := pack.NewReader(data)
	s.extents = make([]extent, r.Count())
	var e extent
	for i := range s.extents {
		e = extent{index: e.index + r.Uint(), offset: uint32(r.Uint()), position: e.position + uint32(r.Uint())}
		s.extents[i] = e
	}
	if h.kind != kindTable || r.Err() != nil {
		return s.damage(s.TableAt, "the table is malformed")
	}
	return nil
}
