package syphon

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// A haul asks for no more parcels than these, going by the largest it has seen.
	haulBytes, haulParcels = 4 << 20, 8192
	// Credit cannot be taken back, so a haul ends if larger parcels bring it past this.
	mostHeld   = 4 * haulBytes
	maxFlights = 32
	// eagerFlights may be out before the next envelope waits to be filled.
	eagerFlights = 4

	// linger keeps an empty session locked, as more is likely to come.
	linger = time.Second
	// turn is how long a haul goes on while other sessions wait for a slot.
	turn = time.Second
	tick = 100 * time.Millisecond
	// A broker remembers each delivery that was settled by token until its link
	// closes, so hauls begin afresh when they have taken this many between them.
	mostTaken = 256 << 10
)

// phase is how near a haul is to its end.
type phase uint8

const (
	working phase = iota
	// finishing takes no more parcels, and delivers those that it has.
	finishing
	// yielding sends only what the rate limit has made room for.
	yielding
	// leaving sends nothing more, and settles what has been answered.
	leaving
)

// haul moves the parcels of one locked session: a single stream's, to a single
// destination. All of it runs on one goroutine, but for receiving and settling.
type haul struct {
	*shift
	source *intake.Receiver
	phase  phase
	rest   *rest
	helper sync.WaitGroup

	way      *way      // nil until the first parcel names it
	stream   stream.ID // as the parcels give it
	window   stream.Window[origin]
	out      int // envelopes that the link has yet to answer
	answers  chan answer
	delayed  *stream.Flight[origin] // by the rate limit, until release
	release  <-chan time.Time
	rerated  <-chan struct{} // the limit that delayed it has been replaced
	closes   bool            // the stream's last parcel has come
	doubtful bool            // some send may have been attempted twice

	answered []*parcel // and waiting to be settled
	settling []*parcel // by a helper, which reports to settled
	settled  chan error

	granted, received, finished int // parcels
	largest, held               int // bytes in a parcel, and in all that are unsettled
	scannedTo                   int64
	scanning                    bool
	began, lastNews             time.Time
}

type answer struct {
	flight *stream.Flight[origin]
	err    error
}

func newHaul(sh *shift, source *intake.Receiver, last rest) *haul {
	return &haul{
		shift: sh, source: source, scannedTo: last.scannedTo, largest: last.largest, began: time.Now(), lastNews: time.Now(),
		answers: make(chan answer, maxFlights), settled: make(chan error, 1),
	}
}

// run returns when the session is empty, or else why it should rest.
func (h *haul) run(ctx context.Context) *rest {
	receiving, stopReceiving := context.WithCancel(ctx)
	defer h.helper.Wait()
	defer stopReceiving()
	arrivals := make(chan []*amqp.Message)
	h.helper.Go(func() { h.receive(receiving, arrivals) })
	ticker := time.NewTicker(tick)
	defer ticker.Stop()

	for h.advance(); !h.isOver(); h.advance() {
		select {
		case batch, open := <-arrivals:
			if h.accept(ctx, batch); !open {
				h.phase, arrivals = leaving, nil
			}
		case a := <-h.answers:
			h.onAnswer(a)
		case err := <-h.settled:
			h.onSettled(err)
		case <-h.release:
			h.transmit(h.undelay())
		case <-h.rerated:
			h.dispatch(h.undelay())
		case <-ticker.C:
			h.review(ctx)
		}
	}
	h.finish()
	return h.rest
}

func (h *haul) receive(ctx context.Context, arrivals chan<- []*amqp.Message) {
	defer close(arrivals)
	for {
		batch, err := h.source.Take(ctx)
		if err != nil {
			return
		}
		h.away.heard.Store(true)
		select {
		case arrivals <- batch:
		case <-ctx.Done():
			return
		}
	}
}

// advance does whatever can be done without waiting.
func (h *haul) advance() {
	if h.phase == leaving {
		h.undelay()
	}
	for h.phase < yielding && h.delayed == nil && h.window.Len() > 0 {
		flight := h.window.Next(h.limits())
		if flight == nil {
			break
		}
		h.dispatch(flight)
	}
	h.startSettling()
	if h.phase == working {
		// Credit starts at one, and grows with use, so that a look at a stuck session is cheap.
		room := max(min(8*h.received, haulParcels, haulBytes/max(h.largest, 1)), 1)
		if more := h.finished + room - h.granted; more > room/8 {
			h.source.Grant(more)
			h.granted += more
		}
	}
}

