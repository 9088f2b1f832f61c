package stream

import (
	"errors"
	"slices"

	"github.com/twinbus/twinbus/internal/fault"
)

// Item is a send on its way through a [Window]. Value is the owner's.
type Item[T any] struct {
	Number   uint64
	Messages [][]byte
	// Group keeps sends apart: only those of one group share an envelope.
	Group string
	Value T

	cost     int // the room that it takes in an envelope, with its stamp and framing
	attempts int
	session  bool
	alone    bool // an envelope that it shared drew a verdict
	flying   bool
	doubtful bool
	gone     bool
}

// Attempts counts the envelopes that the send has travelled in.
func (it *Item[T]) Attempts() int { return it.attempts }

// InDoubt reports whether an attempt is, or was left, unanswered. Such an
// attempt may yet arrive, whatever answer a later one gets.
func (it *Item[T]) InDoubt() bool { return it.doubtful || it.flying }

// Flight is an envelope that awaits its answer.
type Flight[T any] struct {
	Envelope
	Items []*Item[T]

	answered bool
	session  bool
}

func (f *Flight[T]) last() *Item[T] { return f.Items[len(f.Items)-1] }

// Limits say how much a link may carry.
type Limits struct {
	// Bytes and Sends bound a shared envelope. A larger send travels alone.
	Bytes, Sends int
	// Flights bounds the unanswered envelopes.
	Flights int
	// Eager, if set, is the number of unanswered envelopes at which the next
	// one waits until it is full. That is what makes sends share under load.
	Eager int
}

// Outcome is what an answer meant.
type Outcome uint8

// The outcomes. After any but Accepted and Stale, the window sends nothing
// until every flight is answered, and then starts again from its oldest send.
const (
	// Accepted: the flight's sends have arrived, and have left the window.
	Accepted Outcome = iota
	// Refused: the flight's one send drew a verdict. It stays in the window, to
	// be tried again, unless the owner calls [Window.Remove].
	Refused
	// Resend: the flight was out of turn, or was shared and drew a verdict.
	// The window deals with both.
	Resend
	// Failed: the link or the broker is in trouble; pause, or change the link.
	Failed
	// Stale: the flight had been written off already.
	Stale
)

// Window is one hop's unanswered sends of one stream. It packs them into
// envelopes, names each envelope's predecessor, and resends in order.
//
// The hop need not have chosen the numbers: they may skip, repeat or fall. Its
// owner bounds what it pushes. A Window is not safe for concurrent use.
type Window[T any] struct {
	Stream ID

	flights []*Flight[T] // oldest first
	waiting []*Item[T]   // may hold removed sends, though never at the front
	backlog int          // the cost of waiting
	count   int
	halted  bool
}

// Len is the number of sends in the window.
func (w *Window[T]) Len() int { return w.count }

// Flights is the number of envelopes that are out.
func (w *Window[T]) Flights() int { return len(w.flights) }

// Push adds a send behind the others. It must be in no other window.
func (w *Window[T]) Push(it *Item[T]) {
	it.cost, it.gone = sizeOf(it.Messages)+8*len(it.Messages)+16, false
	it.session = HasSession(it.Messages)
	w.waiting = append(w.waiting, it)
	w.backlog += it.cost
	w.count++
}

// Front is the next send to leave, or nil.
func (w *Window[T]) Front() *Item[T] {
	if len(w.waiting) == 0 {
		return nil
	}
	return w.waiting[0]
}

// Remove gives up on a send for good. An attempt that is out may still arrive.
func (w *Window[T]) Remove(it *Item[T]) {
	if !it.gone {
		it.gone = true
		w.count--
		w.trim()
	}
}

func (w *Window[T]) trim() {
	for len(w.waiting) > 0 && w.waiting[0].gone {
		w.pop()
	}
}

func (w *Window[T]) pop() {
	w.backlog -= w.waiting[0].cost
	w.waiting[0] = nil
	w.waiting = w.waiting[1:]
}

