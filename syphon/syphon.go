// Package syphon carries parked messages from a secondary's transfer queues
// home to the primary.
//
// It removes a message from its transfer queue only after the primary has
// acknowledged it, and sends each with the stamp that its sender gave it. So a
// syphon may be killed at any moment, or run beside others, and every message
// is still enqueued once and in order. A destination that cannot take messages
// holds up no other, and a message that can never be delivered is dead-lettered
// in its transfer queue with the reason.
//
// To follow a message: a taker locks a session of a transfer queue (taker.go),
// and a haul (haul.go) unpacks its parcels (parcel.go), sends them and settles them.
//
// A [Route] is the other kind of move: a standing one, from any queue or
// subscription. Its files are route_*.go.
package syphon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// ErrNeedsAllowList ends a syphon whose secondary checks no destination.
var ErrNeedsAllowList = errors.New(`the secondary does not check who may send where, so the syphon needs an "allow" list of destinations`)

var errDrained = errors.New("drained")

// Syphon moves one namespace's parked messages. It is safe for concurrent use.
type Syphon struct {
	config             Config
	logger             *slog.Logger
	primary, secondary *peer
	limit              atomic.Pointer[limit]
	destinations       destinations

	mu       sync.Mutex
	paused   bool
	resumed  chan struct{} // closed unless paused
	endShift func()
	resting  chan struct{} // closed unless a shift is at work
}

// New checks the config. It connects to nothing until [Syphon.Run].
func New(c Config) (*Syphon, error) {
	if err := c.Check(); err != nil {
		return nil, fmt.Errorf("syphon: %w", err)
	}
	c.Patience = cmp.Or(c.Patience, defaultPatience)
	s := &Syphon{
		config: c, logger: cmp.Or(c.Logger, slog.Default()).With("syphon", c.Namespace),
		paused: true, resumed: make(chan struct{}), resting: make(chan struct{}), endShift: func() {},
	}
	close(s.resting)
	home, _ := sas.ParseConnection(c.Primary)
	away, _ := sas.ParseConnection(c.Secondary)
	s.primary = newPeer("primary", remote.Config{Connection: home, TLS: c.TLS}, c.Patience, s.logger, s.vetPrimary)
	s.secondary = newPeer("secondary", remote.Config{Connection: away, TLS: cmp.Or(c.SecondaryTLS, c.TLS), Dial: c.DialSecondary}, c.Patience, s.logger, s.vetSecondary)
	s.SetRate(c.Rate)
	if !c.Paused {
		s.Resume()
	}
	return s, nil
}

// vetPrimary keeps a mistaken connection string from putting one namespace's
// messages into another.
func (s *Syphon) vetPrimary(facts remote.Facts) error {
	if facts.Namespace != "" && entity.Fold(facts.Namespace) != entity.Fold(s.config.Namespace) {
		return fmt.Errorf("it serves namespace %q, not %q", facts.Namespace, s.config.Namespace)
	}
	return nil
}

func (s *Syphon) vetSecondary(facts remote.Facts) error {
	if facts.Namespace == "" {
		if len(s.config.Allow) == 0 {
			return ErrNeedsAllowList
		}
		return nil
	}
	for _, partner := range facts.Partners {
		if entity.Fold(partner) == entity.Fold(s.config.Namespace) {
			return nil
		}
	}
	return fmt.Errorf("it does not stand by for %q, or not with this key", s.config.Namespace)
}

// Run moves messages until ctx ends, and then returns nil once it has settled
// what it had sent. It outlasts any outage of either broker. Call it once at a time.
func (s *Syphon) Run(ctx context.Context) error { return s.run(ctx, false) }

// Drain is [Syphon.Run], but returns nil as soon as the transfer queues are
// empty, and an error if ctx ends first.
func (s *Syphon) Drain(ctx context.Context) error { return s.run(ctx, true) }

func (s *Syphon) run(ctx context.Context, untilEmpty bool) error {
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	var whenEmpty func()
	if untilEmpty {
		whenEmpty = func() { finish(errDrained) }
	}
	err := s.secondary.stayConnected(ctx, func(ctx context.Context, away *connection) {
		var surveyor sync.WaitGroup
		defer surveyor.Wait()
		surveyor.Go(func() { s.keepSurveying(ctx, away, whenEmpty) })
		// With the primary out of reach it locks no session, as another syphon may do better.
		_ = s.primary.stayConnected(ctx, func(ctx context.Context, home *connection) {
			for ctx.Err() == nil {
				s.workShift(ctx, home, away)
			}
		})
	})
	if cause := context.Cause(ctx); err == nil && untilEmpty && !errors.Is(cause, errDrained) {
		return fmt.Errorf("the transfer queues were not yet empty: %w", cause)
	}
	return err
}

// workShift waits until the syphon is not paused, and works until it next is.
func (s *Syphon) workShift(ctx context.Context, home, away *connection) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	s.mu.Lock()
	paused, resumed := s.paused, s.resumed
	if !paused {
		s.endShift, s.resting = end, make(chan struct{})
		defer close(s.resting)
	}
	s.mu.Unlock()
	if paused {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
		return
	}
	sh := &shift{Syphon: s, home: home, away: away, slots: make(chan struct{}, maxHauls)}
	for _, queue := range s.transferQueues(away) {
		sh.tasks.Go(func() { newTaker(sh, queue).run(ctx) })
	}
	sh.tasks.Wait()
}

func (s *Syphon) transferQueues(away *connection) (paths []string) {
	for i := range cmp.Or(away.facts.TransferQueues, s.config.TransferQueues, stream.DefaultTransferQueues) {
		paths = append(paths, entity.TransferPath(s.config.Namespace, i))
	}
	return paths
}

// Pause stops sending, and returns once what was sent has been answered and
// every session is unlocked. If ctx ends first, the pause still takes hold.
func (s *Syphon) Pause(ctx context.Context) error {
	s.mu.Lock()
	if !s.paused {
		s.paused, s.resumed = true, make(chan struct{})
	}
	s.endShift()
	resting := s.resting
	s.mu.Unlock()
	select {
	case <-resting:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Resume undoes [Syphon.Pause].
func (s *Syphon) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paused {
		s.paused = false
		close(s.resumed)
	}
}

// sleep reports whether ctx is still alive after d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
