// Package shard runs one Raft group: it joins the log, the state machine and
// the leader's dispatcher, and is the only place where they meet a clock, a
// disk or a second goroutine.
//
// Callers add commands to a pending batch. One goroutine, the committer, turns
// the whole batch into one log entry, syncs it, applies it and answers. What
// arrives during one sync shares the next, so there is no timer.
//
// Shard.mu guards the machine, the dispatcher and the pending batch. No callback
// to a caller runs under it, and nothing is written to disk under it.
package shard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/wal"
)

const tickEvery = 100 * time.Millisecond

// Options configure a shard.
type Options struct {
	Logger *slog.Logger
	Log    wal.Options
	// CheckpointBytes is how much log makes a checkpoint due; 0 is the default.
	CheckpointBytes int64
}

// Shard is a running shard. Its methods are safe for concurrent use.
type Shard struct {
	log     *wal.Log
	logger  *slog.Logger
	metrics metrics

	wake     chan struct{}
	stop     chan struct{}
	stopOnce sync.Once
	done     chan struct{}

	version      atomic.Uint64 // the machine's catalog version
	stateWrites  atomic.Int64  // session states proposed and not yet applied
	simulateFull atomic.Bool

	mu         sync.Mutex
	room       sync.Cond // the pending batch has shrunk, or the shard has stopped
	machine    *machine.Machine
	dispatcher *dispatch.Dispatcher // nil unless this node leads
	pending    *batch
	changed    chan struct{}
	failure    error
	closing    bool

	committer
	keeper
}

// Open opens the shard in dir, or makes one, and returns once it can commit.
func Open(dir string, opts Options) (*Shard, error) {
	store, err := wal.Open(dir, opts.Log)
	if err != nil {
		return nil, err
	}
	s := &Shard{
		log: store, logger: opts.Logger, metrics: newMetrics(), pending: newBatch(), changed: make(chan struct{}),
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
	}
	s.room.L = &s.mu
	if err := s.start(opts); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	go s.run()
	return s, nil
}

// start loads the checkpoint, wins the election of one, and so replays the tail.
func (s *Shard) start(opts Options) (err error) {
	applied, state, err := s.log.LoadCheckpoint()
	if err != nil {
		return err
	}
	if s.machine, err = machine.Load(state, s.log); err != nil {
		return err
	}
	s.committer = committer{applied: applied, spare: newBatch()}
	s.startKeeper(opts, applied, len(state))
	s.node, err = raft.NewRawNode(&raft.Config{
		ID: wal.LocalID, Storage: guardedStorage{s.log}, Applied: applied,
		ElectionTick: 10, HeartbeatTick: 1, CheckQuorum: true, PreVote: true, DisableProposalForwarding: true,
		MaxSizePerMsg: 1 << 20, MaxCommittedSizePerReady: 8 << 20, MaxInflightMsgs: 256,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	if err == nil {
		err = s.node.Campaign()
	}
	if err != nil {
		return fmt.Errorf("start Raft: %w", err)
	}
	return s.advance()
}

// Close commits what is pending, saves a checkpoint and releases the files.
func (s *Shard) Close() error {
	s.stopOnce.Do(func() { close(s.stop) })
	<-s.done
	return s.Err()
}

// Done is closed when the shard has stopped, by Close or by a fault.
func (s *Shard) Done() <-chan struct{} { return s.done }

// Err returns the fault that stopped the shard, if one did.
func (s *Shard) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// fail stops the shard for good: it can no longer vouch for what it holds.
func (s *Shard) fail(err error) {
	s.mu.Lock()
	if s.failure == nil {
		s.failure = err
		s.logger.Error("storage has failed, and nothing more will be acknowledged", "error", err)
	}
	s.mu.Unlock()
	s.stopOnce.Do(func() { close(s.stop) })
}

var (
	errStopped  = fault.Busy.Errorf("the broker is stopping")
	errDiskFull = fault.Busy.Errorf("the broker's disk is full; it takes messages again once receivers have drained some, or space is freed")
)

// Health reports why a send would be refused now, if it would.
func (s *Shard) Health() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal(true)
}

// refusal says why a command cannot be taken. The caller holds mu.
func (s *Shard) refusal(grows bool) error {
	switch {
	case s.dispatcher == nil || s.closing || s.failure != nil:
		return errStopped
	case grows && s.full():
		return errDiskFull
	}
	return nil
}

func (s *Shard) full() bool { return s.log.Full() || s.simulateFull.Load() }

// SimulateFullDisk makes the shard refuse what a full disk would, for drills.
func (s *Shard) SimulateFullDisk(full bool) { s.simulateFull.Store(full) }

// Version changes whenever an entity's settings, a rule or a key does. It takes no lock.
func (s *Shard) Version() uint64 { return s.version.Load() }

// Changed returns a channel that is closed when [Shard.Version] next changes.
func (s *Shard) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// Identity tells this shard's store from any other.
func (s *Shard) Identity() uint64 { return s.log.Identity() }

// View runs look, which must be brief and must keep nothing that it is shown.
func (s *Shard) View(look func(*machine.Machine) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return look(s.machine)
}

// lead runs work on the leader's volatile state, and then serves whoever that
// work has made something ready for.
func (s *Shard) lead(work func(d *dispatch.Dispatcher, now int64) error) error {
	now := time.Now().UnixMilli()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refusal(false); err != nil {
		return err
	}
	defer s.dispatcher.Flush(now)
	return work(s.dispatcher, now)
}

// await starts something that calls done once, and waits for it.
func await[T any](ctx context.Context, start func(done func(T))) (result T, err error) {
	results := make(chan T, 1)
	start(func(result T) { results <- result })
	select {
	case result = <-results:
		return result, nil
	case <-ctx.Done():
		return result, fault.Timeout.Errorf("the operation did not finish in time, and may yet take effect")
	}
}
