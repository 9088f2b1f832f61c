package failover_test

import (
	"container/heap"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

// This file and its neighbours model two regions, the links to them and a
// syphon, in simulated time. The sender is the real machine; the syphon and the
// brokers use the real window and stamp set.

var (
	epoch      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errDropped = fault.Detached.Errorf("connection dropped")
	errRefused = errors.New("connection refused")
)

type event struct {
	at  time.Time
	seq int
	run func()
}

type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || a[i].at.Equal(a[j].at) && a[i].seq < a[j].seq
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

type world struct {
	*rand.Rand
	now    time.Time
	agenda agenda
	seq    int
}

func (w *world) at(t time.Time, run func()) {
	w.seq++
	heap.Push(&w.agenda, event{later(t, w.now), w.seq, run})
}

func (w *world) after(d time.Duration, run func()) { w.at(w.now.Add(d), run) }

func (w *world) run(d time.Duration) {
	end := w.now.Add(d)
	for len(w.agenda) > 0 && !w.agenda[0].at.After(end) {
		e := heap.Pop(&w.agenda).(event)
		w.now = e.at
		e.run()
	}
	w.now = end
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d) + 1)) }

func (w *world) chance(p float64) bool { return p > 0 && w.Float64() < p }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// road is the way from one process to one broker.
type road struct {
	*world
	broker *broker
	oneWay time.Duration
	// Until these times the road refuses connections, holds back what is sent,
	// and holds back the answers.
	downUntil, frozenUntil, muteUntil time.Time
	wire                              *wire
}

// wire is a link on a road. It keeps order, and what is on it when it is cut
// may still arrive, much later.
type wire struct {
	cut               bool
	arrived, answered time.Time
	transit           []func()
	onCut             func()
}

func (r *road) delay() time.Duration { return r.oneWay + r.upTo(r.oneWay/8) }

func (r *road) open(onCut func(), done func(error)) {
	finish := later(r.now, later(r.frozenUntil, r.muteUntil)).Add(6 * r.delay())
	switch timeout := r.now.Add(5 * time.Second); {
	case r.now.Before(r.downUntil):
		r.after(2*r.delay(), func() { done(errRefused) })
	case finish.After(timeout):
		r.at(timeout, func() { done(errDropped) })
	default:
		r.at(finish, func() {
			err := r.broker.attachVerdict
			if r.now.Before(r.downUntil) {
				err = errRefused
			}
			if err == nil {
				r.wire = &wire{onCut: onCut}
			}
			done(err)
		})
	}
}

func (r *road) send(e *stream.Envelope, done func(error)) {
	w := r.wire
	if w == nil {
		return // its owner is about to hear that it was cut
	}
	w.transit = append(w.transit, func() {
		err := r.broker.take(e)
		w.answered = later(w.answered, later(r.now, r.muteUntil).Add(r.delay()))
		r.at(w.answered, func() {
			if !w.cut {
				done(err)
			}
		})
	})
	w.arrived = later(w.arrived, later(r.now, r.frozenUntil).Add(r.delay()))
	r.at(w.arrived, func() {
		if !w.cut {
			w.deliver()
		}
	})
}

func (w *wire) deliver() {
	next := w.transit[0]
	w.transit = w.transit[1:]
	next()
}

// hangUp cuts the wire from the sender's end.
func (r *road) hangUp() {
	w := r.wire
	if w == nil {
		return
	}
	w.cut, r.wire = true, nil
	at := later(r.now, r.frozenUntil)
	for range r.IntN(len(w.transit) + 1) {
		at = at.Add(r.upTo(time.Duration(1) << r.IntN(33)))
		r.at(at, w.deliver)
	}
}

// reset cuts the wire, and tells the sender.
func (r *road) reset() {
	if w := r.wire; w != nil {
		r.hangUp()
		w.onCut()
	}
}

func (r *road) crash(d time.Duration) {
	r.downUntil = later(r.downUntil, r.now.Add(d))
	r.reset()
}

func (r *road) freeze(d time.Duration) { r.frozenUntil = later(r.frozenUntil, r.now.Add(d)) }

func (r *road) mute(d time.Duration) { r.muteUntil = later(r.muteUntil, r.now.Add(d)) }
