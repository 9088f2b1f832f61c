package shard

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/wal"
)

const (
	defaultCheckpointBytes = 64 << 20
	// logPerCheckpoint keeps the cost of checkpoints a fixed share of the cost of
	// the log, however large the state grows.
	logPerCheckpoint = 8
	// entryCost is what an entry counts for beyond its bytes, since a start
	// replays many tiny ones more slowly than a few large.
	entryCost = 1 << 10
	// A checkpoint is also what frees the space of settled messages, so one
	// follows, after a while, once the messages held have changed. Probes and
	// pings alone bring on none. restPerPause stretches that while for a state
	// that is slow to save.
	checkpointAfter     = 10 * time.Second
	checkpointAfterFull = time.Second
	restPerPause        = 200
)

// keeper decides when to checkpoint. It belongs to the committer, but for the
// saving itself, which runs beside it.
type keeper struct {
	minBytes int64
	logged   int64 // bytes applied since the last checkpoint
	index    uint64
	size     int
	held     int64     // the machine's bytes then
	at       time.Time // of the last checkpoint, or of the last look at whether one is needed
	pause    time.Duration
	wasFull  bool

	saving sync.WaitGroup
	busy   atomic.Bool
	retry  atomic.Bool // the last one ran out of space
}

func (s *Shard) startKeeper(opts Options, index uint64, size int) {
	s.minBytes, s.index, s.size, s.at = cmp.Or(opts.CheckpointBytes, defaultCheckpointBytes), index, size, time.Now()
	s.held = s.machine.Bytes()
}

func (s *Shard) keep(ticked bool) {
	if s.busy.Load() {
		return
	}
	due := s.logged >= max(s.minBytes, logPerCheckpoint*int64(s.size))
	if ticked {
		due = s.watchDisk() || due
	}
	if due {
		s.checkpoint()
	}
}

// watchDisk looks for space to come back, and reports whether a checkpoint is due by the clock.
func (s *Shard) watchDisk() (due bool) {
	wait := max(checkpointAfter, restPerPause*s.pause)
	if s.log.Full() {
		s.log.Refill()
		wait = checkpointAfterFull
	}
	if full := s.log.Full(); full != s.wasFull {
		if s.wasFull = full; full {
			s.logger.Error("the disk is full: sends are refused, and receivers can still drain")
		} else {
			s.logger.Info("the disk has room again")
		}
	}
	if time.Since(s.at) < wait {
		return false
	}
	s.at = time.Now()
	return s.retry.Load() || s.applied > s.index && (s.wasFull || s.machine.Bytes() != s.held)
}

// checkpoint encodes the state, and leaves the writing to another goroutine.
// It needs no lock, because only the committer changes the machine.
func (s *Shard) checkpoint() {
	began := time.Now()
	state, live := s.machine.Save(make([]byte, 0, s.size+s.size/4))
	s.logged, s.index, s.size, s.at, s.pause = 0, s.applied, len(state), time.Now(), time.Since(began)
	s.held = s.machine.Bytes()
	s.metrics.checkpoints.Observe(s.pause.Seconds())
	index := s.applied
	s.busy.Store(true)
	s.saving.Go(func() {
		defer s.busy.Store(false)
		err := s.log.Checkpoint(index, state, live)
		if s.retry.Store(errors.Is(err, wal.ErrFull)); err != nil && !s.retry.Load() {
			s.fail(err)
		}
	})
}
