package wal

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

const reserveName = "reserve"

// ErrFull means that the disk has no room. Nothing has been harmed.
var ErrFull = errors.New("the disk is full")

// space keeps a reserve file, and gives it up when the disk fills. From then on
// the shard refuses sends, and the freed room pays for settlements, a checkpoint
// and a compaction: all that it takes for receivers to drain the disk. A file is
// a reserve that other programs cannot eat into.
type space struct {
	path string
	disk Disk
	base int64 // the reserve, before its share for the checkpoint
	step int64 // how far ahead a segment is allocated

	full atomic.Bool
	mu   sync.Mutex
	held int64
	want int64
}

// Full reports whether the log is living on its reserve.
func (l *Log) Full() bool { return l.space.full.Load() }

// Scarce reports whether a write of this size would eat into the last half of
// the reserve, which is for the work that frees space.
func (l *Log) Scarce(size int) bool {
	if !l.Full() {
		return false
	}
	l.space.mu.Lock()
	want := l.space.want
	l.space.mu.Unlock()
	return l.disk.Free(l.active().file)-int64(size) < want/2
}

// Refill takes the reserve back, and so ends [Log.Full], if the disk has room.
func (l *Log) Refill() {
	l.space.mu.Lock()
	defer l.space.mu.Unlock()
	l.space.refill()
}

func (s *space) ahead() int64 {
	if s.full.Load() {
		return s.step / 64
	}
	return s.step
}

// check passes err on, but if it is for lack of space, gives up the reserve.
func (s *space) check(err error) error {
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release()
	return fmt.Errorf("%w: %s", ErrFull, err.Error())
}

// withReserve runs work that may spend the reserve.
func (s *space) withReserve(work func() error) error {
	err := s.check(work())
	if errors.Is(err, ErrFull) {
		err = s.check(work())
	}
	return err
}

func (s *space) release() {
	s.full.Store(true)
	s.held = 0
	_ = os.Remove(s.path) // it may be gone already
}

// resize fits the reserve to a state of this size: settling every message and
// saving what is left each take about as much again, and it may yet double.
func (s *space) resize(checkpointSize int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.want = s.base + 4*checkpointSize
	s.refill()
}

func (s *space) refill() {
	if s.held >= s.want && s.held <= 2*s.want {
		return
	}
	file, err := os.OpenFile(s.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err == nil {
		err = errors.Join(s.grow(file), file.Close())
	}
	if err != nil {
		s.release()
		return
	}
	s.held = s.want
	s.full.Store(false)
}

func (s *space) grow(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// The margin keeps the log from turning full again with its next write.
	if missing := s.want - info.Size(); missing > 0 && s.disk.Free(file) < missing+2*s.step {
		return ErrFull
	}
	if err := s.disk.Allocate(file, s.want); err != nil {
		return err
	}
	return file.Truncate(s.want)
}
