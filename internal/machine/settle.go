package machine

import (
	"fmt"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
)

// Outcome is what becomes of a delivered message. The numbers are stored.
type Outcome uint8

// The outcomes.
const (
	// Complete removes the message.
	Complete Outcome = iota
	// Abandon counts a failed delivery; too many dead-letter the message.
	Abandon
	// Defer keeps the message, to be received only by its sequence number.
	Defer
	// DeadLetter moves the message to the dead-letter queue.
	DeadLetter
	// Release unlocks the message and counts nothing, so it needs no command.
	Release
	// Expire ends a message whose time to live has run out.
	Expire
)

// Settle decides a message's fate. The leader has checked the lock; it proposes
// a command only in the term in which it made that check.
type Settle struct {
	Queue   QueueID
	Seq     Seq
	Outcome Outcome
	Edits   message.Edits
}

// Append implements [Command].
func (c Settle) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeSettle))
	w.Uint(uint64(c.Queue))
	w.Uint(uint64(c.Seq))
	w.Uint(uint64(c.Outcome))
	w.Text(string(c.Edits))
	return w
}

// CheckSettle reports why a settlement of a message in the queue must not be proposed.
func (q *Queue) CheckSettle(seq Seq, outcome Outcome, edits message.Edits) error {
	if outcome == DeadLetter && q.Subqueue != entity.Main {
		return fault.NotAllowed.Errorf("message %d is in a dead-letter queue already", seq)
	}
	if edits == "" {
		return nil
	}
	if size := len(q.Edits(seq).Then(edits)); size > message.MaxProperties {
		return fault.TooLarge.Errorf("the modified properties of message %d would take %d bytes, limit %d", seq, size, message.MaxProperties)
	}
	return nil
}

var expiredReason = because("TTLExpiredException", "The message expired and was dead lettered.")

func readSettle(in *input) Settle {
	c := Settle{QueueID(in.Uint()), Seq(in.Uint()), Outcome(in.Uint()), message.Edits(in.Text())}
	if c.Outcome == Release || c.Outcome > Expire {
		in.Fail()
	}
	return c
}

func (m *Machine) findSettled(c Settle) (*Queue, *Message, error) {
	if q := m.Queue(c.Queue); q != nil {
		if msg := q.Messages.Get(c.Seq); msg != nil {
			return q, msg, nil
		}
	}
	return nil, nil, fault.LockLost.Errorf("message %d is gone: its entity has been deleted, or now forwards", c.Seq)
}

func (m *Machine) settle(c Settle) error {
	q, msg, err := m.findSettled(c)
	if err != nil {
		return err
	}
	e, seq, outcome, edits := q.Entity, c.Seq, c.Outcome, c.Edits
	if outcome != Expire {
		e.touch(m.now)
	}
	switch outcome {
	case Complete:
		m.Totals.Completed++
		m.remove(q, seq, msg)
	case Abandon:
		m.abandon(q, seq, msg, edits)
	case Defer:
		if s := q.SessionOf(msg); s != nil && msg.State == message.Active {
			s.Active--
		}
		msg.State = message.Deferred
		m.keep(q, seq, msg, edits)
	case DeadLetter:
		m.moveToDeadLetters(q, seq, msg, edits)
	case Expire:
		m.Totals.Expired++
		if e.DeadLetterOnExpiry {
			m.moveToDeadLetters(q, seq, msg, expiredReason)
		} else {
			m.remove(q, seq, msg)
		}
	}
	return nil
}

func (m *Machine) abandon(q *Queue, seq Seq, msg *Message, edits message.Edits) {
	if q.Subqueue == entity.Main {
		msg.Failures++
		if limit := q.Entity.MaxDeliveryCount; int64(msg.Failures) >= int64(limit) && !q.Entity.Transfer {
			why := because("MaxDeliveryCountExceeded", fmt.Sprintf("Message could not be consumed after %d delivery attempts.", limit))
			m.moveToDeadLetters(q, seq, msg, edits.Then(why))
			return
		}
	}
	m.keep(q, seq, msg, edits)
}

func (m *Machine) keep(q *Queue, seq Seq, msg *Message, edits message.Edits) {
	if edits != "" {
		q.setEdits(seq, q.Edits(seq).Then(edits))
	}
	m.rested(q, seq, msg)
}

func (m *Machine) moveToDeadLetters(q *Queue, seq Seq, msg *Message, why message.Edits) {
	a := arrival{edits: q.Edits(seq)}
	if q.Entity.ForwardDeadLettersTo != "" {
		a = m.recall(msg.Body, a.edits)
	}
	a.Message = *msg
	m.remove(q, seq, msg)
	m.deadLetter(q.Entity, seq, &a, why)
}