func (h *haul) limits() stream.Limits {
	limits := h.way.link.Limits()
	limits.Flights = maxFlights
	if limits.Sends > 1 {
		limits.Eager = eagerFlights
	}
	if l := h.limit.Load(); l.perSecond > 0 {
		limits.Sends = min(limits.Sends, l.limiter.Burst())
	}
	return limits
}

// dispatch transmits a flight as soon as the rate limit allows.
func (h *haul) dispatch(flight *stream.Flight[origin]) {
	l := h.limit.Load()
	if wait := l.reserve(len(flight.Messages)); wait > 0 {
		h.delayed, h.release, h.rerated = flight, time.After(wait), l.replaced
	} else {
		h.transmit(flight)
	}
}

func (h *haul) undelay() (flight *stream.Flight[origin]) {
	flight, h.delayed, h.release, h.rerated = h.delayed, nil, nil, nil
	return flight
}

func (h *haul) transmit(flight *stream.Flight[origin]) {
	if h.out++; h.out == 1 {
		h.lastNews = time.Now()
	}
	h.way.link.Send(&flight.Envelope, provenance(flight.Items...), func(err error) { h.answers <- answer{flight, err} })
}

func (h *haul) onAnswer(a answer) {
	h.out--
	h.lastNews = time.Now()
	h.home.heard.Store(true)
	switch outcome := h.window.Answer(a.flight, a.err); {
	case outcome == stream.Accepted:
		h.way.destination.delivered(len(a.flight.Messages))
		for _, s := range a.flight.Items {
			h.resolve(s, nil)
		}
	case outcome == stream.Refused && isFinal(a.err):
		h.window.Remove(a.flight.Items[0])
		h.resolve(a.flight.Items[0], a.err)
	case outcome == stream.Refused || outcome == stream.Failed:
		h.getStuck(a.err)
	}
}

// getStuck leaves the session until its destination can take messages again.
func (h *haul) getStuck(cause error) {
	if h.phase != leaving && h.home.Err() == nil && !errors.Is(cause, context.Canceled) {
		if h.way.destination.refused(cause) {
			h.logger.Warn("a destination cannot take messages; they wait", "destination", h.way.path, "error", cause)
		}
		h.rest = &rest{waitsFor: h.way.destination}
	}
	h.phase = leaving
}

// review makes the decisions that depend on time.
func (h *haul) review(ctx context.Context) {
	quiet, crowded := time.Since(h.lastNews), h.queuing.Load() > 0
	idle := h.received == h.finished
	switch {
	case h.out > 0 && quiet > h.home.stallLimit(h.largest):
		h.home.giveUp(quiet)
	case h.phase != working:
	case idle && quiet > linger:
		// A first parcel that is slow to come may be large, and would be as slow for the next haul.
		if h.lastNews = time.Now(); h.received > 0 || h.source.IsEmpty(ctx) {
			h.phase = leaving
		}
	case crowded && !idle && h.finished > 0 && time.Since(h.began) > turn:
		h.phase, h.rest = yielding, &rest{until: time.Now().Add(sitOut)}
	case h.taken.Load() > mostTaken && h.received > mostTaken/maxHauls:
		h.phase = finishing
	case h.scanning:
		h.sendCancelsAhead(ctx)
	}
}

func (h *haul) isOver() bool {
	if h.out > 0 || h.settling != nil || h.delayed != nil {
		return false
	}
	spent := h.received > 0 && h.received == h.finished && h.queuing.Load() > 0
	return h.phase >= yielding || h.phase == finishing && h.window.Len() == 0 || spent
}

func (h *haul) finish() {
	h.taken.Add(-int64(h.received))
	if h.rest != nil {
		h.rest.largest = h.largest
	}
	if h.way == nil || h.way.link == nil {
		return
	}
	defer h.way.link.Close()
	if h.rest != nil && h.way.link.KeepsStamps() {
		h.rest.scannedTo = h.scannedTo
	}
	// Once the primary forgets the stream, it would take any of its sends again.
	// So every parcel must be gone from the transfer queue, and none still be on
	// its way. Where that is in doubt, the stream is left to expire.
	if h.closes && !h.doubtful && h.finished == h.received {
		_ = h.way.exchange(&stream.Envelope{Stamps: stream.Stamps{Stream: h.window.Stream, Close: true}}, nil)
	}
}
