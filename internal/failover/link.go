package failover

import (
	"fmt"
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

const (
	minHung = 3 * time.Second

	firstPause = 20 * time.Millisecond
	// The pause between tries grows to one of these. A refusal seldom mends
	// soon, and a new send does not wait for the pause.
	troublePause = 250 * time.Millisecond
	refusalPause = 5 * time.Second
)

type linkState uint8

const (
	down linkState = iota
	opening
	up
)

// link is what the machine knows of its link to one side.
type link struct {
	side       Side
	state      linkState
	generation uint64 // rises with each loss, so that stale answers are known
	known      bool   // it has been up, so stamps and limits mean something
	stamps     bool
	limits     stream.Limits
	window     stream.Window[*Send]
	clock      clock

	openAt   time.Time
	openTook time.Duration
	// openFor is the last send that was waiting when the link was asked for.
	// A refusal to attach is a verdict on the sends up to it.
	openFor uint64

	err           error // why the link is of no use now
	troubledSince time.Time
	pause         time.Duration
	resumeAt      time.Time

	out, outBytes int       // unanswered attempts, written off or not
	silentSince   time.Time // the last answer, or the first attempt after it
}

func (l *link) stampless() bool { return l.known && !l.stamps }

// refusal is the verdict with which the broker last refused to attach, if any.
func (l *link) refusal() error {
	if stream.IsVerdict(l.err) {
		return l.err
	}
	return nil
}

func (l *link) usable() bool { return l.state == up && l.err == nil }

func (l *link) status() LinkStatus { return LinkStatus{l.state == up, l.stampless(), l.err} }

func (l *link) opened(now time.Time, stamps bool, limits stream.Limits) {
	l.state, l.known, l.stamps, l.limits = up, true, stamps, limits
	l.err, l.openTook = nil, now.Sub(l.openAt)
	if l.window.Len() == 0 {
		l.troubledSince, l.pause = time.Time{}, 0
	}
}

func (l *link) openFailed(now time.Time, err error) {
	l.state = down
	l.fail(now, err)
}

// fail notes trouble, and pauses for longer each time.
func (l *link) fail(now time.Time, err error) {
	longest := troublePause
	if stream.IsVerdict(err) {
		longest = refusalPause
	}
	l.err, l.pause = err, min(max(2*l.pause, firstPause), longest)
	l.resumeAt = now.Add(l.pause)
	if l.troubledSince.IsZero() {
		l.troubledSince = now
	}
}

func (l *link) sent(now time.Time, a *Attempt) {
	a.Side, a.generation, a.sentAt, a.size = l.side, l.generation, now, a.Envelope.Size()
	if l.out == 0 {
		l.silentSince = now
	}
	l.out++
	l.outBytes += a.size
}

func (l *link) answered(now time.Time, a *Attempt, err error, limit time.Duration) {
	l.out--
	l.outBytes -= a.size
	l.silentSince = now
	if !isAnswer(err) {
		l.fail(now, err)
		return
	}
	l.clock.sample(a.sentAt, now, limit)
	l.pause = 0
	if l.err == nil {
		l.troubledSince = time.Time{}
	}
}

// drop gives up a link. One loss is not yet trouble: a broker may detach a
// link and take a new one at once, and if it is down the next open says so.
func (m *Machine) drop(l *link, err error, hung bool) {
	drop := Drop{Side: l.side}
	switch {
	case hung:
		drop.Hung = err
		l.clock.sample(l.silentSince, m.now, m.lateLimit(l))
		l.fail(m.now, err)
	case l.pause > 0:
		l.fail(m.now, err)
	default:
		l.pause = firstPause
	}
	m.out.Drop = append(m.out.Drop, drop)
	l.state, l.out, l.outBytes = down, 0, 0
	l.generation++
	l.window.Rewind()
	m.canary.restart()
	if l.side == Primary {
		m.failback.primaryLost()
	}
}

// tend keeps a link open, whichever route is in use.
func (m *Machine) tend(l *link) {
	if l.state == up && l.out > 0 && m.due(m.hungAt(l)) {
		m.drop(l, m.silence(l), true)
	}
	switch {
	case l.state == up && l.err != nil && m.due(l.resumeAt):
		l.err = nil
	case l.state == down && (m.awaitsVerdict(l) || m.due(l.resumeAt)):
		l.state, l.openAt, l.openFor, l.resumeAt = opening, m.now, m.last, m.now
		m.out.Open = append(m.out.Open, l.side)
	}
}

// watch asks for a step when what this step transmitted would be overdue.
func (m *Machine) watch(l *link) {
	if l.state == up && l.out > 0 {
		m.due(m.hungAt(l))
		m.due(m.lateAt(l))
	}
}

// weak reports whether a side keeps no stamps, so that a send which takes both
// roads may be doubled or overtaken.
func (m *Machine) weak() bool { return m.primary.stampless() || m.secondary.stampless() }

func (m *Machine) lateLimit(l *link) time.Duration {
	limit := max(m.config.MinLate, l.clock.limit())
	if !l.clock.sampled {
		limit = max(limit, min(l.openTook, maxLate))
	}
	if m.weak() {
		limit = max(limit, m.config.Patience)
	}
	return limit
}

func (m *Machine) lateAt(l *link) time.Time {
	switch {
	case l.state == up:
		return l.silentSince.Add(m.lateLimit(l) + l.perAttempt(lateAllowancePerByte))
	case l.known:
		return l.openAt.Add(m.lateLimit(l) + 3*l.clock.smoothed)
	}
	return l.openAt.Add(max(m.lateLimit(l), m.config.FirstOpen))
}

func (m *Machine) hungAt(l *link) time.Time {
	return l.silentSince.Add(max(minHung, 4*m.lateLimit(l)) + l.perAttempt(hungAllowancePerByte))
}

// perAttempt is the time that an average unanswered attempt needs to cross.
func (l *link) perAttempt(perByte time.Duration) time.Duration {
	return time.Duration(l.outBytes/max(l.out, 1)) * perByte
}

// trouble says why a side cannot be relied on now, or is nil.
func (m *Machine) trouble(l *link) error {
	if l.err != nil {
		return l.err
	}
	if (l.state == opening || l.out > 0) && m.due(m.lateAt(l)) {
		return m.silence(l)
	}
	return nil
}

func (m *Machine) silence(l *link) error {
	since := l.silentSince
	if l.state == opening {
		since = l.openAt
	}
	return fmt.Errorf("the %s has not answered for %v", l.side, m.now.Sub(since).Round(time.Millisecond))
}
