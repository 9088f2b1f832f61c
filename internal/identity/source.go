package identity

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/twinbus/twinbus/internal/fault"
)

const (
	// refreshEvery bounds how long a key that its issuer has withdrawn goes on working.
	refreshEvery = 5 * time.Minute
	retryEvery   = 10 * time.Second
	// leastGap keeps tokens with made-up key ids from flooding the issuer.
	leastGap = time.Second
	// maxWait is how long a token waits for its key.
	maxWait = 5 * time.Second
)

// source follows one issuer's keys. oidc.RemoteKeySet would not do: it asks the
// issuer about every bad token, fetches nothing ahead of an outage, and keeps a
// withdrawn key until some other token fails.
type source struct {
	url    string
	fetch  func(context.Context) ([]jose.JSONWebKey, error)
	logger *slog.Logger
	life   context.Context
	stop   context.CancelFunc

	asked  chan struct{}
	latest atomic.Pointer[fetched]
}

// fetched is the state after one attempt. A failed one keeps the keys of the last.
type fetched struct {
	keys     []jose.JSONWebKey
	err      error
	began    time.Time
	replaced chan struct{}
}

func newSource(life context.Context, at origin, logger *slog.Logger) *source {
	s := &source{url: at.url, fetch: at.fetch, logger: logger.With("issuer", at.url), asked: make(chan struct{}, 1)}
	s.life, s.stop = context.WithCancel(life)
	s.latest.Store(&fetched{replaced: make(chan struct{})})
	return s
}

func (s *source) follow() {
	for s.life.Err() == nil {
		pause := refreshEvery
		if s.refresh() != nil {
			pause = retryEvery
		}
		s.rest(leastGap, nil)
		s.rest(pause, s.asked)
	}
}

func (s *source) rest(pause time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(pause):
	case <-wake:
	case <-s.life.Done():
	}
}

func (s *source) refresh() error {
	last, next := s.latest.Load(), &fetched{began: time.Now(), replaced: make(chan struct{})}
	if next.keys, next.err = s.fetch(s.life); next.err != nil {
		next.keys = last.keys
	}
	s.latest.Store(next)
	close(last.replaced)
	switch {
	case next.err != nil && last.err == nil && s.life.Err() == nil:
		s.logger.Warn("cannot fetch an issuer's keys; only those fetched before will work", "keys", len(next.keys), "error", next.err)
	case next.err == nil && (last.err != nil || last.began.IsZero()):
		s.logger.Info("fetched an issuer's keys", "keys", len(next.keys))
	}
	return next.err
}

// keysFor returns the keys that may have signed a token. If there are none, the
// issuer may have a new one, so only a fetch begun since then can say no.
func (s *source) keysFor(t *Token) ([]jose.JSONWebKey, error) {
	start, id := time.Now(), t.signed.Signatures[0].Header.KeyID
	var tooLate <-chan time.Time
	for {
		latest := s.latest.Load()
		var keys []jose.JSONWebKey
		for _, key := range latest.keys {
			if id == "" || key.KeyID == id {
				keys = append(keys, key)
			}
		}
		if fresh := !latest.began.Before(start); len(keys) > 0 || fresh && latest.err == nil {
			return keys, nil
		}
		select {
		case s.asked <- struct{}{}:
		default:
		}
		if latest.err != nil { // nobody waits on an issuer that is known to be down
			return nil, s.unreachable()
		}
		if tooLate == nil {
			tooLate = time.After(maxWait)
		}
		select {
		case <-latest.replaced:
			continue
		case <-tooLate:
		case <-s.life.Done():
		}
		return nil, s.unreachable()
	}
}

func (s *source) unreachable() error {
	return fault.Busy.Errorf("the token cannot be checked now, as the broker cannot fetch the keys of %s; its log says why", s.url)
}
