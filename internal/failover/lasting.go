package failover

import (
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// A lasting stream holds new sends for catchUp in every catchUpEvery.
	catchUp, catchUpEvery = time.Second, 3 * time.Second
	// insistPause is between tries of a send that insists.
	insistPause = time.Second
	forEver     = 100 * 365 * 24 * time.Hour
)

// Resume makes a new machine's stream a lasting one: its sends are on the
// driver's disk, already numbered, and it outlives the process. parked is the
// last [Status.ParkedThrough] of an earlier life.
//
// Such a stream is never retired, and parks no markers, whose numbers a later
// life might give to messages.
func (m *Machine) Resume(now time.Time, parked uint64) {
	m.lasting, m.closing.repeated = true, true
	if parked != 0 {
		m.route = Parked
		m.failback.begin(now, m.config.HoldDown, true, true)
		m.failback.backlog.add(now, parked)
	}
}

// SubmitNumbered is [Machine.Submit] for a lasting stream. Numbers must rise.
// The send never times out.
func (m *Machine) SubmitNumbered(now time.Time, s *Send, number uint64, messages [][]byte) {
	m.last = number - 1
	m.Submit(now, s, messages)
	s.deadline = now.Add(forEver)
}

// awaitBacklog stands in for a marker. With new sends held, the last that was
// parked does as well, and [Machine.ping] asks about that.
func (m *Machine) awaitBacklog() {
	if f := &m.failback; !f.holding() && m.due(f.nextMarker) {
		f.holdUntil, f.nextMarker = m.now.Add(catchUp), m.now.Add(catchUpEvery)
		m.due(f.holdUntil)
	}
}

func (s *Send) insists(refusal error) bool { return s.Insists != nil && s.Insists(refusal) }

// insisted reports whether a refused send stays at the front of its window, to
// be tried again after a pause.
func (m *Machine) insisted(l *link, f *stream.Flight[*Send], refusal error) bool {
	if s := f.Items[0].Value; s.finished || !s.insists(refusal) {
		return false
	}
	l.resumeAt = m.now.Add(insistPause)
	return true
}

func (b *backlog) through() uint64 {
	if b.empty() {
		return 0
	}
	return b.last
}
