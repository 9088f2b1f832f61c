package namespace

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sas"
)

// Declare replaces the keys and the issuers that the last [Config] or call gave,
// in one step. Links that relied on what has gone then fail their checks.
func (n *Namespace) Declare(ctx context.Context, keys []sas.Key, issuers []role.Issuer) error {
	if err := sas.CheckKeys(keys); err != nil {
		return err
	}
	defer n.followIssuers()
	return n.change(ctx, machine.Change{Op: machine.OpDeclareKeys, Keys: keys, Issuers: issuers})
}

// followIssuers fetches the partners' issuers' keys too, and before they are
// needed: the outage that sends a caller here may take its issuer as well.
func (n *Namespace) followIssuers() {
	n.following.Lock()
	defer n.following.Unlock()
	var all []role.Issuer
	for _, ring := range n.keyrings {
		all = append(all, ring.issuers()...)
	}
	n.verifier.Follow(all)
}

// membership is proof that a token held the claim which a binding names. Like
// proof of a key, it is worth what the configuration says at each check.
type membership struct {
	issuer, audience string
	binding          role.Binding
}

func (m membership) rights(ring keyring) sas.Rights {
	if issuer := role.Find(ring.issuers(), m.issuer); issuer != nil && issuer.Accepts(m.audience) {
		return issuer.Rights(m.binding)
	}
	return 0
}

// proveIdentity verifies a JWT, and finds the bindings that give it a role at a folded path.
func (n *Namespace) proveIdentity(path string, text sas.Secret) (proof, error) {
	token, err := identity.Peek(text)
	if err != nil {
		return proof{}, unauthorized("%v", err)
	}
	var proved []credential
	var unchecked, refused error
	for partner, ring := range n.keyrings {
		issuer := role.Find(ring.issuers(), token.Issuer)
		if issuer == nil {
			continue
		}
		switch audience, err := n.verifier.Verify(issuer, token); {
		case err == nil:
			proved, refused = append(proved, memberships(partner, issuer, audience, token, path)...), noRole(token, path)
		case errors.Is(err, fault.Busy):
			unchecked = err
		default:
			refused = cmp.Or(refused, unauthorized("%v", err))
		}
	}
	switch {
	case len(proved) > 0:
		return proof{path, proved, terms{expires: token.Expires}}, nil
	case unchecked != nil:
		return proof{}, unchecked
	}
	return proof{}, unknownError{cmp.Or(refused, unauthorized("The token's issuer, %.300q, is not one that this namespace trusts", token.Issuer))}
}

func memberships(partner string, issuer *role.Issuer, audience string, token *identity.Token, path string) (proved []credential) {
	for _, b := range issuer.Bindings {
		if !token.Holds(b.Claim, b.Value) {
			continue
		}
		owner := entity.Fold(b.Entity)
		c := credential{partner: partner, owner: owner, member: membership{issuer.URL, audience, b}, fingerprint: issuer.Fingerprint(b)}
		if (owns(owner, path) || entity.Covers(path, owner)) && !slices.Contains(proved, c) {
			proved = append(proved, c)
		}
	}
	return proved
}

func noRole(token *identity.Token, path string) error {
	var hint string
	if token.GroupsOmitted() {
		hint = "; its issuer left out its groups as too many, so bind a role to its oid or to an app role"
	}
	return unauthorized("The token of %.300q is valid, but none of its claims has a role on %.300q%s", token.Subject, path, hint)
}
