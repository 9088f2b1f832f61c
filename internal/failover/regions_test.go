package failover_test

import (
	"errors"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

// broker is the destination, or the transfer queue.
type broker struct {
	*world
	transfer bool
	// stampless is a broker like hosted Service Bus. The next two are defects.
	stampless, ignoresAfter, forgetsStamps bool

	attachVerdict error
	refusals      float64 // the chance that a new send is refused as over quota
	hiccups       float64 // the chance of an error that is no verdict, before or after the commit
	poisoned      func(encoded []byte) bool

	sets   map[stream.ID]*stream.Set
	stored func(*stream.Envelope)
}

func (b *broker) limits() stream.Limits {
	if b.stampless && !b.transfer {
		return stream.Limits{Bytes: 1 << 10, Sends: 1, Flights: 64}
	}
	return stream.Limits{Bytes: 1 << 10, Sends: 5, Flights: 64}
}

func (b *broker) take(e *stream.Envelope) error {
	if b.chance(b.hiccups) {
		return fault.Busy.Errorf("no leader")
	}
	set := b.sets[e.Stamps.Stream]
	if set == nil || b.stampless {
		set = new(stream.Set)
		b.sets[e.Stamps.Stream] = set
	}
	unenforced := b.stampless || b.ignoresAfter && len(e.Stamps.Sends) > 0
	if !unenforced && !set.InTurn(&e.Stamps) {
		return fault.OutOfTurn.Errorf("%d has not been seen", e.Stamps.After)
	}
	fresh := &stream.Envelope{Stamps: e.Stamps}
	fresh.Stamps.Sends = nil
	for send, messages := range sendsOf(e) {
		if b.forgetsStamps || !set.Has(send.Number) {
			fresh.Stamps.Sends = append(fresh.Stamps.Sends, send)
			fresh.Messages = append(fresh.Messages, messages...)
		}
	}
	if b.poisoned != nil && slices.ContainsFunc(fresh.Messages, b.poisoned) {
		return fault.TooLarge.Errorf("too large")
	}
	if len(fresh.Messages) > 0 && b.chance(b.refusals) {
		return fault.QuotaExceeded.Errorf("full")
	}
	for _, send := range e.Stamps.Sends {
		set.Add(send.Number)
	}
	if !b.transfer {
		b.stored(fresh)
	} else if len(fresh.Stamps.Sends) > 0 || e.Stamps.Close {
		b.stored(e)
	}
	if e.Stamps.Close {
		delete(b.sets, e.Stamps.Stream)
	}
	if b.chance(b.hiccups) {
		return fault.Timeout.Errorf("committed, but too late to say so")
	}
	return nil
}

func sendsOf(e *stream.Envelope) func(func(stream.Send, [][]byte) bool) {
	return func(yield func(stream.Send, [][]byte) bool) {
		rest := e.Messages
		for _, send := range e.Stamps.Sends {
			if !yield(send, rest[:send.Messages]) {
				return
			}
			rest = rest[send.Messages:]
		}
	}
}

// parked is a message in the transfer queue.
type parked struct {
	*stream.Envelope
	unanswered int
	completed  bool
}

// syphon brings one stream's session home. A crash loses its window, and the
// completions that it had not yet made.
type syphon struct {
	road       road
	id         stream.ID
	queue      []*parked
	deadLetter func(messages [][]byte)

	life     int
	window   *stream.Window[*parked]
	taken    int
	opening  bool
	pausedTo time.Time
	pace     time.Duration // between envelopes
}

func (s *syphon) crash(d time.Duration) {
	s.road.hangUp()
	s.life++
	s.queue = slices.DeleteFunc(s.queue, func(p *parked) bool { return p.completed })
	s.window, s.taken = nil, 0
	s.pause(d)
}

func (s *syphon) pause(d time.Duration) {
	s.pausedTo = later(s.pausedTo, s.road.now.Add(d))
	s.road.after(d, s.pump)
}

func (s *syphon) pump() {
	if s.opening || s.road.now.Before(s.pausedTo) {
		return
	}
	if s.road.wire == nil {
		s.opening = true
		s.road.open(func() { s.crash(50 * time.Millisecond) }, func(err error) {
			if s.opening = false; err != nil {
				s.pause(200 * time.Millisecond)
			}
			s.pump()
		})
		return
	}
	if s.window == nil {
		s.window = &stream.Window[*parked]{Stream: s.id}
	}
	for ; s.taken < len(s.queue); s.taken++ {
		p := s.queue[s.taken]
		p.unanswered = len(p.Stamps.Sends)
		for send, messages := range sendsOf(p.Envelope) {
			s.window.Push(&stream.Item[*parked]{Number: send.Number, Messages: messages, Value: p})
		}
	}
	for f := s.window.Next(s.road.broker.limits()); f != nil; f = s.window.Next(s.road.broker.limits()) {
		s.road.send(&f.Envelope, func(err error) { s.answered(f, err) })
		if s.pace > 0 {
			s.pause(s.pace)
			return
		}
	}
}

func (s *syphon) answered(f *stream.Flight[*parked], err error) {
	switch outcome := s.window.Answer(f, err); {
	case outcome == stream.Refused && errors.Is(err, fault.TooLarge):
		s.window.Remove(f.Items[0])
		s.deadLetter(f.Messages)
		fallthrough
	case outcome == stream.Accepted:
		for _, it := range f.Items {
			if it.Value.unanswered--; it.Value.unanswered == 0 {
				life := s.life
				s.road.after(s.road.upTo(50*time.Millisecond), func() { it.Value.completed = it.Value.completed || s.life == life })
			}
		}
	case outcome == stream.Refused || outcome == stream.Failed:
		s.pause(s.road.upTo(100 * time.Millisecond))
	}
	s.pump()
}
