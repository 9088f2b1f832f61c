package shard

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/wal"
)

// committer is what belongs to the one goroutine that drives Raft.
type committer struct {
	node    *raft.RawNode
	applied uint64
	// spare is the batch that is not pending: empty, in flight, or waiting for disk space.
	spare      *batch
	proposedAt uint64 // the index of spare, while it is in flight
	results    []machine.Result
	choresLeft bool
}

func (s *Shard) run() {
	defer close(s.done)
	err := s.serve()
	if err == nil {
		err = s.finish()
	}
	if err != nil {
		s.fail(err)
	}
	s.mu.Lock()
	s.closing = true
	s.dispatcher.Stop(fault.Detached.Errorf("%v", errStopped))
	unanswered := s.pending
	s.pending = newBatch()
	s.room.Broadcast()
	s.mu.Unlock()
	// Not a verdict, as a write that failed may still have reached the disk.
	s.spare.refuse(errStopped)
	unanswered.refuse(errStopped)
	s.saving.Wait()
	if err := s.log.Close(); err != nil {
		s.fail(err)
	}
}

func (s *Shard) serve() error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		ticked := false
		select {
		case <-s.stop:
			return s.Err()
		case <-s.wake:
		case <-ticker.C:
			s.node.Tick()
			ticked = true
		}
		if ticked || s.choresLeft {
			_ = s.lead(func(d *dispatch.Dispatcher, now int64) error {
				s.choresLeft = d.Tick(now)
				return nil
			})
		}
		wrote, err := s.commit()
		if err == nil && ticked && !wrote {
			err = s.log.Confirm()
		}
		if err != nil {
			return err
		}
		s.keep(ticked)
	}
}

// finish commits what was accepted before the stop, and saves a checkpoint so
// that the next start has nothing to replay.
func (s *Shard) finish() error {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	if _, err := s.commit(); err != nil {
		return err
	}
	if err := s.log.Confirm(); err != nil {
		return err
	}
	s.saving.Wait()
	s.checkpoint()
	return nil
}

// commit makes one entry of the pending batch, and sees it through.
func (s *Shard) commit() (wrote bool, err error) {
	if len(s.spare.requests) == 0 {
		s.mu.Lock()
		s.pending, s.spare = s.spare, s.pending
		s.room.Broadcast()
		s.mu.Unlock()
	}
	b := s.spare
	if len(b.requests) == 0 {
		return false, s.advance()
	}
	if err = wal.ErrFull; !s.log.Scarce(len(b.entry)) {
		err = s.log.Reserve(len(b.entry))
	}
	if errors.Is(err, wal.ErrFull) {
		b.refuseGrowth(errDiskFull)
		// What is left frees space. If even that does not fit, the next tick tries again.
		if err = s.log.Reserve(len(b.entry)); errors.Is(err, wal.ErrFull) || len(b.requests) == 0 {
			return false, nil
		}
	}
	if err != nil {
		return false, err
	}
	began := time.Now()
	machine.SetTime(b.entry, began.UnixMilli())
	if err := s.node.Propose(b.entry); err != nil {
		return false, fmt.Errorf("propose an entry: %w", err)
	}
	last, _ := s.log.LastIndex()
	s.proposedAt = last + 1
	err = s.advance()
	s.metrics.commits.Observe(time.Since(began).Seconds())
	return true, err
}

// advance does what Raft asks, until it asks nothing.
func (s *Shard) advance() (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case storageError:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	for s.node.HasReady() {
		ready := s.node.Ready()
		if err := s.log.Append(ready.HardState, ready.Entries); err != nil {
			return err
		}
		for _, entry := range ready.CommittedEntries {
			if err := s.apply(entry); err != nil {
				return err
			}
		}
		s.node.Advance(ready)
	}
	return nil
}

func (s *Shard) apply(entry *pb.Entry) (err error) {
	s.mu.Lock()
	s.results, err = s.applyLocked(entry)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.applied = entry.GetIndex()
	s.logged += entryCost + int64(len(entry.GetData()))
	s.log.Applied(s.applied)
	if s.applied == s.proposedAt {
		for i, r := range s.spare.requests {
			r.answer(s.results[i])
		}
		s.spare = s.spare.reset()
	}
	return nil
}

func (s *Shard) applyLocked(entry *pb.Entry) (results []machine.Result, err error) {
	now := time.Now().UnixMilli()
	if len(entry.GetData()) > 0 {
		if results, err = s.machine.Apply(entry.GetIndex(), entry.GetData(), s.results[:0]); err != nil {
			s.closing = true // the state is half changed, so serve nothing from it
			return nil, err
		}
	} else if status := s.node.BasicStatus(); status.RaftState == raft.StateLeader && entry.GetTerm() == status.GetTerm() {
		// A leader's first entry is empty, and once it is applied so is all that came before.
		s.dispatcher = dispatch.New(s.machine, entry.GetTerm(), now, s.propose)
		s.machine.Totals = machine.Totals{} // replayed history is not news
	}
	if s.dispatcher != nil {
		s.dispatcher.Flush(now)
	}
	if version := s.machine.Version(); version != s.version.Swap(version) {
		close(s.changed)
		s.changed = make(chan struct{})
	}
	return results, nil
}

// guardedStorage carries a failed read out through Raft, which would otherwise
// panic with only its text.
type guardedStorage struct{ *wal.Log }

type storageError struct{ error }

func (g guardedStorage) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	entries, err := g.Log.Entries(lo, hi, maxSize)
	if err != nil && !errors.Is(err, raft.ErrCompacted) {
		panic(storageError{err})
	}
	return entries, err
}
