package namespace_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

// The reference model: the messaging rules again, as naively as they can be
// written. Everything is a slice that is searched from the start.

const (
	modelLock       = 5 * time.Second
	modelDeliveries = 3
	modelWindow     = 20 * time.Second
)

type modelMessage struct {
	body, id, session, reason, note string
	red                             bool
	ttl                             time.Duration // 0 for none

	seq                       int64
	state                     message.State
	failures                  uint32
	due, expires, lockedUntil time.Time
}

func (m *modelMessage) locked() bool { return !m.lockedUntil.IsZero() }

func (m *modelMessage) expired(now time.Time) bool { return m.ttl > 0 && !m.expires.After(now) }

type modelEntity struct {
	path                                       string
	sessions, dedupe, deadLetterExpired, topic bool
	onlyRed                                    bool // a subscription's filter
	subscriptions                              []*modelEntity
	forwardTo                                  *modelEntity

	lastSeq        int64
	messages, dead []*modelMessage // messages includes the scheduled ones
	seen           map[string]time.Time
	held           map[string]time.Time // session locks
	states         map[string]string
}

func (e *modelEntity) send(m modelMessage, now time.Time) {
	if at, seen := e.seen[m.id]; e.dedupe && seen && now.Sub(at) < modelWindow {
		e.lastSeq++
		return
	}
	e.seen[m.id] = now
	if m.due.After(now) {
		e.lastSeq++
		m.seq, m.state = e.lastSeq, message.Scheduled
		e.messages = append(e.messages, &m)
		return
	}
	m.expires = now.Add(m.ttl)
	e.enqueue(m)
}

func (e *modelEntity) enqueue(m modelMessage) {
	e.lastSeq++
	m.seq, m.state = e.lastSeq, message.Active
	switch {
	case e.topic:
		for _, s := range e.subscriptions {
			if m.red || !s.onlyRed {
				s.enqueue(m)
			}
		}
	case e.forwardTo != nil:
		e.forwardTo.enqueue(m)
	case e.sessions && m.session == "":
		e.deadLetter(&m, "Session id is null.")
	default:
		e.messages = append(e.messages, &m)
	}
}

func (e *modelEntity) remove(m *modelMessage) {
	same := func(other *modelMessage) bool { return other == m }
	e.messages, e.dead = slices.DeleteFunc(e.messages, same), slices.DeleteFunc(e.dead, same)
}

func (e *modelEntity) deadLetter(m *modelMessage, reason string) {
	e.remove(m)
	m.reason, m.state = reason, message.Active
	e.dead = append(e.dead, m)
	slices.SortFunc(e.dead, func(a, b *modelMessage) int { return cmp.Compare(a.seq, b.seq) })
}

func (e *modelEntity) settle(m *modelMessage, outcome namespace.Outcome) {
	m.lockedUntil = time.Time{}
	switch dead := slices.Contains(e.dead, m); {
	case outcome == namespace.Complete:
		e.remove(m)
	case outcome == namespace.Defer:
		m.state = message.Deferred
	case outcome == namespace.DeadLetter:
		e.deadLetter(m, "rejected")
	case outcome == namespace.Abandon && !dead:
		if m.failures++; m.failures == modelDeliveries {
			e.deadLetter(m, "MaxDeliveryCountExceeded")
		}
	}
}

func (e *modelEntity) expire(m *modelMessage) {
	if e.deadLetterExpired {
		e.deadLetter(m, "TTLExpiredException")
	} else {
		e.remove(m)
	}
}

// tick does whatever has fallen due.
func (e *modelEntity) tick(now time.Time) {
	for session, until := range e.held {
		if !until.After(now) {
			delete(e.held, session)
		}
	}
	for _, m := range slices.Concat(e.messages, e.dead) {
		if m.state == message.Scheduled && !m.due.After(now) {
			e.remove(m)
			m.expires = now.Add(m.ttl)
			e.enqueue(*m)
		}
		if m.locked() && !m.lockedUntil.After(now) {
			e.settle(m, namespace.Abandon)
		}
	}
	for _, m := range slices.Clone(e.messages) {
		if m.state == message.Active && !m.locked() && m.expired(now) {
			e.expire(m)
		}
	}
}

// unlock forgets the locks that pick chooses, and counts no delivery.
func unlock(messages []*modelMessage, pick func(*modelMessage) bool) {
	for _, m := range messages {
		if pick(m) {
			m.lockedUntil = time.Time{}
		}
	}
}
