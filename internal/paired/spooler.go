package paired

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/spool"
)

// maxFed bounds the sends that are remembered because an earlier one has no answer, as in a bypass.
const maxFed = 1 << 18

// spooler stands between a destination's senders and its machine. Every send
// goes to disk first, and reaches the machine only from there, so there is one
// order and one stamp whatever happens in between. Its caller still gets a
// region's answer, if one comes in time.
//
// The destination's lock guards it.
type spooler struct {
	*Destination
	lane *spool.Lane
	poke chan struct{}

	callers map[uint64]*caller // by number, until they have been told
	queue   []*caller          // oldest first; may hold some that have been claimed
	fed     []*fedSend         // oldest first; may hold some that are answered
	cursor  uint64             // the last number fed
	feeding int64              // the weight of those that are unanswered
}

// caller is a send whose caller waits.
type caller struct {
	*Send
	number  uint64
	since   time.Time
	onDisk  bool
	claimed bool // someone is about to tell it
}

// fedSend is a send that the machine has.
type fedSend struct {
	Send
	record   spool.Record
	answered bool
}

func newSpooler(d *Destination, lane *spool.Lane) *spooler {
	_, parked := lane.State()
	d.machine.Resume(time.Now(), parked.Number)
	if parked.Number != 0 {
		d.transferQueues = parked.Queues
	}
	if d.pair.config.Atlas != nil {
		d.standby = parked.Standby
	}
	return &spooler{Destination: d, lane: lane, poke: make(chan struct{}, 1), callers: map[uint64]*caller{}}
}

func (s *spooler) signal() {
	select {
	case s.poke <- struct{}{}:
	default:
	}
}

// accept needs the lock.
func (s *spooler) accept(send *Send, messages [][]byte) (err error) {
	c := &caller{Send: send, since: time.Now()}
	c.number, err = s.lane.Append(messages, send.overdraw, func(err error) {
		s.mu.Lock()
		c.onDisk = err == nil
		failed := err != nil && c.claim()
		s.mu.Unlock()
		if failed { // a failed sync may have stored it all the same
			s.tell(c, fmt.Errorf("%w: %w", failover.ErrOutcomeUnknown, err), false)
		}
		s.signal()
	})
	if err == nil {
		s.callers[c.number], s.queue = c, append(s.queue, c)
	}
	return err
}

func (c *caller) claim() (first bool) {
	if c == nil || c.claimed {
		return false
	}
	c.claimed = true
	return true
}

func (s *spooler) tell(c *caller, err error, parked bool) {
	c.state.Err, c.state.Parked = err, parked
	c.complete()
	s.room.Release(c.weight)
	s.mu.Lock()
	delete(s.callers, c.number)
	closed := s.closed
	s.mu.Unlock()
	if closed {
		s.signal()
	}
}

// hurry needs the lock. It has the send acknowledged as soon as it is on disk:
// there is no taking it back.
func (s *spooler) hurry(send *Send) {
	if i := slices.IndexFunc(s.queue, func(c *caller) bool { return c.Send == send }); i >= 0 {
		for _, c := range s.queue[:i+1] {
			c.since = time.Time{}
		}
		s.signal()
	}
}

func (s *spooler) run() {
	for stopped := s.life.Done(); ; {
		wait, over := s.acknowledge()
		if over {
			break
		} else if s.feed() {
			continue
		}
		select {
		case <-s.poke:
		case <-wait:
		case <-stopped:
			stopped = nil
			s.close()
		}
	}
	s.update(func() {
		for _, send := range s.machine.Pending() {
			s.machine.Cancel(send, ErrClosed)
		}
		s.machine.Close()
	})
}

