package machine

import (
	"errors"
	"fmt"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sorted"
)

const (
	// maxHops is how often a message may be forwarded.
	maxHops = 4
	// maxDeadLetterHops ends a loop of dead-letter queues that forward to each other.
	maxDeadLetterHops = 2 * maxHops

	// chore is the most effort that one housekeeping command makes, so that it
	// holds up other commands only briefly: 2,000 messages, or 16 MiB.
	chore = 2000
)

// effort is what it takes to read a stored message and move it.
func (a *arrival) effort() int { return 1 + int(a.Body.Size>>13) }

// route delivers a message that e has accepted, and returns its sequence number there.
func (m *Machine) route(e *Entity, a *arrival) Seq {
	life := int64(e.TimeToLive)
	if ttl, limited := a.content.TimeToLive(); limited {
		life = min(life, ttl)
	}
	a.ExpiresAt = min(a.ExpiresAt, a.EnqueuedAt+life)

	seq, q := e.nextSeq(), e.Main()
	switch {
	case e.Kind == entity.Topic:
		m.fanOut(e, seq, a)
	case e.ForwardTo != "" && q.forwardFrom == 0: // else it waits behind the older messages
		m.forward(e, seq, a)
	case !e.RequiresSession:
		m.insert(q, seq, a.Message, nil, a.edits)
	default:
		if id, inSession := a.content.Text(message.SessionID); inSession {
			m.insert(q, seq, a.Message, q.openSession(string(id)), a.edits)
		} else {
			m.deadLetter(e, seq, a, because("Session id is null.", "Session enabled entity doesn't allow a message whose session identifier is null."))
		}
	}
	return seq
}

func (m *Machine) fanOut(topic *Entity, seq Seq, a *arrival) {
	about := filter.Context{
		Sequence: int64(seq), EnqueuedAt: a.EnqueuedAt, Size: int(a.Body.Size), Seed: fingerprint(a.Body, int64(seq)),
	}
	var few [4]filter.Match
	for _, match := range topic.table.Route(&a.content, about, few[:0]) {
		subscription := m.byID.Value(sorted.Int(match.Subscription))
		if !subscription.Status.CanSend() {
			continue
		}
		branch := *a
		switch {
		case match.Err == nil:
			branch.edit(match.Edits)
			m.route(subscription, &branch)
		case subscription.DeadLetterOnFilterError:
			m.deadLetter(subscription, subscription.nextSeq(), &branch, because("FilterException", match.Err.Error()))
		}
	}
}

func (a *arrival) edit(edits message.Edits) {
	if edits != "" {
		a.content, a.edits = a.content.Edited(edits), a.edits.Then(edits)
	}
}

// forward passes a message from e to its target, or dead-letters it in e.
func (m *Machine) forward(e *Entity, seq Seq, a *arrival) {
	if a.hops >= maxHops {
		m.deadLetter(e, seq, a, because("MaxTransferHopCountExceeded", fmt.Sprintf("The message was forwarded more than %d times.", maxHops)))
	} else if err := m.hop(e.ForwardTo, a); err != nil {
		m.deadLetter(e, seq, a, because(hopFailure(err), err.Error()))
	}
}

// hop sends a message on to the entity at target, unless that refuses it.
func (m *Machine) hop(target string, a *arrival) error {
	to, err := m.Find(entity.PathOf(target))
	if err != nil {
		return err
	}
	size := int64(a.Body.Size)
	for _, err := range []error{CheckMessage(&to.Description, &a.content), CheckSize(&to.Description, size), to.checkRoom(size + messageOverhead)} {
		if err != nil {
			return err
		}
	}
	to.touch(m.now)
	if !m.isDuplicate(to, &a.content) {
		moved := *a
		moved.hops++
		moved.State, moved.Failures = message.Active, 0
		m.route(to, &moved)
	}
	return nil
}

// hopFailure is the DeadLetterReason for a target's refusal.
func hopFailure(err error) string {
	switch {
	case errors.Is(err, fault.NotFound):
		return "MessagingEntityNotFound"
	case errors.Is(err, fault.Disabled):
		return "MessagingEntityDisabled"
	case errors.Is(err, fault.QuotaExceeded):
		return "QuotaExceeded"
	case errors.Is(err, fault.TooLarge):
		return "MessageSizeExceeded"
	}
	return "InvalidOperation"
}

func because(reason, description string) message.Edits {
	return message.Edits("").
		SetProperty(message.PropertyDeadLetterReason, reason).
		SetProperty(message.PropertyDeadLetterDescription, description)
}

// deadLetter puts a message that is in no queue into e's dead-letter queue, or
// wherever that forwards to. Only in that second case is a.content needed.
func (m *Machine) deadLetter(e *Entity, seq Seq, a *arrival, why message.Edits) {
	m.Totals.DeadLettered++
	dead := *a
	dead.State = message.Active
	dead.edit(why)
	q := &e.Queues[entity.DeadLetters]
	if !m.forwardDeadLetter(q, &dead) {
		m.insert(q, seq, dead.Message, nil, dead.edits)
	}
}

// forwardDeadLetter reports whether the dead-letter queue's target took the
// message. One that it refuses stays where an operator will find it.
func (m *Machine) forwardDeadLetter(q *Queue, a *arrival) bool {
	if q.Entity.ForwardDeadLettersTo == "" || a.hops >= maxDeadLetterHops {
		return false
	}
	moved := *a
	// Its life begins anew, or an expired message would be dropped on arrival.
	moved.edit(message.Edits("").SetAnnotation(message.AnnotationDeadLetterSource, q.Entity.Path).SetTimeToLive(int64(entity.Never)))
	moved.edit(message.Edits("").SetField(message.ExpiryTime, nil))
	moved.begin(m.now)
	return m.hop(q.Entity.ForwardDeadLettersTo, &moved) == nil
}

// Forward moves some of the messages that were in a queue before it was set to
// forward. The leader proposes it while [Machine.Backlogged].
type Forward struct{}

// Append implements [Command].
func (Forward) Append(entry []byte) []byte { return append(entry, codeForward) }

// Backlogged reports whether a [Forward] has work to do.
func (m *Machine) Backlogged() bool { return m.backlogged.Len() > 0 }

func (m *Machine) setForwardFrom(q *Queue, seq Seq) {
	if q.forwardFrom = seq; seq == 0 {
		m.backlogged.Delete(sorted.Int(q.ID()))
	} else {
		m.backlogged.Put(sorted.Int(q.ID()), q)
	}
}

func (m *Machine) applyForward() {
	for effort := 0; effort < chore && m.Backlogged() && m.broken == nil; {
		_, first := m.backlogged.First()
		q := *first
		seq, msg := firstFrom(&q.Messages, q.forwardFrom)
		if msg == nil {
			m.setForwardFrom(q, 0)
			continue
		}
		q.forwardFrom = seq + 1
		a := m.recall(msg.Body, q.Edits(seq))
		a.Message = *msg
		effort += a.effort()
		if q.Subqueue == entity.Main {
			m.remove(q, seq, msg)
			m.forward(q.Entity, seq, &a)
		} else if m.forwardDeadLetter(q, &a) {
			m.remove(q, seq, q.Messages.Get(seq))
		}
	}
}

func firstFrom(messages *sorted.Map[Seq, Message], from Seq) (Seq, *Message) {
	for seq, msg := range messages.From(from) {
		return seq, msg
	}
	return 0, nil
}
