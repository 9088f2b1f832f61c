package syphon

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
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
	source *verbatim.Receiver
	// crowded reports whether sessions may be waiting for a mover. It is nil outside sessions.
	crowded func() bool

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

// track keeps one partition's order. An envelope can name its predecessor only
// in its own stream, so one block must be answered before the next is sent.
type track struct {
	window stream.Window[*verbatim.Locked]
	block  uint64
	later  []blockCargo
}

type blockCargo struct {
	block uint64
	*cargo
}

type movedAnswer struct {
	track  *track
	flight *cargoFlight
	err    error
}

// move runs a mover, and closes its receiver. The error is the receiver's.
func (r *Route) move(ctx context.Context, source *verbatim.Receiver, crowded func() bool) error {
	defer source.Close()
	m := &mover{
		Route: r, source: source, crowded: crowded, tracks: map[uint64]*track{}, answers: make(chan movedAnswer, maxFlights),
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
	if drained && m.draining {
		m.spent = m.held == 0 || m.turnIsOver()
		m.draining, m.granted = false, m.received
	}
}

func (m *mover) load(locked *verbatim.Locked) error {
	delivered, err := message.Parse(locked.Encoded)
	if err != nil {
		return errMalformed.Errorf("%v", err)
	}
	sequence, numbered := delivered.Sequence()
	encoded, alive := delivered.Onward(m.lastNews.UnixMilli())
	switch {
	case !numbered:
		return errMalformed.Errorf("the source gave the message no sequence number")
	case delivered.HasContentType(stream.ContentCancel) || delivered.HasContentType(stream.ContentPing):
		return errMalformed.Errorf("the destination would take the message's content type for a command, and never deliver it")
	case !alive:
		return errExpired.Errorf("its time to live ran out on the way")
	}
	t := m.tracks[uint64(sequence)>>partitionBits]
	if t == nil {
		t = new(track)
		m.tracks[uint64(sequence)>>partitionBits] = t
	}
	block, number := stampOf(sequence)
	t.later = append(t.later, blockCargo{block, &cargo{Number: number, Messages: [][]byte{encoded}, Value: locked}})
	locked.Encoded = nil
	m.held++
	return nil
}

func (m *mover) turnIsOver() bool {
	return m.crowded != nil && time.Since(m.began) > turn && m.crowded()
}

// advance does whatever can be done without waiting.
func (m *mover) advance(ctx context.Context) {
	if m.held > 0 && m.pause == nil && ctx.Err() == nil {
		m.transmit(ctx)
	}
	switch {
	case m.draining || m.spent || ctx.Err() != nil:
	case m.crowded != nil && m.received > 0 && (m.held == 0 || m.turnIsOver()):
		m.draining = true
		m.source.Drain()
	default:
		budget := haulBytes
		if m.crowded == nil {
			budget *= 4 // it has the route to itself
		}
		// Credit grows with use, as the size of the messages shows.
		room := max(min(max(8*m.received, 16), haulParcels, budget/max(m.largest, 1)), 2)
		if rate := m.config.Rate; rate > 0 {
			room = min(room, rate+1)
		}
		if more := m.received - m.held + room - m.granted; more > room/8 {
			m.source.Grant(more)
			m.granted += more
		}
	}
}

func (m *mover) transmit(ctx context.Context) {
	if m.out == 0 {
		var err error
		if m.link, err = m.outlet.open(ctx); err != nil {
			m.stall(err)
			return
		}
	}
	limits := m.link.Limits()
	if limits.Sends > 1 {
		limits.Eager = eagerFlights
	}
	if m.config.Rate > 0 {
		limits.Sends = min(limits.Sends, m.limit.limiter.Burst())
	}
	for _, t := range m.tracks {
		m.fill(t)
		for m.out < maxFlights && ctx.Err() == nil {
			flight := t.window.Next(limits)
			if flight == nil {
				break
			}
			if wait := m.limit.reserve(len(flight.Items)); wait > 0 {
				sleep(ctx, wait)
			}
			m.out, m.lastNews = m.out+1, time.Now()
			m.link.Send(&flight.Envelope, nil, func(err error) { m.answers <- movedAnswer{t, flight, err} })
		}
	}
}

// fill moves into the window what can share its stream.
func (m *mover) fill(t *track) {
	if len(t.later) > 0 && t.window.Len() == 0 && t.window.Flights() == 0 {
		if next := t.later[0].block; next != t.block || t.window.Stream == (stream.ID{}) {
			t.block, t.window.Stream = next, blockStream(m.config.Secret, m.source.Origin, next)
		}
	}
	for len(t.later) > 0 && t.later[0].block == t.block {
		t.window.Push(t.later[0].cargo)
		t.later[0], t.later = blockCargo{}, t.later[1:]
	}
}

func (m *mover) onAnswer(a movedAnswer) {
	m.out--
	m.lastNews = time.Now()
	m.outlet.answered(m.link, a.err)
	switch outcome := a.track.window.Answer(a.flight, a.err); {
	case outcome == stream.Accepted:
		for _, item := range a.flight.Items {
			m.source.Complete(item.Value)
		}
		m.held -= len(a.flight.Items)
		m.moved.Add(int64(len(a.flight.Items)))
		m.retry.Reset()
		m.noteRefusal(nil)
	case outcome == stream.Refused && isFinal(a.err) && !errors.Is(a.err, fault.NotFound):
		// A missing destination says nothing against the message, and may be a typing mistake.
		a.track.window.Remove(a.flight.Items[0])
		m.deadLetter(a.flight.Items[0].Value, a.err)
		m.held--
	case outcome == stream.Refused || outcome == stream.Failed:
		m.stall(a.err)
	}
}

func (m *mover) stall(cause error) {
	if m.pause != nil {
		return
	}
	if fault.Of(cause) == fault.Detached || errors.Is(cause, errNotConnected) || errors.Is(cause, context.Canceled) {
		m.pause = time.After(tick) // the connection's own state tells of this
		return
	}
	m.noteRefusal(cause)
	m.pause = time.After(m.retry.NextBackOff())
}

func (m *mover) deadLetter(locked *verbatim.Locked, cause error) {
	m.source.DeadLetter(locked, cause)
	m.deadLettered.Add(1)
	m.complaints.Do(func() { m.logger.Error("dead-lettering at the source", "reason", cause) })
}

// review makes the decisions that depend on time, and reports whether to go on.
func (m *mover) review() bool {
	quiet := time.Since(m.lastNews)
	if m.out > 0 {
		m.outlet.stalled(quiet, m.largest)
	}
	if m.crowded != nil && m.held == 0 && quiet > giveWayAfter {
		return false // the session's first message never came, or the drain's answer
	}
	if m.crowded != nil && m.received == 0 && !m.draining && quiet > linger {
		m.draining = true
		m.source.Drain()
	}
	return m.outlet.downFor() <= giveWayAfter
}
