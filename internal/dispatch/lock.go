package dispatch

import (
	"encoding/binary"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
)

// lock keeps a message from being handed out.
type lock struct {
	serial uint32
	// settling is set from when a command is proposed until it is applied.
	settling bool
	outcome  machine.Outcome
	until    int64
	holder   *Receiver // of the message's session, whose own lock then sets the end
}

// Settlement is a receiver's decision about a locked message.
type Settlement struct {
	Token   codec.UUID
	Outcome machine.Outcome
	// Edits are the properties to modify, among them the reason for a dead letter.
	Edits message.Edits
}

// token names one delivery. The term in it makes every earlier leader's tokens void.
func (d *Dispatcher) token(seq machine.Seq, serial uint32) (token codec.UUID) {
	binary.BigEndian.PutUint32(token[:], serial)
	binary.BigEndian.PutUint32(token[4:], d.term)
	binary.BigEndian.PutUint64(token[8:], uint64(seq))
	return token
}

func (d *Dispatcher) lock(q *queue, seq machine.Seq, m *machine.Message, holder *Receiver, now int64) message.Delivery {
	l := lock{serial: uint32(d.nextSerial()), holder: holder, until: now + int64(q.Entity.LockDuration)}
	if holder != nil {
		l.until, holder.locked[seq] = holder.until, struct{}{}
	} else {
		d.timers.Add(timer{l.until, q.ID(), messageLockExpiry, seq})
	}
	q.locks[seq] = l
	delivery := q.Delivery(seq, m)
	delivery.LockedUntil, delivery.LockToken = l.until, d.token(seq, l.serial)
	return delivery
}

// find returns the lock that a token names, if its holder still has it.
func (d *Dispatcher) find(q *queue, token codec.UUID) (machine.Seq, lock, error) {
	seq := machine.Seq(binary.BigEndian.Uint64(token[8:]))
	l, locked := q.locks[seq]
	if !locked || l.settling || token != d.token(seq, l.serial) {
		return 0, l, fault.LockLost.Errorf("The lock supplied is invalid. Either the lock expired, or the message has already been removed from the queue %q.", q.Entity.Path)
	}
	return seq, l, nil
}

// detach stops a lock's clock, and frees it from its holder.
func (d *Dispatcher) detach(q *queue, seq machine.Seq, l lock) {
	if l.holder != nil {
		delete(l.holder.locked, seq)
	} else {
		d.timers.Delete(timer{l.until, q.ID(), messageLockExpiry, seq})
	}
}

func (d *Dispatcher) unlock(q *queue, seq machine.Seq, m *machine.Message) {
	l, locked := q.locks[seq]
	if !locked {
		return
	}
	delete(q.locks, seq)
	if !l.settling {
		d.detach(q, seq, l)
	} else if s := q.SessionOf(m); s != nil && l.outcome == machine.Abandon {
		if q.returning[s.ID]--; q.returning[s.ID] == 0 {
			delete(q.returning, s.ID)
		}
		if next := q.laneOf(m); next != nil {
			d.stir(next)
		}
	}
}

func (d *Dispatcher) release(q *queue, seq machine.Seq) { d.Rested(q.Queue, seq, q.Messages.Get(seq)) }

// settle proposes a message's fate. It stays locked until that is applied.
func (d *Dispatcher) settle(q *queue, seq machine.Seq, outcome machine.Outcome, edits message.Edits, done func(error)) {
	d.markSettling(q, seq, outcome)
	d.propose(machine.Settle{Queue: q.ID(), Seq: seq, Outcome: outcome, Edits: edits}, done)
}

func (d *Dispatcher) markSettling(q *queue, seq machine.Seq, outcome machine.Outcome) {
	if l, locked := q.locks[seq]; locked {
		d.detach(q, seq, l)
	}
	q.locks[seq] = lock{settling: true, outcome: outcome}
	if outcome == machine.Abandon && q.RequiresSession() {
		q.returning[q.SessionOf(q.Messages.Get(seq)).ID]++
	}
}

// Settle carries out a settlement of a message in the queue. If it reports that
// it proposed a command, done will have the result.
func (d *Dispatcher) Settle(durable *machine.Queue, s Settlement, done func(error)) (proposed bool, err error) {
	c, err := d.Check(durable, s)
	if err != nil {
		return false, err
	}
	if s.Outcome == machine.Release {
		d.release(d.queue(durable), c.Seq)
		return false, nil
	}
	d.settle(d.queue(durable), c.Seq, c.Outcome, c.Edits, done)
	return true, nil
}

// Check turns a settlement into its command, if the lock holds and the outcome is allowed.
func (d *Dispatcher) Check(durable *machine.Queue, s Settlement) (machine.Settle, error) {
	seq, _, err := d.find(d.queue(durable), s.Token)
	if err == nil {
		err = durable.CheckSettle(seq, s.Outcome, s.Edits)
	}
	return machine.Settle{Queue: durable.ID(), Seq: seq, Outcome: s.Outcome, Edits: s.Edits}, err
}

// Reserve takes the lock of a checked settlement that the caller is about to
// propose as part of a transaction.
func (d *Dispatcher) Reserve(c machine.Settle) {
	d.markSettling(d.queue(d.machine.Queue(c.Queue)), c.Seq, c.Outcome)
}

// Unreserve frees the message, counting no delivery, when that was refused.
func (d *Dispatcher) Unreserve(c machine.Settle) {
	if q := d.queues[d.machine.Queue(c.Queue)]; q != nil && q.locks[c.Seq].settling {
		d.release(q, c.Seq)
	}
}

// Renew extends a message's lock, and returns the new end.
func (d *Dispatcher) Renew(durable *machine.Queue, token codec.UUID, now int64) (int64, error) {
	q := d.queue(durable)
	seq, l, err := d.find(q, token)
	switch {
	case err != nil:
		return 0, err
	case l.holder != nil:
		return d.RenewSession(l.holder, now)
	}
	d.detach(q, seq, l)
	l.until = now + int64(q.Entity.LockDuration)
	q.locks[seq] = l
	d.timers.Add(timer{l.until, q.ID(), messageLockExpiry, seq})
	return l.until, nil
}
