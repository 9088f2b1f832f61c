package shard

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
)

// read fetches blobs on the caller's goroutine, so that a slow disk or a large
// message holds up nobody else. Damage stops the shard.
func (s *Shard) read(refs []blob.Ref) ([][]byte, error) {
	contents, err := s.log.Read(refs)
	if err == nil {
		return contents, nil
	}
	if !errors.Is(err, os.ErrClosed) {
		s.fail(err)
	}
	return nil, errStopped
}

// Read returns a stored message, or nil if it has been settled and reclaimed.
func (s *Shard) Read(body blob.Ref) ([]byte, error) {
	contents, err := s.read([]blob.Ref{body})
	if err != nil {
		return nil, err
	}
	return contents[0], nil
}

// deliver fills in a handout's messages. It leaves out any that another
// receiver has meanwhile settled, and whose space has been reclaimed.
func (s *Shard) deliver(queue machine.QueueID, h dispatch.Handout, mode Mode) ([]message.Delivery, error) {
	bodies, err := s.read(h.Bodies)
	if err != nil {
		return nil, err
	}
	for i, body := range bodies {
		h.Deliveries[i].Stored = body
	}
	if mode == ReceiveAndDelete && len(bodies) > 0 {
		s.deleteFirst(queue, h.Deliveries)
	}
	return slices.DeleteFunc(h.Deliveries, func(d message.Delivery) bool { return d.Stored == nil }), nil
}

// deleteFirst commits the removal of messages before they are delivered, and
// blanks those that it could not remove.
func (s *Shard) deleteFirst(queue machine.QueueID, deliveries []message.Delivery) {
	settlements := make([]dispatch.Settlement, len(deliveries))
	for i, d := range deliveries {
		settlements[i] = dispatch.Settlement{Token: d.LockToken, Outcome: machine.Complete}
	}
	results := make(chan []error, 1)
	s.settleAll(queue, settlements, func(errs []error) { results <- errs })
	for i, err := range <-results {
		if deliveries[i].LockedUntil = 0; err != nil {
			deliveries[i].Stored = nil
		}
	}
}

// settle starts one settlement. The caller holds mu.
func (s *Shard) settle(d *dispatch.Dispatcher, queue machine.QueueID, settlement dispatch.Settlement, done func(error)) (proposed bool, err error) {
	q := s.machine.Queue(queue)
	if q == nil {
		return false, fault.LockLost.Errorf("the lock was lost: the message's entity has been deleted")
	}
	if err := s.pending.checkCarry(len(settlement.Edits)); err != nil {
		return false, err
	}
	if proposed, err = d.Settle(q, settlement, done); proposed {
		s.pending.carried += len(settlement.Edits)
	}
	return proposed, err
}

// settleAll settles messages in one commit, and gives done the result of each.
func (s *Shard) settleAll(queue machine.QueueID, settlements []dispatch.Settlement, done func([]error)) {
	errs := make([]error, len(settlements))
	var unfinished atomic.Int64
	finishOne := func() {
		if unfinished.Add(-1) == 0 {
			done(errs)
		}
	}
	unfinished.Add(1)
	defer finishOne()
	err := s.lead(func(d *dispatch.Dispatcher, _ int64) error {
		for i, settlement := range settlements {
			proposed, err := s.settle(d, queue, settlement, func(err error) {
				errs[i] = err
				finishOne()
			})
			if errs[i] = err; proposed {
				unfinished.Add(1) // in time, as nothing is applied while this holds mu
			}
		}
		return nil
	})
	if err != nil {
		errs = slices.Repeat([]error{err}, len(settlements))
	}
}

// Settle settles messages by their lock tokens alone. It settles all that it
// can, and returns the first refusal.
func (s *Shard) Settle(ctx context.Context, a entity.Address, settlements []dispatch.Settlement) error {
	var queue machine.QueueID
	err := s.leadQueue(a, func(_ *dispatch.Dispatcher, q *machine.Queue, _ int64) error {
		queue = q.ID()
		return nil
	})
	if err != nil {
		return err
	}
	refusal, err := await(ctx, func(done func(error)) {
		s.settleAll(queue, settlements, func(errs []error) { done(cmp.Or(errs...)) })
	})
	return cmp.Or(err, refusal)
}

// RenewLocks extends message locks, and returns their new ends.
func (s *Shard) RenewLocks(a entity.Address, tokens []codec.UUID) (ends []time.Time, err error) {
	err = s.leadQueue(a, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) error {
		for _, token := range tokens {
			until, err := d.Renew(q, token, now)
			if err != nil {
				return err
			}
			ends = append(ends, time.UnixMilli(until))
		}
		return nil
	})
	return ends, err
}

// lookUp delivers the messages that find picks from the queue at an address.
func (s *Shard) lookUp(a entity.Address, mode Mode, find func(*dispatch.Dispatcher, *machine.Queue, int64) (dispatch.Handout, error)) ([]message.Delivery, error) {
	var h dispatch.Handout
	var queue machine.QueueID
	err := s.leadQueue(a, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (err error) {
		queue = q.ID()
		h, err = find(d, q, now)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.deliver(queue, h, mode)
}

// Peek returns messages from a sequence number on, without locking them.
func (s *Shard) Peek(a entity.Address, from int64, count int, session *string) ([]message.Delivery, error) {
	return s.lookUp(a, PeekLock, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (dispatch.Handout, error) {
		return d.Peek(q, machine.Seq(from), count, session, now)
	})
}

// ReceiveDeferred takes deferred messages by sequence number. In a queue with
// sessions, holder must hold theirs.
func (s *Shard) ReceiveDeferred(a entity.Address, sequences []int64, mode Mode, holder *Receiver) ([]message.Delivery, error) {
	var state *dispatch.Receiver
	if holder != nil {
		state = holder.state
	}
	return s.lookUp(a, mode, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (dispatch.Handout, error) {
		return d.TakeDeferred(q, sequences, state, now)
	})
}

// DeleteBefore removes up to limit unlocked messages that were enqueued before a time.
func (s *Shard) DeleteBefore(ctx context.Context, a entity.Address, before time.Time, limit int) (deleted int, err error) {
	err = s.leadQueue(a, func(d *dispatch.Dispatcher, q *machine.Queue, now int64) (err error) {
		deleted, err = d.DeleteBefore(q, before.UnixMilli(), limit, now)
		return err
	})
	if err == nil && deleted > 0 {
		_, err = s.Commit(ctx, machine.Barrier{})
	}
	return deleted, err
}

// Describe reports on the entities that pick chooses, counting activity that
// was never written down.
func (s *Shard) Describe(pick func(*machine.Machine) ([]*machine.Entity, error)) (infos []entity.Info, err error) {
	err = s.lead(func(d *dispatch.Dispatcher, _ int64) error {
		entities, err := pick(s.machine)
		for _, e := range entities {
			infos = append(infos, e.Info(d.AccessedAt(e)))
		}
		return err
	})
	return infos, err
}
