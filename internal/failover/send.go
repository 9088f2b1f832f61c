package failover

import (
	"errors"
	"fmt"
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

var (
	// ErrOutcomeUnknown wraps the failure of a send that may still be enqueued,
	// because an attempt at it went unanswered.
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
	// ErrUnavailable accompanies a timeout or a cancellation that came while no
	// region could take the send.
	ErrUnavailable = errors.New("no region is available")
	// ErrBacklogUnreachable refuses a send with a session, which would overtake
	// sends that are parked on a secondary that is down.
	ErrBacklogUnreachable = errors.New("earlier sends are parked on a secondary that cannot be reached")
	// ErrForced is the cause of a failover that was asked for.
	ErrForced = errors.New("failover was forced")
	// ErrStalled means that what was parked has not reached the primary.
	ErrStalled = errors.New("parked messages are not reaching the primary; check the syphon")
)

// Send is a message or an atomic batch. The driver allocates it, and reads Err
// and Parked once it has finished.
type Send struct {
	// Owner is the driver's.
	Owner any
	Err   error
	// Parked says that the answer was the secondary's.
	Parked bool
	// Insists, if set, says whether the send keeps its place despite a refusal.
	Insists func(refusal error) bool

	item     stream.Item[*Send]
	window   *stream.Window[*Send] // nil while held
	deadline time.Time
	marker   bool
	// bypassed says that the send was free to overtake, so its arrival says
	// nothing about the sends before it.
	bypassed bool
	finished bool
}

// finish settles a send for good.
func (m *Machine) finish(s *Send, err error) {
	if s.finished {
		return
	}
	s.finished = true
	inDoubt := s.item.InDoubt()
	m.closing.repeated = m.closing.repeated || inDoubt || s.item.Attempts() > 1
	if s.window != nil {
		s.window.Remove(&s.item)
	}
	s.item.Messages = nil // the driver's bound no longer counts them
	if s.marker {
		return
	}
	if s.Err = err; err != nil && inDoubt {
		s.Err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	m.out.Finished = append(m.out.Finished, s)
}

// withTroubles adds to cause what is wrong with the regions, if that is what
// kept a send waiting. Their own conditions stay out of the chain, so that
// none is mistaken for a verdict on the send.
func (m *Machine) withTroubles(cause error) error {
	primary, secondary := m.trouble(&m.primary), m.trouble(&m.secondary)
	switch {
	case primary != nil && secondary != nil:
		return fmt.Errorf("%w: %w (primary: %s; secondary: %s)", cause, ErrUnavailable, primary.Error(), secondary.Error())
	case secondary != nil && m.route != Direct:
		return fmt.Errorf("%w: %w (%s)", cause, ErrBacklogUnreachable, secondary.Error())
	}
	return cause
}
