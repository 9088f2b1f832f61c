package namespace

import (
	"encoding/json"
	"fmt"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sas"
)

// Catalog is a copy of a namespace's entities, rules, keys and roles, as a secondary
// keeps it. It never changes once made.
type Catalog struct {
	Namespace string `json:"namespace"`
	// Version is the same for two copies only if they hold the same.
	Version string        `json:"version"`
	Keys    []sas.Key     `json:"keys"`
	Issuers []role.Issuer `json:"issuers,omitempty"`
	// Entities are by their folded paths.
	Entities map[string]CatalogEntry `json:"entities"`
}

// CatalogEntry is one entity of a [Catalog].
type CatalogEntry struct {
	entity.Description
	Rules []filter.Rule `json:"rules,omitempty"`
}

// ParseCatalog reads what [Node.SyncCatalog] returns.
func ParseCatalog(encoded []byte) (*Catalog, error) {
	var c Catalog
	if err := json.Unmarshal(encoded, &c); err != nil {
		return nil, fmt.Errorf("read a catalog: %w", err)
	}
	return &c, nil
}

func (n *Namespace) catalogVersion(version uint64) string {
	return fmt.Sprintf("%016x-%d", n.shard.Identity(), version)
}

func (n *Namespace) catalog() *Catalog {
	c := &Catalog{Namespace: n.name, Entities: map[string]CatalogEntry{}}
	_ = n.shard.View(func(m *machine.Machine) error {
		c.Version, c.Keys, c.Issuers = n.catalogVersion(m.Version()), m.Keys(), m.Issuers()
		for e := range m.Entities().Values() {
			if !e.Transfer {
				c.Entities[entity.Fold(e.Path)] = CatalogEntry{e.Description, rulesOf(e, 0, e.Rules.Len())}
			}
		}
		return nil
	})
	return c
}

func (c *Catalog) destination(path string) (entity.Description, error) {
	e, found := c.Entities[entity.Fold(path)]
	if !found {
		return e.Description, fault.NoSuchEntity(path)
	}
	return e.Description, machine.CheckDestination(&e.Description)
}

func (c *Catalog) keysOf(owner string) (keys []sas.Key, exists bool) {
	if owner == "" {
		return c.Keys, true
	}
	e, exists := c.Entities[owner]
	return e.Keys, exists
}

func (c *Catalog) issuers() []role.Issuer { return c.Issuers }

func (c *Catalog) owners() []string {
	owners := []string{""}
	for path, e := range c.Entities {
		if len(e.Keys) > 0 {
			owners = append(owners, path)
		}
	}
	return owners
}
