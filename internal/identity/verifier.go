// Package identity verifies the bearer tokens of OpenID Connect providers, such
// as Entra ID and Keycloak. It fetches their keys in the background, and only
// from issuers that it is told to follow: a token never chooses an address.
package identity

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/role"
)

// Verifier keeps the keys of some issuers. It is safe for concurrent use.
type Verifier struct {
	logger  *slog.Logger
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	sources map[origin]*source
}

// NewVerifier makes a verifier that follows no issuer yet. The caller must close it.
func NewVerifier(logger *slog.Logger) *Verifier {
	v := &Verifier{logger: logger, sources: map[origin]*source{}}
	v.life, v.end = context.WithCancel(context.Background())
	return v
}

// Follow starts to fetch the keys of these issuers, and forgets all others.
func (v *Verifier) Follow(issuers []role.Issuer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	wanted := map[origin]bool{}
	for i := range issuers {
		at := originOf(&issuers[i])
		if wanted[at] = true; v.sources[at] == nil && v.life.Err() == nil {
			s := newSource(v.life, at, v.logger)
			v.sources[at] = s
			v.workers.Go(s.follow)
		}
	}
	maps.DeleteFunc(v.sources, func(at origin, s *source) bool {
		if !wanted[at] {
			s.stop()
		}
		return !wanted[at]
	})
}

// Close stops the fetching, and waits for it.
func (v *Verifier) Close() {
	v.mu.Lock()
	v.end()
	v.mu.Unlock()
	v.workers.Wait()
}

// Verify checks that an issuer signed a token for one of its audiences, and
// returns that audience. It leaves the token's expiry to the caller. The error is
// [fault.Busy] if the issuer would have to be asked, and cannot be.
func (v *Verifier) Verify(issuer *role.Issuer, t *Token) (audience string, err error) {
	i := slices.IndexFunc(t.Audiences, issuer.Accepts)
	if i < 0 {
		return "", fault.Unauthorized.Errorf("The token is for the audience %.100q, which this namespace does not accept", t.Audiences[:min(len(t.Audiences), 4)])
	}
	// Keycloak signs its other tokens with the same keys, and may give them the same audience.
	if kind, _ := t.Claims["typ"].(string); slices.Contains([]string{"ID", "Refresh", "Offline", "Logout"}, kind) {
		return "", fault.Unauthorized.Errorf("The token is of type %s, and not an access token", kind)
	}
	v.mu.Lock()
	s := v.sources[originOf(issuer)]
	v.mu.Unlock()
	if s == nil {
		return "", fault.Busy.Errorf("the keys of %s are not being followed yet", issuer.URL)
	}
	keys, err := s.keysFor(t)
	if err != nil {
		return "", err
	}
	config := &oidc.Config{ClientID: t.Audiences[i], SupportedSigningAlgs: []string{t.signed.Signatures[0].Header.Algorithm}}
	_, err = oidc.NewVerifier(issuer.URL, keySet{keys, t.signed}, config).Verify(v.life, string(t.text))
	if _, expired := errors.AsType[*oidc.TokenExpiredError](err); err != nil && !expired {
		return "", fault.Unauthorized.Errorf("The token is not valid: %.300v", err)
	}
	return t.Audiences[i], nil
}

// keySet is the [oidc.KeySet] for one token.
type keySet struct {
	keys   []jose.JSONWebKey
	signed *jose.JSONWebSignature
}

func (k keySet) VerifySignature(context.Context, string) ([]byte, error) {
	for _, key := range k.keys {
		if payload, err := k.signed.Verify(key); err == nil {
			return payload, nil
		}
	}
	return nil, errors.New("no key of its issuer signed it")
}
