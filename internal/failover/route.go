package failover

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twinbus/twinbus/internal/stream"
)

// place puts a send on the road that the route gives it.
func (m *Machine) place(s *Send) {
	l := &m.secondary
	switch {
	case m.route == Direct:
		l = &m.primary
	case m.route == Bypass && !stream.HasSession(s.item.Messages):
		l, s.bypassed = &m.primary, true
	case m.failback.holding():
		s.window = nil
		m.failback.held = append(m.failback.held, s)
		return
	}
	s.window = &l.window
	s.window.Push(&s.item)
}

// switchTo changes the route, and moves every unanswered send on to it.
func (m *Machine) switchTo(route Route, kind EventKind, cause error) {
	sends := m.failback.endHold()
	m.failback.marker = nil
	for _, it := range append(m.primary.window.TakeAll(), m.secondary.window.TakeAll()...) {
		sends = append(sends, it.Value)
	}
	slices.SortFunc(sends, func(a, b *Send) int { return cmp.Compare(a.item.Number, b.item.Number) })
	m.route = route
	m.placeAll(slices.DeleteFunc(sends, func(s *Send) bool { return s.marker }))
	m.canary.restart()
	m.announce(kind, cause)
}

func (m *Machine) placeAll(sends []*Send) {
	for _, s := range sends {
		if !s.finished {
			m.place(s)
		}
	}
}

func (m *Machine) steer() {
	if cause := m.reasonToPark(); cause != nil {
		m.failback.begin(m.now, m.config.HoldDown, m.route == Direct, m.forced)
		m.switchTo(Parked, FailedOver, cause)
	}
	if m.route != Direct {
		m.stepFailback()
	}
}

// reasonToPark is non-nil if the stream should fail over now. It does not while
// the secondary is in no state to take over, nor while it has nothing to send.
func (m *Machine) reasonToPark() error {
	if m.route == Parked || !m.secondary.usable() {
		return nil
	}
	if m.forced && m.trouble(&m.secondary) == nil {
		return ErrForced
	}
	if m.primary.window.Len() == 0 {
		return nil
	}
	return m.primaryFailure()
}

// primaryFailure is the primary's trouble, once it is bad enough to act on.
func (m *Machine) primaryFailure() error {
	l := &m.primary
	if l.refusal() != nil || l.err != nil && m.weak() && !m.due(l.troubledSince.Add(m.config.Patience)) {
		return nil
	}
	return m.trouble(l)
}

// judge is the link whose refusal to attach decides the fate of the sends that
// wait on l, or nil if they should go on waiting.
func (m *Machine) judge(l *link) *link {
	primary, secondary := &m.primary, &m.secondary
	switch {
	case primary.refusal() != nil && (l == primary || secondary.err != nil):
		return primary
	case secondary.refusal() != nil && primary.err != nil && m.primaryFailure() != nil:
		return secondary
	}
	return nil
}

// awaitsVerdict reports whether a send has come since l was refused. The cause
// may have been mended, so that send deserves a try of its own.
func (m *Machine) awaitsVerdict(l *link) bool {
	if l.refusal() == nil || m.last == l.openFor {
		return false
	}
	return m.primary.window.Len() > 0 && m.judge(&m.primary) == l || m.secondary.window.Len() > 0 && m.judge(&m.secondary) == l
}

// passOnRefusals fails the sends that have no road to wait for.
func (m *Machine) passOnRefusals() {
	for _, l := range []*link{&m.primary, &m.secondary} {
		if l.window.Len() == 0 {
			continue
		}
		switch judge := m.judge(l); {
		case judge != nil && judge.state == down:
			m.failWaiting(l, judge.openFor, judge.err)
		case judge == nil && l.side == Secondary && m.route == Bypass && l.err != nil:
			m.failWaiting(l, m.last, fmt.Errorf("%w: %s", ErrBacklogUnreachable, l.err.Error()))
		}
	}
}

func (m *Machine) failWaiting(l *link, through uint64, err error) {
	for _, s := range m.pending {
		if s.item.Number > through {
			break
		}
		if s.window == &l.window && !s.finished && !s.insists(err) {
			m.finish(s, err)
		}
	}
}
