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

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/verbatim"
)

const (
	// routeSessions is how many sessions a route moves at once. One whose messages
	// lie far apart in the source needs a round trip for each.
	routeSessions = 128
	// routeBytes is about how much its movers ask for between them.
	routeBytes = 32 << 20
)

// Route is a standing move from a queue or subscription to a queue or topic,
// as a rule in another namespace.
//
// A message leaves the source only once the destination has acknowledged it, and
// its stamp (route_stamp.go) lets a Twinbus destination drop any second copy. So
// a route may be killed at any moment, or run by several syphons.
type Route struct {
	config      RouteConfig
	from        end
	logger      *slog.Logger
	destination *peer
	outlet      outlet
	used        usedBlocks
	limit       *limit
	complaints  rate.Sometimes

	movers                 atomic.Int32
	likelySize             atomic.Int64 // of a new session's messages, going by the latest
	moved, deadLettered    atomic.Int64
	oldest                 atomic.Int64 // when the source's first message was enqueued, in Unix ms; or 0
	inactive               atomic.Int64
	sourceTrouble, refusal atomic.Pointer[error] // they point to nil while all is well
}

// NewRoute checks the config. It connects to nothing until [Route.Run].
func NewRoute(c RouteConfig) (*Route, error) {
	from, to, err := c.ends()
	if err != nil {
		return nil, fmt.Errorf("route %q: %w", c.Name, err)
	}
	r := &Route{
		config: c, from: from, logger: cmp.Or(c.Logger, slog.Default()).With("route", c.Name),
		outlet: outlet{path: to.path, up: make(chan struct{})},
		used:   usedBlocks{set: map[usedBlock]struct{}{}},
		limit:  newLimit(c.Rate), complaints: rate.Sometimes{Interval: time.Minute},
	}
	r.destination = newPeer("destination", remote.Config{Connection: to.connection, TLS: to.tls}, cmp.Or(c.Patience, defaultPatience), r.logger, r.vet)
	r.destination.scope = to.path
	r.sourceTrouble.Store(&errNotConnected)
	r.refusal.Store(new(error))
	r.likelySize.Store(256 << 10)
	return r, nil
}

func (r *Route) vet(facts remote.Facts) error {
	if facts.Namespace == "" {
		r.logger.Warn("the destination keeps no stamps, so an interruption may double messages unless it has duplicate detection")
	}
	return nil
}

// Run moves messages until ctx ends, and returns once it has settled what it had
// sent. It outlasts any outage of either end. Call it once at a time.
func (r *Route) Run(ctx context.Context) { r.run(ctx, nil) }

// Drain is [Route.Run], but returns nil as soon as the source has no active
// message, and an error if ctx ends first.
func (r *Route) Drain(ctx context.Context) error {
	ctx, finish := context.WithCancelCause(ctx)
	defer finish(nil)
	r.run(ctx, func() { finish(errDrained) })
	if cause := context.Cause(ctx); !errors.Is(cause, errDrained) {
		return fmt.Errorf("route %q: the source was not yet empty: %w", r.config.Name, cause)
	}
	return nil
}

func (r *Route) run(ctx context.Context, whenEmpty func()) {
	// The destination's connection outlives the movers, which still wait for its answers.
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stopSending()
	sender.Go(func() { _ = r.destination.stayConnected(sending, r.outlet.serve) })

	for redial := newBackoff(2 * time.Second); ; {
		began := time.Now()
		source, err := verbatim.Dial(ctx, r.from.connection, r.from.tls, r.from.path)
		if err == nil {
			work, working := errgroup.WithContext(ctx)
			work.Go(func() error { return r.watch(working, source, whenEmpty) })
			work.Go(func() error { return r.receive(working, source) })
			err = work.Wait()
			source.Close()
		}
		if time.Since(began) > redial.MaxInterval {
			redial.Reset()
		}
		if ctx.Err() == nil {
			r.noteSource(err)
		}
		if !sleep(ctx, redial.NextBackOff()) {
			return
		}
	}
}

// receive locks nothing while the destination is out of reach.
func (r *Route) receive(ctx context.Context, source *verbatim.Conn) error {
	for r.outlet.await(ctx); ctx.Err() == nil; r.outlet.await(ctx) {
		receiver, err := source.Open(ctx)
		if errors.Is(err, fault.NotAllowed) {
			return r.receiveSessions(ctx, source)
		}
		if err == nil {
			r.noteSource(nil)
			err = r.move(ctx, receiver, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Route) receiveSessions(ctx context.Context, source *verbatim.Conn) error {
	// Until a session comes, nothing but the lack of a refusal says that all is well.
	defer time.AfterFunc(time.Second, func() { r.noteSource(nil) }).Stop()
	movers, ctx := errgroup.WithContext(ctx)
	for range routeSessions {
		movers.Go(func() error {
			for r.outlet.await(ctx); ctx.Err() == nil; r.outlet.await(ctx) {
				switch receiver, err := source.Accept(ctx); {
				case err == nil:
					r.noteSource(nil)
					_ = r.move(ctx, receiver, true) // if more than the session was lost, the next Accept says so
				case !errors.Is(err, fault.Timeout):
					return err
				}
			}
			return nil
		})
	}
	return movers.Wait()
}

// watch looks for the source's first active message, and retires what lies
// behind, again and again.
func (r *Route) watch(ctx context.Context, source *verbatim.Conn, whenEmpty func()) error {
	const page = 250
	pause := time.Second
	if whenEmpty != nil {
		pause = tick
	}
	for {
		var oldest, inactive int64
		// Only a drain, which must be sure, reads past a great many scheduled messages.
		for from, count := int64(0), 1; oldest == 0 && (inactive < page || whenEmpty != nil); count = page {
			messages, err := source.Peek(ctx, from, count)
			if err != nil {
				return err
			} else if len(messages) == 0 {
				break
			}
			for i := 0; i < len(messages) && oldest == 0; i++ {
				if messages[i].State() == message.Active {
					oldest = max(messages[i].EnqueuedAt(), 1)
				} else {
					inactive++
				}
			}
			last, _ := messages[len(messages)-1].Sequence()
			from = max(from, last) + 1
		}
		r.oldest.Store(oldest)
		if err := r.retire(ctx, source); err != nil {
			return err
		}
		if r.inactive.Store(inactive); oldest == 0 && whenEmpty != nil {
			r.noteSource(nil)
			whenEmpty()
		}
		if !sleep(ctx, pause) {
			return nil
		}
	}
}

func (r *Route) noteSource(err error) {
	switch changed := note(&r.sourceTrouble, err); {
	case changed && err == nil:
		r.logger.Info("connected to the source")
	case changed:
		r.logger.Warn("cannot use the source; still trying", "error", err)
	}
}

func (r *Route) noteRefusal(err error) {
	if note(&r.refusal, err) && err != nil {
		r.logger.Warn("the destination cannot take messages; they wait", "error", err)
	}
}

// note stores a trouble, or nil, and reports whether it is of another kind than the last.
func note(trouble *atomic.Pointer[error], err error) (changed bool) {
	last := *trouble.Swap(&err)
	return (last == nil) != (err == nil) || errors.Is(last, errNotConnected) || fault.Of(last) != fault.Of(err)
}