// Next returns the next envelope to transmit, or nil if there is none for now.
// Envelopes must go on to one link in the order in which Next returns them.
func (w *Window[T]) Next(limits Limits) *Flight[T] {
	if !w.maySend(limits) {
		return nil
	}
	after, ok := w.after()
	if !ok {
		return nil
	}
	f := &Flight[T]{Items: w.pack(limits)}
	f.Stamps = Stamps{Stream: w.Stream, After: after, Sends: make([]Send, len(f.Items))}
	f.Messages = make([][]byte, 0, len(f.Items))
	for i, it := range f.Items {
		it.flying = true
		it.attempts++
		f.session = f.session || it.session
		f.Stamps.Sends[i] = Send{it.Number, len(it.Messages)}
		f.Messages = append(f.Messages, it.Messages...)
	}
	w.flights = append(w.flights, f)
	return f
}

func (w *Window[T]) maySend(limits Limits) bool {
	out := len(w.flights)
	switch {
	case len(w.waiting) == 0 || w.halted || out >= limits.Flights:
		return false
	case out == 0:
		return true
	case w.waiting[0].alone || w.flights[out-1].last().alone:
		return false
	}
	return limits.Eager == 0 || out < limits.Eager || w.backlog >= limits.Bytes || len(w.waiting) >= limits.Sends
}

// after picks the number that the destination must have seen before it takes
// the next envelope: the highest that is out. Having seen it must prove that
// the destination has seen the rest. A send without a session may have gone
// round the others by the bypass, so it proves nothing about sends with one,
// and then the next envelope has to wait for their answers.
func (w *Window[T]) after() (number uint64, ok bool) {
	var sessionsOut, proves bool
	for _, f := range w.flights {
		if f.answered {
			continue
		}
		sessionsOut = sessionsOut || f.session
		if last := f.last(); last.Number > number {
			number, proves = last.Number, last.session
		}
	}
	return number, proves || !sessionsOut
}

func (w *Window[T]) pack(limits Limits) []*Item[T] {
	items := make([]*Item[T], 0, min(len(w.waiting), max(limits.Sends, 1), 256))
	var cost, messages int
	for it := w.Front(); it != nil; it = w.Front() {
		cost += it.cost
		messages += len(it.Messages)
		if n := len(items); n > 0 {
			previous := items[n-1]
			full := cost > limits.Bytes || n >= min(limits.Sends, MaxMessages) || messages > MaxMessages
			if full || previous.alone || it.alone || it.Group != previous.Group || it.Number <= previous.Number {
				break
			}
		}
		items = append(items, it)
		w.pop()
		w.trim()
	}
	return items
}

// Answer records the answer to a flight: nil if it was accepted.
func (w *Window[T]) Answer(f *Flight[T], err error) Outcome {
	if f.answered {
		return Stale
	}
	f.answered = true
	outcome := classify(err, len(f.Items))
	for _, it := range f.Items {
		it.flying = false
		switch outcome {
		case Accepted:
			w.Remove(it)
		case Resend:
			it.alone = it.alone || IsVerdict(err)
		case Failed:
			it.doubtful = it.doubtful || !errors.Is(err, ErrNotSent)
		case Refused, Stale:
		}
	}
	w.halted = w.halted || outcome != Accepted
	switch {
	case !w.halted:
		w.flights = slices.DeleteFunc(w.flights, func(f *Flight[T]) bool { return f.answered })
	case !slices.ContainsFunc(w.flights, func(f *Flight[T]) bool { return !f.answered }):
		w.Rewind()
	}
	return outcome
}

func classify(err error, sends int) Outcome {
	switch {
	case err == nil:
		return Accepted
	case IsVerdict(err) && sends == 1:
		return Refused
	case IsVerdict(err) || errors.Is(err, fault.OutOfTurn):
		return Resend
	}
	return Failed
}

// Rewind writes off every flight, as when the link is lost. Their sends go
// back in front of the others.
func (w *Window[T]) Rewind() {
	var returned []*Item[T]
	for _, f := range w.flights {
		for _, it := range f.Items {
			it.doubtful, it.flying = it.InDoubt(), false
			if !it.gone {
				returned = append(returned, it)
				w.backlog += it.cost
			}
		}
		f.answered = true
	}
	if len(returned) > 0 {
		w.waiting = append(returned, w.waiting...)
	}
	w.flights, w.halted = nil, false
}

// TakeAll rewinds the window and empties it, so that its sends can take
// another road.
func (w *Window[T]) TakeAll() []*Item[T] {
	w.Rewind()
	items := slices.DeleteFunc(w.waiting, func(it *Item[T]) bool { return it.gone })
	*w = Window[T]{Stream: w.Stream}
	return items
}
