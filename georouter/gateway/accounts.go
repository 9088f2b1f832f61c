package gateway

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	maxAccounts = 4096
	maxStreams  = 1 << 14
	tidyEvery   = 30 * time.Second
	// abandonAfter is how long a stream whose backlog is not known to be home
	// outlives its last token, without which it cannot ask.
	abandonAfter = 24 * time.Hour
	// firstOpen is short, as a caller that comes in mid-outage is waiting. A far
	// primary then sees a new stream's first sends by way of the secondary.
	firstOpen = 250 * time.Millisecond
)

// accounts holds the upstream side of sends: a [paired.Pair] for each credential.
// Callers with one credential share its streams, which outlive their
// connections, and that is what keeps order when an SDK reconnects.
type accounts struct {
	gateway *Gateway

	mu      sync.Mutex
	closed  bool
	all     map[stream.Credential]*account
	streams int
}

type account struct {
	pair *paired.Pair
	// grants has the longest-lived token that any caller has shown for each
	// destination. It is under the lock of accounts.
	grants map[string]*grant
}

func newAccounts(g *Gateway) *accounts {
	return &accounts{gateway: g, all: map[stream.Credential]*account{}}
}

// accountKey falls back on the token's text, as nothing else is known to prove
// the same thing when the broker names no credential.
func accountKey(g *grant) stream.Credential {
	if g.credential != (stream.Credential{}) {
		return g.credential
	}
	sum := sha256.Sum256([]byte(g.token))
	return stream.Credential{Grounds: string(sum[:])}
}

// sender joins the stream of a grant's credential and destination. path is the
// latter as the caller spelled it.
func (s *accounts) sender(g *grant, path string) (*paired.Sender, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.all[accountKey(g)]
	switch {
	case s.closed:
		return nil, forSDK(paired.ErrClosed)
	case a == nil && len(s.all) >= maxAccounts:
		return nil, fault.Busy.Errorf("the gateway is sending for %d credentials, which is its limit", maxAccounts)
	case (a == nil || a.grants[g.path] == nil) && s.streams >= maxStreams:
		return nil, fault.Busy.Errorf("the gateway has %d streams, which is its limit", maxStreams)
	case a == nil:
		a = s.open()
		s.all[accountKey(g)] = a
	}
	known := a.grants[g.path]
	if known == nil {
		s.streams++
	}
	if known == nil || !g.expires.Before(known.expires) {
		a.grants[g.path] = g
	}
	return a.pair.NewSender(path)
}

func (s *accounts) open() *account {
	g, a := s.gateway, &account{grants: map[string]*grant{}}
	tokens := func(_ context.Context, audience string) (remote.Token, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if known := a.grants[entity.Fold(entity.PathOf(audience))]; known != nil {
			return remote.Token{Text: known.token, Expires: known.expires}, nil
		}
		return remote.Token{}, fault.Unauthorized.Errorf("no caller has shown one")
	}
	a.pair = paired.New(paired.Config{
		Namespace: g.config.Namespace, Window: maxInFlight, Failover: failover.Config{FirstOpen: firstOpen}, OnEvent: s.report,
		Atlas: g.regions.atlas,
		Locate: func(_ context.Context, side failover.Side) (remote.Config, error) {
			at := g.regions.unaimed(side)
			at.Tokens = tokens
			return at, nil
		},
	})
	a.pair.Force(g.regions.parkFirst())
	return a
}

func (s *accounts) report(path string, event failover.Event) {
	s.gateway.metrics.noteEvent(event.Kind)
	level, details := slog.LevelInfo, []any{"path", path}
	switch {
	case event.Kind == failover.StandbyHealthy || event.Cause == failover.ErrForced || stream.IsVerdict(event.Cause): //nolint:errorlint // never wrapped
		level = slog.LevelDebug // routine, or a caller's own mistake
	case event.Cause != nil:
		level = slog.LevelWarn
	}
	if event.Cause != nil {
		details = append(details, "cause", event.Cause)
	}
	s.gateway.config.Logger.Log(context.Background(), level, event.Kind.String(), details...)
}

// steer applies the present first choice of region to every stream.
func (s *accounts) steer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.all {
		a.pair.Force(s.gateway.regions.parkFirst())
	}
}

// tidy forgets tokens and closes connections that no stream needs, until ctx ends.
func (s *accounts) tidy(ctx context.Context) {
	for {
		select {
		case <-time.After(tidyEvery):
			closeAll(ctx, s.removeIdle(time.Now()))
		case <-ctx.Done():
			return
		}
	}
}

func (s *accounts) removeIdle(now time.Time) (idle []*account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, a := range s.all {
		destinations, _ := a.pair.Snapshot()
		needed, abandoned := map[string]*grant{}, true
		for _, d := range destinations {
			g := a.grants[entity.Fold(d.Path())]
			needed[g.path], abandoned = g, abandoned && now.Sub(g.expires) > abandonAfter
		}
		if abandoned {
			needed, idle = nil, append(idle, a)
			delete(s.all, key)
		}
		s.streams += len(needed) - len(a.grants)
		a.grants = needed
	}
	return idle
}

// census counts the credentials, and the streams by route.
func (s *accounts) census() (credentials int, routes [failover.Bypass + 1]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.all {
		destinations, _ := a.pair.Snapshot()
		for _, d := range destinations {
			routes[d.Status().Route]++
		}
	}
	return len(s.all), routes
}

func (s *accounts) close(ctx context.Context) {
	s.mu.Lock()
	var all []*account
	for _, a := range s.all {
		all = append(all, a)
	}
	s.closed = true
	s.mu.Unlock()
	closeAll(ctx, all)
}

func closeAll(ctx context.Context, accounts []*account) {
	var closing sync.WaitGroup
	for _, a := range accounts {
		closing.Go(func() { a.pair.Close(ctx) })
	}
	closing.Wait()
}
