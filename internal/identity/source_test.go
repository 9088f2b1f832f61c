package identity

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/identity/identitytest"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sas"
)

func TestKeysComeOnlyOverTLSOrLoopback(t *testing.T) {
	for address, safe := range map[string]bool{
		"https://login.example/tenant": true, "http://127.0.0.1:8080/realms/a": true, "http://[::1]": true, "http://localhost": true,
		"http://login.example": false, "http://localhost.example": false, "http://127.0.0.1@login.example": false, "login.example": false, "file:///keys": false,
	} {
		if err := CheckURL(address); (err == nil) != safe {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestAnUntrustedIssuerGivesNoKeys(t *testing.T) {
	issuer := identitytest.Start(t)
	if keys, err := (origin{url: issuer.URL}).fetch(t.Context()); err == nil {
		t.Errorf("got %d keys with no CA", len(keys))
	}
	if keys, err := (origin{issuer.URL, issuer.CA}).fetch(t.Context()); len(keys) != 1 {
		t.Errorf("got %d keys and %v, want the one of a known kind", len(keys), err)
	}
}

func TestKeysAreRefreshedUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, token := time.Now(), &Token{signed: &jose.JSONWebSignature{Signatures: []jose.Signature{{Header: jose.Header{KeyID: "a"}}}}}
		s := newSource(t.Context(), origin{}, slog.New(slog.DiscardHandler))
		s.fetch = func(ctx context.Context) ([]jose.JSONWebKey, error) {
			switch age := time.Since(start); {
			case age < 10*time.Second: // a black hole
				time.Sleep(fetchTimeout)
				return nil, context.DeadlineExceeded
			case age < time.Minute:
				return []jose.JSONWebKey{{KeyID: "a"}}, nil
			}
			return nil, ctx.Err()
		}
		go s.follow()
		if _, err := s.keysFor(token); !errors.Is(err, fault.Busy) || time.Since(start) != maxWait {
			t.Errorf("with a silent issuer, got %v after %v", err, time.Since(start))
		}
		for _, want := range []int{1, 0} {
			time.Sleep(refreshEvery)
			if keys, err := s.keysFor(token); len(keys) != want || err != nil {
				t.Errorf("after %v, got %d keys and %v; want %d", time.Since(start), len(keys), err, want)
			}
		}
	})
}

func TestUnknownKeysDoNotFloodTheIssuer(t *testing.T) {
	issuer := identitytest.Start(t)
	withdrawn, err := Peek(sas.Secret(issuer.Token(nil)))
	if err != nil {
		t.Fatal(err)
	}
	issuer.Rotate()
	trusted := role.Issuer{URL: issuer.URL, CA: issuer.CA, Audiences: []string{identitytest.Audience}}
	start, v := time.Now(), NewVerifier(slog.New(slog.DiscardHandler))
	defer v.Close()
	v.Follow([]role.Issuer{trusted})
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			for range 2 {
				if _, err := v.Verify(&trusted, withdrawn); err == nil {
					t.Error("a withdrawn key works")
				}
			}
		})
	}
	callers.Wait()
	if got, most := issuer.Fetches.Load(), 1+int64(time.Since(start)/leastGap); got > most {
		t.Errorf("%d fetches, want at most %d", got, most)
	}
}
