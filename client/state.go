package client

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
)

// Route is the road that an entity's new sends take.
type Route = failover.Route

// The routes.
const (
	Direct = failover.Direct
	Parked = failover.Parked
	// Bypass means that parked messages cannot get home though the primary is
	// well. Sends without a session go direct, and so overtake them.
	Bypass = failover.Bypass
)

// Standby is what the canary last found. It parks an empty marker now and then,
// and watches it arrive at the primary.
type Standby = failover.Standby

// The canary's findings.
const (
	Untested = failover.Untested
	Healthy  = failover.Healthy
	Failing  = failover.Failing
)

// EventKind names a change of [Route] or [Standby].
type EventKind = failover.EventKind

// The kinds of event.
const (
	FailedOver     = failover.FailedOver
	FailedBack     = failover.FailedBack
	Bypassed       = failover.Bypassed
	StandbyHealthy = failover.StandbyHealthy
	StandbyFailing = failover.StandbyFailing
	// SpoolRefused says that [Client.RefusedSends] has one more.
	SpoolRefused = failover.SpoolRefused
)

// Event is a change in the state of one queue or topic.
type Event struct {
	Time time.Time
	Path string
	Kind EventKind
	// Cause is set if the change is for the worse.
	Cause error
}

// State is a snapshot of a [Client].
type State struct {
	// Forced is set between ForceFailover and ReleaseFailover.
	Forced bool
	// LookupErr is set while no router answers, and the client goes by the last that did.
	LookupErr error
	Spool     SpoolState
	// Destinations are the entities in use, by path.
	Destinations []DestinationState
}

// DestinationState is the state of one queue or topic.
type DestinationState struct {
	Path  string
	Route Route
	// Pending counts the sends that have no answer yet.
	Pending            int
	Primary, Secondary LinkState
	// Spooled counts its sends in the spool, and SpoolErr is the refusal that they are waiting out, if any.
	Spooled  int
	SpoolErr error
	// StandbyRegion names the secondary, if routers chose it.
	StandbyRegion string
	Standby       Standby
	// StandbyErr says why Standby is Failing.
	StandbyErr error
	// StandbyProved is when the canary last succeeded, or zero.
	StandbyProved time.Time
}

// LinkState is the state of an entity's link to one region.
type LinkState struct {
	Up bool
	// Stampless is set for a broker that keeps no stamps, as hosted Service Bus
	// does not. Sends are then kept, but may be doubled or reordered.
	Stampless bool
	// Err says what is wrong, if anything is.
	Err error
}

func linkState(s failover.LinkStatus) LinkState { return LinkState{s.Up, s.Stampless, named(s.Err)} }

// State reports where sends are going, and whether the standby path works.
func (c *Client) State() State {
	destinations, forced := c.pair.Snapshot()
	state := State{Forced: forced, Spool: c.spoolState()}
	if c.atlas != nil {
		state.LookupErr = c.atlas.View().Problem
	}
	for _, d := range destinations {
		status := d.Status()
		spooled, hindrance := d.Spooled()
		state.Destinations = append(state.Destinations, DestinationState{
			Path: d.Path(), Route: status.Route, Pending: status.Pending, StandbyRegion: d.Standby(),
			Spooled: spooled, SpoolErr: named(hindrance),
			Primary: linkState(status.Links[failover.Primary]), Secondary: linkState(status.Links[failover.Secondary]),
			Standby: status.Standby, StandbyErr: named(status.StandbyErr), StandbyProved: status.StandbyAt,
		})
	}
	return state
}

// eventBacklog bounds the events that wait for a slow callback. Later ones are
// dropped and counted, so that sends never wait for it.
const eventBacklog = 4096

type events struct {
	queue   chan Event
	drained chan struct{}
	dropped atomic.Uint64
}

func startEvents(options Options) *events {
	e := &events{queue: make(chan Event, eventBacklog), drained: make(chan struct{})}
	go func() {
		defer close(e.drained)
		for event := range e.queue {
			level, attributes := slog.LevelInfo, []slog.Attr{slog.String("path", event.Path)}
			if event.Cause != nil {
				level, attributes = slog.LevelWarn, append(attributes, slog.Any("cause", event.Cause))
			}
			options.Logger.LogAttrs(context.Background(), level, event.Kind.String(), attributes...)
			if options.OnStateChange != nil {
				options.OnStateChange(event)
			}
		}
	}()
	return e
}

func (e *events) publish(path string, event failover.Event) {
	select {
	case e.queue <- Event{Time: time.Now(), Path: path, Kind: event.Kind, Cause: named(event.Cause)}:
	default:
		e.dropped.Add(1)
	}
}

func (e *events) stop() {
	close(e.queue)
	<-e.drained
}
