// Package ledger is a drill's record of what its senders were told and what its
// receivers were given. It asks the broker for no count, and reads no clock:
// times are offsets from the start of the drill.
package ledger

import (
	"sync"
	"time"
)

// ID numbers the messages of a drill from 0, in the order that their sends began.
type ID uint64

// Lane is a line of sends, each of which ends before the next begins. With
// sessions, a lane is one session.
type Lane struct{ Sender, Index int32 }

// Outcome is what a sender was told.
type Outcome uint8

// The outcomes.
const (
	pending Outcome = iota
	Acknowledged
	// Refused is an error that promises that the message was not enqueued.
	Refused
	// Unknown is an error that promises nothing.
	Unknown
)

// Send is one message, or one batch, on its way.
type Send struct {
	First ID
	Count int
}

// Delivery is a message as a receiver got it.
type Delivery struct {
	ID ID
	// Sequence is the broker's number for it, which tells a second copy from a
	// second delivery of the same copy.
	Sequence int64
	// Intact is whether it equals the message that was sent.
	Intact bool
}

type entry struct {
	lane       Lane
	began      time.Duration
	received   time.Duration
	successors ID // sends from this id on began after this one had ended
	sequence   int64
	outcome    Outcome
	delivered  bool
	completed  bool
	altered    bool
}

// Ledger is safe for concurrent use.
type Ledger struct {
	mu       sync.Mutex
	entries  []entry
	arrivals []ID           // first deliveries, in order
	copies   map[int64]bool // by sequence number: the extra copies, and whether each is completed
	doubled  []ID
	counts   Counts // all but those that only an audit can find
	timeline timeline
}

// New returns a ledger whose timeline has one sample for each step.
func New(step time.Duration) *Ledger {
	return &Ledger{copies: map[int64]bool{}, timeline: timeline{step: step}}
}

// Begin records that a lane is about to send count messages as one.
func (l *Ledger) Begin(now time.Duration, lane Lane, count int) Send {
	l.mu.Lock()
	defer l.mu.Unlock()
	send := Send{ID(len(l.entries)), count}
	for range count {
		l.entries = append(l.entries, entry{lane: lane, began: now})
	}
	return send
}

// End records how a send ended. One that began before time 0, to warm up, is
// counted but not timed.
func (l *Ledger) End(now time.Duration, send Send, outcome Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := l.entries[send.First:][:send.Count]
	sample := l.timeline.at(now)
	if began := entries[0].began; began >= 0 {
		l.counts.LongestSend = max(l.counts.LongestSend, Millis(now-began))
		sample.LongestSend = max(sample.LongestSend, Millis(now-began))
	}
	for i := range entries {
		e := &entries[i]
		e.outcome, e.successors = outcome, ID(len(l.entries))
		if outcome == Acknowledged && !e.delivered {
			l.counts.Lost++
			sample.Backlog++
		}
	}
	switch outcome {
	case Acknowledged:
		l.counts.Acknowledged += send.Count
		sample.Acknowledged += send.Count
	case Unknown:
		l.counts.Unknown += send.Count
		fallthrough
	default:
		l.counts.SendErrors += send.Count
		sample.SendErrors += send.Count
	}
}

// Receive records a delivery.
func (l *Ledger) Receive(now time.Duration, d Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.ID >= ID(len(l.entries)) {
		l.counts.Unexpected++
		return
	}
	e := &l.entries[d.ID]
	if !d.Intact && !e.altered {
		e.altered = true
		l.counts.Altered++
	}
	copyCompleted, knownCopy := l.copies[d.Sequence]
	switch {
	case !e.delivered:
		e.delivered, e.received, e.sequence = true, now, d.Sequence
		l.arrivals = append(l.arrivals, d.ID)
		l.counts.Delivered++
		sample := l.timeline.at(now)
		sample.Delivered++
		if e.outcome == Acknowledged {
			l.counts.Lost--
			sample.Backlog--
		}
	case d.Sequence == e.sequence && !e.completed, knownCopy && !copyCompleted:
		l.counts.Redelivered++
	default: // a second copy, or one that came back after the broker said it was gone
		if d.Sequence != e.sequence {
			l.copies[d.Sequence] = false
		}
		l.counts.Duplicated++
		l.doubled = keepExample(l.doubled, d.ID)
	}
}

// Complete records that the broker has confirmed the removal of a delivery.
func (l *Ledger) Complete(d Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case d.ID >= ID(len(l.entries)):
	case l.entries[d.ID].sequence == d.Sequence:
		l.entries[d.ID].completed = true
	default:
		l.copies[d.Sequence] = true
	}
}

// Lane returns the lane that sent a message, if any did.
func (l *Ledger) Lane(id ID) (lane Lane, sent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id >= ID(len(l.entries)) {
		return Lane{}, false
	}
	return l.entries[id].lane, true
}

// Counts returns the running totals. Lost is what has not arrived yet, and
// Reordered waits for [Ledger.Audit].
func (l *Ledger) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}
