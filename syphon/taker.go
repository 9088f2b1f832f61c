package syphon

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/intake"
)

const (
	// maxHauls bounds the sessions that are locked and being moved.
	maxHauls = 64
	// A sweep is followed by a pause of twenty times its length, within these bounds.
	shortestPoll, longestPoll = 10 * time.Millisecond, 250 * time.Millisecond
	// sitOut is how long a session is passed over after it gave way to others,
	// or was found in another syphon's hands.
	sitOut = 250 * time.Millisecond
)

// shift is a spell of work on one pair of connections.
type shift struct {
	*Syphon
	home, away *connection
	tasks      sync.WaitGroup

	slots   chan struct{} // one for each haul
	queuing atomic.Int32  // sessions that wait for a slot
	taken   atomic.Int64  // parcels received by the hauls now running
}

// rest is why a session that has messages is being left alone.
type rest struct {
	until time.Time
	// waitsFor is a destination that cannot take messages, or nil.
	waitsFor *destination
	// scannedTo spares the next haul a second search for cancellations.
	scannedTo int64
	// largest keeps it from asking for more parcels than it can hold.
	largest int
}

// taker locks the sessions of one transfer queue, and starts a haul for each.
//
// As a rule it waits for the broker to offer the next session, which costs
// nothing and takes no time. But the broker would offer a stuck session again
// and again. So while any session rests, the taker lists them all and asks for
// the others by name. A resting session thus holds no lock, link or slot, and
// there can be any number of them.
type taker struct {
	*shift
	queue string

	mu      sync.Mutex
	hauling map[string]int // a count, as a new haul may begin before the last has signed off
	rests   map[string]rest
}

func newTaker(sh *shift, queue string) *taker {
	return &taker{shift: sh, queue: queue, hauling: map[string]int{}, rests: map[string]rest{}}
}

func (t *taker) run(ctx context.Context) {
	retry, complained := newBackoff(5*time.Second), false
	for ctx.Err() == nil {
		var err error
		if t.anyResting() {
			err = t.sweep(ctx)
		} else {
			err = t.take(ctx, nil)
		}
		if err == nil {
			retry.Reset()
			complained = false
			continue
		}
		if sleep(ctx, retry.NextBackOff()) && !complained {
			t.logger.Warn("cannot read a transfer queue; still trying", "queue", t.queue, "error", err)
			complained = true
		}
	}
}

func (t *taker) anyResting() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.rests) > 0
}

func (t *taker) sweep(ctx context.Context) error {
	began := time.Now()
	ids, err := intake.Sessions(ctx, t.away.Conn, t.queue)
	if err != nil {
		return err
	}
	pause := min(max(20*time.Since(began), shortestPoll), longestPoll)
	for _, id := range t.due(ids) {
		if err := t.take(ctx, &id); err != nil {
			return err
		}
	}
	sleep(ctx, pause)
	return nil
}

// due picks the sessions to try now, newcomers first, and forgets those that have gone.
func (t *taker) due(listed []string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var newcomers, rested []string
	remaining := make(map[string]bool, len(t.rests))
	now := time.Now()
	for _, id := range listed {
		switch r, resting := t.rests[id]; {
		case t.hauling[id] > 0:
		case !resting:
			newcomers = append(newcomers, id)
		default:
			remaining[id] = true
			// A few at a time, so that a newcomer never waits behind thousands.
			if len(rested) < maxHauls && now.After(r.until) && (r.waitsFor == nil || r.waitsFor.mayTry(now)) {
				rested = append(rested, id)
			}
		}
	}
	maps.DeleteFunc(t.rests, func(id string, _ rest) bool { return !remaining[id] })
	return append(newcomers, rested...)
}

// take locks the named session, or the next that has messages, and starts its haul.
func (t *taker) take(ctx context.Context, id *string) error {
	source, err := intake.Accept(ctx, t.away.Conn, t.queue, id)
	if intake.NoSession(err) {
		if id != nil {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.rests[*id] = rest{until: time.Now().Add(sitOut)}
		}
		return nil
	}
	if err != nil {
		return err
	}
	session := source.Session()
	t.mu.Lock()
	last, resting := t.rests[session]
	unasked := resting && id == nil // it began to rest while we were waiting for the next
	if !unasked {
		delete(t.rests, session)
		t.hauling[session]++
	}
	t.mu.Unlock()
	if unasked || !t.awaitSlot(ctx) {
		source.Close()
		return nil
	}
	t.tasks.Go(func() {
		defer func() { <-t.slots }()
		defer source.Close()
		h := newHaul(t.shift, source, last)
		next := h.run(ctx)
		// It may have had only markers, or dead letters, and so delivered nothing.
		if last.waitsFor != nil && next == nil && h.finished > 0 {
			last.waitsFor.stopWaiting()
		}
		t.signOff(session, next)
	})
	return nil
}

func (t *taker) awaitSlot(ctx context.Context) bool {
	select {
	case t.slots <- struct{}{}:
		return true
	default:
	}
	t.queuing.Add(1)
	defer t.queuing.Add(-1)
	select {
	case t.slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t *taker) signOff(session string, r *rest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hauling[session]--; t.hauling[session] == 0 {
		delete(t.hauling, session)
	}
	if r != nil {
		t.rests[session] = *r
	}
}
