package shard

import (
	"context"

	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
)

// Mode is how a receiver takes its messages.
type Mode uint8

// The modes.
const (
	// PeekLock locks each message until it is settled.
	PeekLock Mode = iota
	// ReceiveAndDelete removes each message before it is delivered.
	ReceiveAndDelete
)

// Receiver takes messages from a queue, or from a session that it holds.
type Receiver struct {
	shard *Shard
	state *dispatch.Receiver
	queue machine.QueueID
	mode  Mode
}

// leadQueue is [Shard.lead] for work on the queue at an address.
func (s *Shard) leadQueue(a entity.Address, work func(d *dispatch.Dispatcher, q *machine.Queue, now int64) error) error {
	return s.lead(func(d *dispatch.Dispatcher, now int64) error {
		e, err := s.machine.Find(a.Path)
		if err != nil {
			return err
		}
		return work(d, &e.Queues[a.Subqueue], now)
	})
}

// OpenReceiver starts a receiver on a queue that has no sessions.
func (s *Shard) OpenReceiver(a entity.Address, mode Mode) (*Receiver, error) {
	return s.newReceiver(a, mode, (*dispatch.Dispatcher).Open)
}

// AcceptSession starts a receiver that holds the named session.
func (s *Shard) AcceptSession(a entity.Address, id string, mode Mode) (*Receiver, error) {
	return s.newReceiver(a, mode, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (*dispatch.Receiver, error) {
		return d.Accept(q, id, now)
	})
}

func (s *Shard) newReceiver(a entity.Address, mode Mode, open func(*dispatch.Dispatcher, *machine.Queue, int64) (*dispatch.Receiver, error)) (*Receiver, error) {
	r := &Receiver{shard: s, mode: mode}
	err := s.leadQueue(a, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (err error) {
		r.state, err = open(d, q, now)
		r.queue = q.ID()
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// AcceptNextSession waits, until ctx ends, for a free session that has a message.
func (s *Shard) AcceptNextSession(ctx context.Context, a entity.Address, mode Mode) (*Receiver, error) {
	r := &Receiver{shard: s, mode: mode}
	result := make(chan error, 1)
	var acceptor *dispatch.Acceptor
	err := s.leadQueue(a, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (err error) {
		r.queue = q.ID()
		acceptor, err = d.AcceptNext(q, now, func(state *dispatch.Receiver, err error) {
			r.state = state
			result <- err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		acceptor.Withdraw(fault.Timeout.Errorf("no session of %q became available in time", a.Path))
	})()
	if err := <-result; err != nil {
		return nil, err
	}
	return r, nil
}

// CreatedAt is when the receiver's entity was made, in Unix milliseconds.
func (r *Receiver) CreatedAt() int64 { return r.state.Queue().Entity.CreatedAt }

// Take waits for at least one message, and returns up to limit. Once ctx has
// ended it returns what is ready, which may be nothing. Calls must not overlap.
func (r *Receiver) Take(ctx context.Context, limit int) ([]message.Delivery, error) {
	for {
		h, err := r.wait(ctx, limit)
		if err != nil {
			return nil, err
		}
		deliveries, err := r.shard.deliver(r.queue, h, r.mode)
		if err != nil || len(deliveries) > 0 || len(h.Bodies) == 0 {
			return deliveries, err
		}
	}
}

func (r *Receiver) wait(ctx context.Context, limit int) (h dispatch.Handout, err error) {
	var served chan dispatch.Handout
	err = r.shard.lead(func(d *dispatch.Dispatcher, now int64) error {
		if h = d.Take(r.state, limit, now); len(h.Bodies) == 0 && r.state.Err() == nil && ctx.Err() == nil {
			served = make(chan dispatch.Handout, 1)
			d.Wait(r.state, limit, func(h dispatch.Handout) { served <- h })
		}
		return r.state.Err()
	})
	if served == nil {
		if err != nil {
			// A stopping shard soon ends its receivers, with a cause fit for a link.
			<-r.Done()
			return h, r.Err()
		}
		return h, nil
	}
	select {
	case h = <-served:
	case <-ctx.Done():
		r.shard.mu.Lock()
		r.shard.dispatcher.StopWaiting(r.state)
		r.shard.mu.Unlock()
		select {
		case h = <-served:
		default:
		}
	}
	if len(h.Bodies) == 0 {
		return h, r.Err()
	}
	return h, nil
}

// Settle settles a message that the receiver took. It calls done, which may be
// nil and must not block, once that is committed or refused.
func (r *Receiver) Settle(settlement dispatch.Settlement, done func(error)) {
	var proposed bool
	err := r.shard.lead(func(d *dispatch.Dispatcher, _ int64) (err error) {
		if _, _, holds := r.state.Session(); holds && r.state.Err() != nil {
			return r.state.CheckSession()
		}
		proposed, err = r.shard.settle(d, r.queue, settlement, done)
		return err
	})
	if !proposed && done != nil {
		done(err)
	}
}

// Done is closed when the receiver ends: it was closed, its session's lock
// expired, or its entity was deleted or disabled.
func (r *Receiver) Done() <-chan struct{} { return r.state.Done() }

// Err says why the receiver ended, once it has.
func (r *Receiver) Err() error {
	select {
	case <-r.Done():
		return r.state.Err()
	default:
		return nil
	}
}

// Close ends the receiver, and frees its session.
func (r *Receiver) Close() {
	_ = r.shard.lead(func(d *dispatch.Dispatcher, _ int64) error { // a stopping shard closes it anyway
		d.Close(r.state)
		return nil
	})
}
