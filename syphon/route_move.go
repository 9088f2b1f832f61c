package syphon

import (
	"cmp"
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/internal/verbatim"
)

// giveWayAfter is how long a mover keeps its locks while it cannot reach the
// destination, which another syphon perhaps can.
const giveWayAfter = 30 * time.Second

type (
	cargo       = stream.Item[*verbatim.Locked]
	cargoFlight = stream.Flight[*verbatim.Locked]
)

// mover sends on what one receiver gets: a session, or a whole source that has
// none. When the destination cannot take messages it keeps them locked and tries
// again, since giving them back would count deliveries, and might lose their order.
type mover struct {
	*Route
	source    *verbatim.Receiver
	inSession bool

	tracks  map[uint64]*track // by partition
	link    *remote.Link      // of the flights that are out
	out     int
	answers chan movedAnswer
	retry   backoff.BackOff
	pause   <-chan time.Time // nothing is sent until it fires

	granted, received, held int
	largest                 int
	draining                bool
	spent                   bool // it takes no more, and ends once it holds nothing
	began, lastNews         time.Time
}

type movedAnswer struct {
	track  *track
	flight *cargoFlight
	err    error
}

// move runs a mover, and closes its receiver. The error is the receiver's.
func (r *Route) move(ctx context.Context, source *verbatim.Receiver, inSession bool) error {
	defer source.Close()
	r.movers.Add(1)
	defer r.movers.Add(-1)
	m := &mover{
		Route: r, source: source, inSession: inSession, tracks: map[uint64]*track{}, answers: make(chan movedAnswer, maxFlights),
		retry: newBackoff(5 * time.Second), began: time.Now(), lastNews: time.Now(),
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for leaving := false; !leaving && ctx.Err() == nil && (!m.spent || m.held > 0); {
		m.advance(ctx)
		select {
		case <-source.Ready():
			m.take()
		case a := <-m.answers:
			m.onAnswer(a)
		case <-m.pause:
			m.pause = nil
		case <-ticker.C:
			leaving = !m.review()
		case <-source.Done():
			return source.Err()
		case <-ctx.Done():
		}
	}
	m.windDown()
	return nil
}

// windDown settles what has been sent, and takes back the credit, so that no
// message is left locked on its way here.
func (m *mover) windDown() {
	if m.granted > m.received && !m.draining {
		m.draining = true
		m.source.Drain()
	}
	for grace := time.After(stopGrace); m.out > 0 || m.draining; {
		select {
		case a := <-m.answers:
			m.onAnswer(a)
		case <-m.source.Ready():
			_, drained := m.source.Take()
			m.draining = m.draining && !drained
		case <-m.source.Done():
			return
		case <-grace:
			return
		}
	}
}

func (m *mover) take() {
	arrived, drained := m.source.Take()
	m.lastNews = time.Now()
	for _, locked := range arrived {
		m.received++
		m.largest = max(m.largest, len(locked.Encoded))
		if err := m.load(locked); err != nil {
			m.deadLetter(locked, err)
		}
	}
	if len(arrived) > 0 {
		m.likelySize.Store(int64(max(m.largest, 1)))
	}
	if drained && m.draining {
		m.spent = m.held == 0 || m.turnIsOver()
		m.draining, m.granted = false, m.received
	}
}

// turnIsOver makes room for sessions that may be waiting for a mover.
func (m *mover) turnIsOver() bool {
	return m.movers.Load() == routeSessions && time.Since(m.began) > turn
}

// advance does whatever can be done without waiting.
func (m *mover) advance(ctx context.Context) {
	if m.held > 0 && m.pause == nil && ctx.Err() == nil {
		m.transmit(ctx)
	}
	switch {
	case m.draining || m.spent || ctx.Err() != nil:
	case m.inSession && m.received > 0 && (m.held == 0 || m.turnIsOver()):
		m.draining = true
		m.source.Drain()
	default:
		budget := routeBytes / max(int(m.movers.Load()), 2)
		// Credit grows with use, as the size of the messages shows.
		room := max(min(max(8*m.received, 16), haulParcels, budget/cmp.Or(m.largest, int(m.likelySize.Load()))), 2)
		if rate := m.config.Rate; rate > 0 {
			room = min(room, rate+1)
		}
		if more := m.received - m.held + room - m.granted; more > room/8 {
			m.source.Grant(more)
			m.granted += more
		}
	}
}

// review makes the decisions that depend on time, and reports whether to go on.
func (m *mover) review() bool {
	quiet := time.Since(m.lastNews)
	if m.out > 0 {
		m.outlet.stalled(quiet, m.largest)
	}
	if m.inSession && m.held == 0 && quiet > giveWayAfter {
		return false // the session's first message never came, or the drain's answer
	}
	if m.inSession && m.received == 0 && !m.draining && quiet > linger {
		m.draining = true
		m.source.Drain()
	}
	return m.outlet.downFor() <= giveWayAfter
}
