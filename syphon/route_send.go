package syphon

import (
	"context"
	"errors"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/internal/verbatim"
)

// track keeps one partition's order. An envelope can name its predecessor only
// in its own stream, so one block must be answered before the next is sent.
type track struct {
	window stream.Window[*verbatim.Locked]
	block  block
	later  []blockCargo
}

type blockCargo struct {
	block block
	*cargo
}

// load puts a message on its track, or says why it can never be delivered.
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
	block, number := stampOf(sequence, delivered.EnqueuedAt(), &delivered)
	t := m.tracks[block.partition()]
	if t == nil {
		t = new(track)
		m.tracks[block.partition()] = t
	}
	t.later = append(t.later, blockCargo{block, &cargo{Number: number, Messages: [][]byte{encoded}, Value: locked}})
	locked.Encoded = nil
	m.held++
	return nil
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
			t.block, t.window.Stream = next, next.stream(m.config.Secret, m.source.Origin)
			if m.link.KeepsStamps() {
				m.used.add(usedBlock{m.source.Origin, next})
			}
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
