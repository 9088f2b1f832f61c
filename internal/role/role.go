// Package role says which identity providers a namespace trusts, and what the
// holders of their tokens may do. It is only data; package identity verifies.
package role

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/sas"
)

// Issuer is an OpenID Connect provider.
type Issuer struct {
	// URL is its tokens' "iss" claim, exactly.
	URL string `json:"url"`
	// CA is PEM to trust for it, in place of the system's roots.
	CA string `json:"ca,omitempty"`
	// A token must be for one of the Audiences.
	Audiences []string  `json:"audiences"`
	Bindings  []Binding `json:"bindings"`
}

// Binding gives rights to the tokens that hold a value in a claim.
type Binding struct {
	Claim string `json:"claim"`
	Value string `json:"value"`
	// Entity is a queue, topic or subscription, or "" for the whole namespace.
	Entity string     `json:"entity,omitempty"`
	Rights sas.Rights `json:"rights"`
}

// Parse gives the rights of a role, by its name.
func Parse(name string) (sas.Rights, error) {
	switch strings.ToLower(name) {
	case "sender":
		return sas.Send, nil
	case "receiver":
		return sas.Listen, nil
	case "owner":
		return sas.AllRights, nil
	}
	return 0, fmt.Errorf("%q is not a role; use sender, receiver or owner", name)
}

// Find returns the issuer with this URL, or nil.
func Find(issuers []Issuer, url string) *Issuer {
	if i := slices.IndexFunc(issuers, func(issuer Issuer) bool { return issuer.URL == url }); i >= 0 {
		return &issuers[i]
	}
	return nil
}

// Accepts ignores a final slash, which Entra ID adds or not by how the SDK asks.
func (i *Issuer) Accepts(audience string) bool {
	return slices.ContainsFunc(i.Audiences, func(a string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(audience, "/") })
}

// Rights is all that the issuer now gives to those whom a binding named.
func (i *Issuer) Rights(b Binding) (rights sas.Rights) {
	for _, other := range i.Bindings {
		if other.Value == b.Value && other.Claim == b.Claim && strings.EqualFold(other.Entity, b.Entity) {
			rights |= other.Rights
		}
	}
	return rights
}

// Fingerprint is [sas.Fingerprint] for those whom a binding names. It leaves out
// the rights, so that a sender who is made an owner stays the same.
func (i *Issuer) Fingerprint(b Binding) string {
	// No key's name holds a space, so none can have the same.
	return sas.Fingerprint(entity.Fold(b.Entity), "an identity", sas.Secret(fmt.Sprintf("%q %q %q", i.URL, b.Claim, b.Value)))
}

// Senders yields the fingerprint of each binding that gives the right to send.
func Senders(issuers []Issuer) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, issuer := range issuers {
			for _, b := range issuer.Bindings {
				if b.Rights&sas.Send != 0 && !yield(issuer.Fingerprint(b)) {
					return
				}
			}
		}
	}
}
