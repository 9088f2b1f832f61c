package dispatch

import (
	"iter"
	"slices"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
)

// The ways to reach a message other than by waiting for it.

const (
	// MaxPeek is the most messages that one peek returns.
	MaxPeek = 250
	// maxLookupBytes bounds one answer, past its first message.
	maxLookupBytes = 64 << 20
)

// Peek lists messages in sequence order, from a sequence number on, and changes
// nothing. With a session it lists only that session's.
func (d *Dispatcher) Peek(durable *machine.Queue, from machine.Seq, count int, session *string, now int64) (h Handout, err error) {
	e := durable.Entity
	if e.Status == entity.Disabled {
		return h, e.CheckReceive(durable.Subqueue)
	}
	d.Touch(e, now)
	count = min(count, MaxPeek)
	var all Handout
	for seq, m := range inOrder(durable, from, session) {
		if len(all.Bodies) >= count {
			break
		}
		all.add(durable.Delivery(seq, m), m.Body)
	}
	if waiting := len(all.Bodies); durable.Subqueue == entity.Main && session == nil {
		for seq, s := range e.Scheduled.From(from) {
			if len(all.Bodies)-waiting >= count {
				break
			}
			all.add(e.ScheduledDelivery(seq, s), s.Body)
		}
	}
	order := make([]int, len(all.Bodies))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return int(all.Deliveries[a].Sequence - all.Deliveries[b].Sequence) })
	for _, i := range order {
		if len(h.Bodies) < count && h.size < maxLookupBytes {
			h.add(all.Deliveries[i], all.Bodies[i])
		}
	}
	return h, nil
}

func inOrder(q *machine.Queue, from machine.Seq, session *string) iter.Seq2[machine.Seq, *machine.Message] {
	if session == nil {
		return q.Messages.From(from)
	}
	return func(yield func(machine.Seq, *machine.Message) bool) {
		if s := q.Session(*session); s != nil {
			for seq := range s.Messages.From(from) {
				if !yield(seq, q.Messages.Get(seq)) {
					return
				}
			}
		}
	}
}

// TakeDeferred locks deferred messages by sequence number: all, or none. In a
// queue with sessions, holder must hold theirs.
func (d *Dispatcher) TakeDeferred(durable *machine.Queue, sequences []int64, holder *Receiver, now int64) (h Handout, err error) {
	q, err := d.open(durable, holder != nil, now)
	if err == nil && holder != nil {
		err = holder.CheckSession()
	}
	if err != nil {
		return h, err
	}
	var size int64
	for _, number := range sequences {
		m, err := d.findDeferred(q, machine.Seq(number), holder, now)
		if err != nil {
			return h, err
		}
		if size > maxLookupBytes {
			return h, fault.TooLarge.Errorf("these deferred messages are over %d bytes together; ask for fewer at once", maxLookupBytes)
		}
		size += int64(m.Body.Size)
	}
	for _, number := range sequences {
		if _, repeated := q.locks[machine.Seq(number)]; !repeated {
			m := q.Messages.Get(machine.Seq(number))
			h.add(d.lock(q, machine.Seq(number), m, holder, now), m.Body)
		}
	}
	return h, nil
}

func (d *Dispatcher) findDeferred(q *queue, seq machine.Seq, holder *Receiver, now int64) (*machine.Message, error) {
	m := q.Messages.Get(seq)
	_, locked := q.locks[seq]
	switch {
	case m == nil || m.State != message.Deferred || holder != nil && q.laneOf(m) != holder.lane:
		return nil, fault.MessageNotFound.Errorf("%q has no deferred message %d", q.Entity.Path, seq)
	case locked:
		return nil, fault.MessageNotFound.Errorf("deferred message %d of %q is locked by another receiver", seq, q.Entity.Path)
	case q.Expires(m) && m.ExpiresAt <= now:
		d.settle(q, seq, machine.Expire, "", nil)
		return nil, fault.MessageNotFound.Errorf("deferred message %d of %q has expired", seq, q.Entity.Path)
	}
	return m, nil
}

// DeleteBefore proposes the removal of up to limit unlocked messages that were
// enqueued before a time, and says how many.
func (d *Dispatcher) DeleteBefore(durable *machine.Queue, before int64, limit int, now int64) (int, error) {
	q, err := d.open(durable, durable.RequiresSession(), now)
	if err != nil {
		return 0, err
	}
	deleted := 0
	for seq, m := range q.Messages.All() {
		if deleted >= limit {
			break
		}
		if _, locked := q.locks[seq]; !locked && m.State == message.Active && m.EnqueuedAt < before {
			d.settle(q, seq, machine.Complete, "", nil)
			deleted++
		}
	}
	return deleted, nil
}
