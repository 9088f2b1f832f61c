package failover

import (
	"cmp"
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

// Config tunes a [Machine]. A zero field takes its default.
type Config struct {
	// SendTimeout bounds the life of a send; 1 min.
	SendTimeout time.Duration
	// MinLate is the least silence after which the primary counts as late; 250 ms.
	MinLate time.Duration
	// FirstOpen is how long a side may take over its first link before it counts
	// as late; 2 s, as a new connection takes a dozen round trips.
	FirstOpen time.Duration
	// Patience is how long the primary must fail before the stream leaves it,
	// when a side keeps no stamps and so failing over has a cost; 3 s.
	Patience time.Duration
	// HoldDown is how long the primary must stay well before the stream goes
	// back; 2 s. It doubles with each flap.
	HoldDown time.Duration
	// BypassAfter is how long parked sends may fail to get home, while the
	// primary is well, before others go round them; 30 s. With the secondary
	// down as well, a third of it.
	BypassAfter time.Duration
	// CanaryEvery is the time between tests of the standby path; 30 s. A test
	// fails after a third of it. Negative turns the canary off.
	CanaryEvery time.Duration
}

func (c Config) withDefaults() Config {
	return Config{
		SendTimeout: cmp.Or(c.SendTimeout, time.Minute),
		MinLate:     cmp.Or(c.MinLate, 250*time.Millisecond),
		FirstOpen:   cmp.Or(c.FirstOpen, 2*time.Second),
		Patience:    cmp.Or(c.Patience, 3*time.Second),
		HoldDown:    cmp.Or(c.HoldDown, 2*time.Second),
		BypassAfter: cmp.Or(c.BypassAfter, 30*time.Second),
		CanaryEvery: cmp.Or(c.CanaryEvery, 30*time.Second),
	}
}

// Side is one of the two brokers.
type Side uint8

// The sides.
const (
	Primary Side = iota
	Secondary
)

func (s Side) String() string { return [...]string{"primary", "secondary"}[s] }

// Route is the road that new sends take.
type Route uint8

// The routes.
const (
	Direct Route = iota
	Parked
	// Bypass parks sends that have a session, and sends the others direct.
	Bypass
)

func (r Route) String() string { return [...]string{"direct", "parked", "bypass"}[r] }

// Standby is what the canary knows of the road through the secondary.
type Standby uint8

// The canary's findings.
const (
	Untested Standby = iota
	Healthy
	Failing
)

func (s Standby) String() string { return [...]string{"untested", "healthy", "failing"}[s] }

// EventKind names a change of [Route] or [Standby].
type EventKind uint8

// The kinds of event.
const (
	FailedOver EventKind = iota
	FailedBack
	Bypassed
	StandbyHealthy
	StandbyFailing
	// SpoolRefused is the driver's: a send that it acknowledged from its own disk was refused.
	SpoolRefused
)

func (k EventKind) String() string {
	return [...]string{"failed over", "failed back", "bypassed", "standby healthy", "standby failing", "spooled send refused"}[k]
}

// Event is a change, with its cause if it is for the worse.
type Event struct {
	Kind  EventKind
	Cause error
}

// Attempt is an envelope to transmit. Its answer goes to [Machine.Answered].
type Attempt struct {
	Side     Side
	Envelope *stream.Envelope

	flight     *stream.Flight[*Send]
	then       func(error)
	generation uint64
	sentAt     time.Time
	size       int
}

// Drop is a link to close.
type Drop struct {
	Side Side
	// Hung, if set, says that the broker has stopped answering, so that the
	// whole connection should be abandoned.
	Hung error
}

// Effects are what the driver must do, in the order of the fields.
type Effects struct {
	Drop []Drop
	// Open asks for links. Each is answered by [Machine.Opened] or
	// [Machine.Lost], within a bounded time.
	Open []Side
	// Transmit is for the links that are open now, in this order.
	Transmit []*Attempt
	Finished []*Send
	Events   []Event
	// Wake, unless zero, is when to step again if nothing happens sooner.
	Wake time.Time
	// Closed says that [Machine.Close] has run its course.
	Closed bool
}

// emptied keeps the storage of effects that have been carried out.
func (e Effects) emptied() Effects {
	clear(e.Transmit)
	clear(e.Finished)
	return Effects{Transmit: e.Transmit[:0], Finished: e.Finished[:0]}
}

// Status is a summary of a [Machine].
type Status struct {
	Route Route
	// Pending counts the sends that have no answer yet.
	Pending int
	// Backlog says that something parked is not yet known to be home.
	Backlog bool
	// ParkedThrough is then the number of the last such send.
	ParkedThrough uint64
	Links         [2]LinkStatus // by Side
	Standby       Standby
	StandbyErr    error
	// StandbyAt is when the canary last succeeded.
	StandbyAt time.Time
}

// LinkStatus describes one side.
type LinkStatus struct {
	Up bool
	// Stampless is set once the broker is known to keep no stamps.
	Stampless bool
	Err       error
}
