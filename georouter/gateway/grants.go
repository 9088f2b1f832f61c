package gateway

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// signedLife is the life of a token that the gateway signs with a caller's key.
const signedLife = time.Hour

var errNoToken = fault.Unauthorized.Errorf("Unauthorized access. The connection has no live token; put one to $cbs first")

// candidates lists the caller's live tokens that may cover a path, likeliest
// first. Only a broker can say: a token may cover more than it was put for.
func (c *connection) candidates(path string) (found []*grant) {
	path = entity.Fold(path)
	c.mu.Lock()
	defer c.mu.Unlock()
	add := func(g *grant) {
		if g != nil && g.live() && !slices.Contains(found, g) {
			found = append(found, g)
		}
	}
	for scope := path; scope != ""; scope = scope[:max(strings.LastIndexByte(scope, '/'), 0)] {
		add(c.grants[scope])
	}
	add(c.grants[""])
	add(c.grants[entity.Address{Path: path, Management: true}.String()])
	add(c.latest)
	return found
}

// permit is a caller's proof of a destination.
type permit struct {
	*grant
	// source is the audience that its token was put for.
	source string
	// signed says that the gateway made the token, from the caller's key.
	signed bool
}

// permitFor finds a credential of the caller's own that a broker accepts for
// exactly this destination.
func (c *connection) permitFor(ctx context.Context, path string) (p permit, err error) {
	var refusal error
	if c.key != nil {
		token, _ := c.key.sign(path)
		if p.grant, refusal = c.gateway.verifier.token(ctx, path, token); refusal == nil {
			return permit{grant: p.grant, signed: true}, nil
		}
	}
	for _, g := range c.candidates(path) {
		if g.path == entity.Fold(path) {
			return permit{grant: g, source: g.path}, nil
		}
		if p.grant, err = c.gateway.verifier.token(ctx, path, g.token); err == nil {
			return permit{grant: p.grant, source: g.path}, nil
		}
		refusal = cmp.Or(refusal, err)
	}
	return permit{}, cmp.Or(refusal, errNoToken)
}

func (k *key) sign(path string) (sas.Secret, time.Time) {
	expires := time.Now().Add(signedLife).Truncate(time.Minute) // so that its acceptance can be remembered
	return sas.Sign("sb://gateway/"+path, k.name, k.secret, expires), expires
}
