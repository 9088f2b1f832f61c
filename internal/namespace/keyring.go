package namespace

import (
	"iter"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/shard"
)

// keyring is the keys of one namespace: this one's, or a partner's as copied.
// A key's owner is the folded path of its queue or topic, or "" for the namespace.
type keyring interface {
	keysOf(owner string) (keys []sas.Key, exists bool)
	// owners lists the namespace and every entity that has keys.
	owners() []string
	issuers() []role.Issuer
}

type ownKeys struct{ shard *shard.Shard }

func (o ownKeys) keysOf(owner string) (keys []sas.Key, exists bool) {
	err := o.shard.View(func(m *machine.Machine) error {
		if owner == "" {
			keys = m.Keys()
			return nil
		}
		e, err := m.Find(owner)
		if err == nil {
			keys = e.Keys // never changed in place
		}
		return err
	})
	return keys, err == nil
}

func (o ownKeys) owners() []string {
	owners := []string{""}
	_ = o.shard.View(func(m *machine.Machine) error {
		for e := range m.Entities().Values() {
			if len(e.Keys) > 0 {
				owners = append(owners, entity.Fold(e.Path))
			}
		}
		return nil
	})
	return owners
}

func (o ownKeys) issuers() (issuers []role.Issuer) {
	_ = o.shard.View(func(m *machine.Machine) error {
		issuers = m.Issuers()
		return nil
	})
	return issuers
}

// keyrings yields this namespace's keys under "", then each partner's under its name.
func (n *Namespace) keyrings(yield func(partner string, keys keyring) bool) {
	if !yield("", ownKeys{n.shard}) {
		return
	}
	for _, partner := range n.standby.Partners() {
		if catalog := n.standby.Catalog(partner); catalog != nil && !yield(partner, catalog) {
			return
		}
	}
}

func (n *Namespace) keyring(partner string) keyring {
	for name, keys := range n.keyrings {
		if name == partner {
			return keys
		}
	}
	return new(Catalog)
}

func findKey(ring keyring, owner, name string) (sas.Key, bool) {
	keys, _ := ring.keysOf(owner)
	if i := slices.IndexFunc(keys, func(key sas.Key) bool { return strings.EqualFold(key.Name, name) }); i >= 0 {
		return keys[i], true
	}
	return sas.Key{}, false
}

// maxPathDepth is more segments than any address has.
const maxPathDepth = 140

// ancestry yields "", each leading part of a path, and the path.
func ancestry(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield("") || path == "" {
			return
		}
		for i, depth := 0, 0; i < len(path) && depth < maxPathDepth; i++ {
			if path[i] == '/' {
				if depth++; !yield(path[:i]) {
					return
				}
			}
		}
		yield(path)
	}
}

// owns reports whether a key of this owner applies to a folded path. Names can
// hold slashes, so a key on "orders" must not reach a queue "orders/archive".
func owns(owner, path string) bool {
	rest, beneath := strings.CutPrefix(path, owner)
	_, _, subscription := entity.SplitSubscription(owner) // no other entity's name can start with one's
	return owner == "" || beneath && (rest == "" || strings.HasPrefix(rest, "/$") ||
		entity.Covers("/subscriptions", rest) || subscription && entity.Covers("/rules", rest))
}
