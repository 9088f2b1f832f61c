// Package failover decides by which road each send of a stream travels: direct
// to the primary, or parked on the secondary for a syphon to bring home.
//
// A [Machine] does no I/O and reads no clock. Its driver tells it what has
// happened, then calls [Machine.Step] and carries out the [Effects].
//
// Order rests on one rule. The stream goes direct again only when the primary
// has seen every send that the secondary acknowledged. Sends that are still
// unanswered may change road at any time, in either direction: each road takes
// them in order, and the primary drops the second copy.
package failover

import (
	"errors"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

// Machine is the sending end of one stream. It is not safe for concurrent use.
type Machine struct {
	config Config
	now    time.Time
	wake   time.Time
	out    Effects

	primary, secondary link

	route   Route
	forced  bool
	lasting bool    // see [Machine.Resume]
	last    uint64  // the last number given out
	pending []*Send // callers' sends by number; finished ones leave from the front

	failback failback
	canary   canary
	closing  closing
}

// New makes the machine for a stream. The canary's id must be another.
func New(config Config, id, canaryID stream.ID) *Machine {
	m := &Machine{config: config.withDefaults()}
	m.primary = link{side: Primary, window: stream.Window[*Send]{Stream: id}}
	m.secondary = link{side: Secondary, window: stream.Window[*Send]{Stream: id}}
	m.canary.id = canaryID
	return m
}

func (m *Machine) link(side Side) *link {
	if side == Primary {
		return &m.primary
	}
	return &m.secondary
}

// Submit numbers a send and takes it over until it appears in
// [Effects.Finished]. The driver bounds how many are pending.
func (m *Machine) Submit(now time.Time, s *Send, messages [][]byte) {
	m.number(s)
	s.item.Messages, s.deadline = messages, now.Add(m.config.SendTimeout)
	m.pending = append(m.pending, s)
	m.place(s)
}

func (m *Machine) number(s *Send) {
	m.last++
	s.item.Number, s.item.Value = m.last, s
}

// Cancel finishes a send with cause, unless it has finished already.
func (m *Machine) Cancel(s *Send, cause error) { m.finish(s, m.withTroubles(cause)) }

// Pending lists every send that no step has yet reported as finished, oldest
// first, among some that one has.
func (m *Machine) Pending() []*Send { return slices.Clone(m.pending) }

// Force makes the stream park though the primary is well, for as long as the
// secondary takes its sends. Lifting it skips the hold-down.
func (m *Machine) Force(on bool) { m.forced = on }

// Opened reports that the link asked for in [Effects.Open] is attached.
func (m *Machine) Opened(now time.Time, side Side, keepsStamps bool, limits stream.Limits) {
	m.link(side).opened(now, keepsStamps, limits)
}

// Lost reports that the link asked for could not be attached, or that the
// attached one has gone.
func (m *Machine) Lost(now time.Time, side Side, err error) {
	m.now = now
	if l := m.link(side); l.state == opening {
		l.openFailed(now, err)
	} else if l.state == up {
		m.drop(l, err, false)
	}
}

// Answered reports the answer to an attempt: nil if it was accepted.
func (m *Machine) Answered(now time.Time, a *Attempt, err error) {
	m.now = now
	l := m.link(a.Side)
	if a.generation != l.generation {
		return
	}
	detached := fault.Of(err) == fault.Detached
	if a.flight != nil {
		m.flightAnswered(l, a.flight, err)
	}
	if detached {
		m.drop(l, err, false)
		return
	}
	l.answered(now, a, err, m.lateLimit(l))
	if a.then != nil {
		a.then(err)
	}
}

func (m *Machine) flightAnswered(l *link, f *stream.Flight[*Send], err error) {
	outcome := l.window.Answer(f, err)
	if outcome != stream.Accepted && outcome != stream.Refused {
		return
	}
	if l.side == Secondary {
		m.parkingAnswered(f, err)
	}
	if outcome == stream.Refused && m.insisted(l, f, err) {
		return
	}
	for _, it := range f.Items {
		if s := it.Value; !s.finished {
			s.Parked = l.side == Secondary
			m.finish(s, err)
		}
	}
}

// Step moves the machine on to now. spent is what the last step returned, whose
// storage is used again.
func (m *Machine) Step(now time.Time, spent Effects) Effects {
	m.now, m.wake = now, time.Time{}
	m.expire()
	m.tend(&m.primary)
	m.tend(&m.secondary)
	m.steer()
	m.passOnRefusals()
	m.stepCanary()
	m.transmit(&m.primary)
	m.transmit(&m.secondary)
	m.stepClose()
	m.watch(&m.primary)
	m.watch(&m.secondary)

	out := m.out
	out.Wake = m.wake
	m.out = spent.emptied()
	return out
}

// due reports whether t has come, and if not, asks for a step then.
func (m *Machine) due(t time.Time) bool {
	if !m.now.Before(t) {
		return true
	}
	if m.wake.IsZero() || t.Before(m.wake) {
		m.wake = t
	}
	return false
}

func (m *Machine) expire() {
	var timeout error
	for len(m.pending) > 0 {
		if s := m.pending[0]; !s.finished {
			if !m.due(s.deadline) {
				return
			}
			if timeout == nil {
				timeout = m.withTroubles(fault.Timeout.Errorf("no region took the send in %v", m.config.SendTimeout))
			}
			m.finish(s, timeout)
		}
		m.pending[0] = nil
		m.pending = m.pending[1:]
	}
}

func (m *Machine) transmit(l *link) {
	if l.state != up || l.window.Len() == 0 || !m.due(l.resumeAt) {
		return
	}
	limits := l.limits
	// About one part-filled envelope per millisecond of round trip: few when
	// the broker is near, and no wait for a free slot when it is far.
	limits.Eager = 2 + int(min(l.clock.smoothed/time.Millisecond, 62))
	for f := l.window.Next(limits); f != nil; f = l.window.Next(limits) {
		m.closing.parked = m.closing.parked || l.side == Secondary
		m.attempt(l, &Attempt{Envelope: &f.Envelope, flight: f})
	}
}

// ask sends an envelope that is no part of a window. then is not called if the
// link is lost first.
func (m *Machine) ask(l *link, stamps stream.Stamps, then func(error)) {
	m.attempt(l, &Attempt{Envelope: &stream.Envelope{Stamps: stamps}, then: then})
}

func (m *Machine) attempt(l *link, a *Attempt) {
	l.sent(m.now, a)
	m.out.Transmit = append(m.out.Transmit, a)
}

// isAnswer reports whether err, or its absence, came from a working broker.
func isAnswer(err error) bool {
	return err == nil || stream.IsVerdict(err) || errors.Is(err, fault.OutOfTurn)
}

func (m *Machine) announce(kind EventKind, cause error) {
	m.out.Events = append(m.out.Events, Event{kind, cause})
}

// Status describes the stream as of the last step.
func (m *Machine) Status() Status {
	return Status{
		Route:         m.route,
		Pending:       m.primary.window.Len() + m.secondary.window.Len() + len(m.failback.held),
		ParkedThrough: m.failback.backlog.through(),
		Backlog:       !m.failback.backlog.empty(),
		Links:         [2]LinkStatus{m.primary.status(), m.secondary.status()},
		Standby:       m.canary.standby,
		StandbyErr:    m.canary.err,
		StandbyAt:     m.canary.provedAt,
	}
}
