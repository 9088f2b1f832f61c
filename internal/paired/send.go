package paired

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/twinbus/twinbus/internal/failover"
)

// Send is a message or an atomic batch on its way. Its caller allocates it.
type Send struct {
	// OnDone, if set, is called with the answer before Done is closed. It must not block.
	OnDone func(error)

	state    failover.Send
	sender   *Sender
	weight   int64
	overdraw bool // the spool's limit does not apply
	done     chan struct{}
}

// Done is closed once the send has its answer.
func (s *Send) Done() <-chan struct{} { return s.done }

// Err is the answer of a send that is done: nil if it is on disk in either region.
func (s *Send) Err() error { return s.state.Err }

// Await waits for the answer, or for ctx to end.
func (s *Send) Await(ctx context.Context) (answered bool) {
	select {
	case <-s.done:
		return true
	default:
	}
	select {
	case <-s.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// awaitOrCancel waits for the answer, and gives the send up if ctx ends first.
func (s *Send) awaitOrCancel(ctx context.Context) {
	if !s.Await(ctx) {
		d := s.sender.Destination
		d.update(func() {
			if d.spooler != nil {
				d.spooler.hurry(s)
			} else {
				d.machine.Cancel(&s.state, ctx.Err())
			}
		})
		<-s.done
	}
}

func (s *Send) complete() {
	if s.OnDone != nil {
		s.OnDone(s.state.Err)
	}
	close(s.done)
}

// Outcome is how a send ended.
type Outcome uint8

// The outcomes.
const (
	SentDirect Outcome = iota
	SentParked
	Failed
	Unknown
)

func (o Outcome) String() string { return [...]string{"direct", "parked", "failed", "unknown"}[o] }

// Outcome is for a send that has its answer.
func (s *Send) Outcome() Outcome {
	switch err := s.state.Err; {
	case err == nil && s.state.Parked:
		return SentParked
	case err == nil:
		return SentDirect
	case errors.Is(err, failover.ErrOutcomeUnknown):
		return Unknown
	}
	return Failed
}

// Counts are one destination's counters.
type Counts struct {
	Sends  [Unknown + 1]atomic.Uint64
	Events [failover.StandbyFailing + 1]atomic.Uint64
}
