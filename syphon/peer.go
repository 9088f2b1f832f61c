package syphon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
)

const (
	// longestRedial is short, because a backlog waits on it.
	longestRedial = 500 * time.Millisecond
	// startGrace passes before a first failure is logged: a new secondary knows
	// the primary's key only once it has copied the catalog.
	startGrace = 2 * time.Second
	// stopGrace is how long a stopping syphon waits for the answers it is owed.
	stopGrace = 2 * time.Second

	// Patience doubles with each connection that it gives up on, so that even
	// the largest message gets over the slowest link in the end. It is back to
	// normal after some prompt answers in a row.
	mostDoublings, promptAnswers = 7, 30
)

var errNotConnected = errors.New("not connected")

// peer is one of the two brokers.
type peer struct {
	role     string
	scope    string // the entity that its token is for, or "" for the namespace
	config   remote.Config
	vet      func(remote.Facts) error
	logger   *slog.Logger
	patience time.Duration

	doublings atomic.Int32
	trouble   atomic.Pointer[error] // points to nil while connected
	logged    fault.Condition
}

// connection is an open, authorized connection to a peer.
type connection struct {
	*remote.Conn
	peer  *peer
	facts remote.Facts
	// heard is set by anything that proves the connection alive, since a probe
	// can be stuck behind a great deal of useful traffic.
	heard atomic.Bool
}

func newPeer(role string, config remote.Config, patience time.Duration, logger *slog.Logger, vet func(remote.Facts) error) *peer {
	config.Timeout = patience << (mostDoublings + 1) // the probes decide first
	p := &peer{role: role, config: config, vet: vet, logger: logger, patience: patience}
	p.trouble.Store(&errNotConnected)
	return p
}

func newBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(longest), backoff.WithMaxElapsedTime(0))
}

// stayConnected runs work on one connection after another until ctx ends. The
// context that work gets ends with either.
func (p *peer) stayConnected(ctx context.Context, work func(context.Context, *connection)) error {
	defer p.trouble.Store(&errNotConnected)
	for redial, started := newBackoff(longestRedial), time.Now(); ; {
		began := time.Now()
		c, err := p.connect(ctx)
		if err == nil {
			p.report(nil, true)
			err = c.serve(ctx, work)
			if time.Since(began) > longestRedial {
				redial.Reset()
			}
		}
		if errors.Is(err, ErrNeedsAllowList) {
			return err
		}
		if ctx.Err() == nil {
			p.report(err, c != nil || time.Since(started) > startGrace)
		}
		if !sleep(ctx, redial.NextBackOff()) {
			return nil
		}
	}
}

// report notes the peer's state. It logs only changes, so that a long outage
// is not a line for every attempt.
func (p *peer) report(err error, worthLogging bool) {
	p.trouble.Store(&err)
	switch {
	case err == nil:
		p.logged = ""
		p.logger.Info("connected to the " + p.role)
	case worthLogging && p.logged != fault.Of(err):
		p.logged = fault.Of(err)
		p.logger.Warn("cannot use the "+p.role+"; still trying", "error", err)
	}
}

func (p *peer) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, max(p.currentPatience(), defaultPatience))
	defer cancel()
	conn, err := remote.Dial(ctx, p.config)
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, peer: p}
	if c.facts, err = conn.Authorize(ctx, p.scope); err == nil {
		err = p.vet(c.facts)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the %s at %s: %w", p.role, p.config.Connection.Host, err)
	}
	return c, nil
}

func (p *peer) currentPatience() time.Duration {
	return p.patience << min(p.doublings.Load(), mostDoublings)
}

// serve runs work, closes the connection, and returns why that ended.
func (c *connection) serve(ctx context.Context, work func(context.Context, *connection)) error {
	ctx, lost := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	watchers.Go(func() {
		defer lost()
		c.probe()
	})
	watchers.Go(func() {
		<-ctx.Done()
		select {
		case <-c.Done():
		case <-time.After(stopGrace):
			c.Abandon(errors.New("the syphon is stopping"))
		}
	})
	work(ctx, c)
	err := c.Err()
	c.Close()
	watchers.Wait()
	return err
}

// probe asks the broker a trivial question, again and again until the
// connection ends. A frozen peer or a black hole closes no socket.
func (c *connection) probe() {
	for prompt := 0; ; prompt++ {
		select {
		case <-c.Done():
			return
		case <-time.After(c.peer.patience / 3):
		}
		if prompt >= promptAnswers {
			c.peer.doublings.Store(0)
		}
		asked := time.Now()
		c.heard.Store(false)
		patience := c.peer.currentPatience()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		_, err := c.Authorize(ctx, c.peer.scope)
		cancel()
		if time.Since(asked) >= c.peer.patience {
			prompt = 0
		}
		switch {
		case err == nil:
		case !errors.Is(err, context.DeadlineExceeded):
			c.Abandon(err)
		case !c.heard.Load():
			c.giveUp(patience)
		}
	}
}

// stallLimit is how long a broker that still answers probes may take over real
// work, for which this many bytes must cross.
func (c *connection) stallLimit(bytes int) time.Duration {
	return 10*max(c.peer.currentPatience(), defaultPatience) + crossingTime(bytes)
}

// crossingTime is how long bytes take over a link of 100 kB/s.
func crossingTime(bytes int) time.Duration { return time.Duration(bytes) * 10 * time.Microsecond }

func (c *connection) giveUp(silence time.Duration) {
	if c.Err() == nil {
		c.peer.doublings.Add(1)
		c.Abandon(fmt.Errorf("no answer in %v", silence))
	}
}