// feed gives the machine as much of the lane as the window has room for.
func (s *spooler) feed() (fed bool) {
	window := s.pair.config.Window
	s.mu.Lock()
	room, crowded := int64(window)-s.feeding, len(s.fed) >= maxFed
	s.mu.Unlock()
	if room <= 0 || crowded || s.life.Err() != nil {
		return false
	}
	var batch []*fedSend
	_ = s.lane.Read(s.cursor, func(r spool.Record) bool { // fails only once the file is closed
		f := &fedSend{record: r, Send: Send{done: make(chan struct{})}}
		f.state.Owner, f.state.Insists, f.OnDone = &f.Send, func(err error) bool { return s.insists(f, err) }, func(err error) { s.settle(f, err) }
		batch, s.cursor = append(batch, f), r.Number
		room -= Weight(r.Messages, window)
		return room > 0
	})
	if len(batch) == 0 {
		return false
	}
	s.update(func() {
		for _, f := range batch {
			s.fed, s.feeding = append(s.fed, f), s.feeding+Weight(f.record.Messages, window)
			if f.record.Refusal == nil {
				s.machine.SubmitNumbered(time.Now(), &f.state, f.record.Number, f.record.Messages)
			}
		}
	})
	for _, f := range batch {
		if f.record.Refusal != nil {
			s.settle(f, f.record.Refusal)
		}
	}
	return true
}

// insists needs the lock. A refusal that may pass holds up the lane, to keep its
// order. So does a bad key, unless there is still a caller to tell.
func (s *spooler) insists(f *fedSend, refusal error) bool {
	switch fault.Of(refusal) {
	case fault.QuotaExceeded, fault.Disabled, fault.StaleCatalog:
	case fault.Unauthorized:
		if c := s.callers[f.record.Number]; c != nil && !c.claimed {
			return false
		}
	default:
		if !errors.Is(refusal, failover.ErrBacklogUnreachable) {
			return false
		}
	}
	s.hindrance = refusal
	return true
}

// settle takes a region's last word on a send.
func (s *spooler) settle(f *fedSend, verdict error) {
	if errors.Is(verdict, ErrClosed) || errors.Is(verdict, context.Canceled) {
		return // it waits for the next start
	}
	s.mu.Lock()
	record, c := f.record, s.callers[f.record.Number]
	f.answered, f.record.Messages, s.hindrance = true, nil, nil
	s.feeding -= Weight(record.Messages, s.pair.config.Window)
	parked := spool.Parked{Number: s.machine.Status().ParkedThrough, Standby: s.standby, Queues: s.transferQueues, At: time.Now()}
	waits := c.claim()
	s.mu.Unlock()
	defer s.signal()

	if record.Refusal = verdict; waits {
		record.Refusal = nil
	}
	s.lane.Remove(record, parked, func(err error) {
		switch {
		case verdict == nil:
		case !waits:
			s.pair.config.OnEvent(s.path, failover.Event{Kind: failover.SpoolRefused, Cause: verdict})
		case err != nil:
			s.tell(c, fmt.Errorf("%w: %w; %w", failover.ErrOutcomeUnknown, verdict, err), false)
		default: // only now is it certain never to be sent again
			s.tell(c, verdict, false)
		}
	})
	if waits && verdict == nil {
		s.tell(c, nil, f.state.Parked)
	}
}

// acknowledge tells the callers who have waited long enough that their sends are
// spooled. Behind a send that has been stuck that long, they do not wait at all.
func (s *spooler) acknowledge() (next <-chan time.Time, over bool) {
	var due []*caller
	s.mu.Lock()
	for len(s.fed) > 0 && s.fed[0].answered {
		s.fed[0], s.fed = nil, s.fed[1:]
	}
	for ; len(s.queue) > 0 && (s.queue[0].claimed || s.queue[0].onDisk); s.queue[0], s.queue = nil, s.queue[1:] {
		c, since := s.queue[0], s.queue[0].since
		if len(s.fed) > 0 && s.fed[0].record.At.Before(since) {
			since = s.fed[0].record.At
		}
		if wait := time.Until(since.Add(s.pair.config.SpoolAfter)); !c.claimed && wait > 0 && s.life.Err() == nil {
			next = time.After(wait)
			break
		}
		if c.claim() {
			due = append(due, c)
		}
	}
	over = s.closed && len(s.callers) == 0
	s.mu.Unlock()
	for _, c := range due {
		s.tell(c, nil, true)
	}
	return next, over
}

// Spooled is the number of the destination's sends that are in the spool, and
// the refusal that holds them up, if one does.
func (d *Destination) Spooled() (sends int, hindrance error) {
	if d.spooler == nil {
		return 0, nil
	}
	sends, _ = d.spooler.lane.State()
	d.mu.Lock()
	defer d.mu.Unlock()
	return sends, d.hindrance
}
