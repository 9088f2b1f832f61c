package namespace

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
)

// What this namespace does, as a primary, for the secondaries that stand by for it.

const (
	ageEvery    = 5 * time.Minute
	maxPartners = 64
)

// partnerReports is what each secondary has said of its transfer queues since
// the last [machine.Age]: true if they were empty every time.
type partnerReports struct {
	mu      sync.Mutex
	drained map[string]bool
}

func (p *partnerReports) note(partner string, drained bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drained == nil {
		p.drained = map[string]bool{}
	}
	before, reported := p.drained[partner]
	p.drained[partner] = drained && (before || !reported)
}

// quiet reports whether all these partners were heard from and had nothing
// parked, and starts a new period.
func (p *partnerReports) quiet(partners []string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer clear(p.drained)
	return !slices.ContainsFunc(partners, func(partner string) bool { return !p.drained[partner] })
}

func (n *Namespace) knownPartners() (partners []string) {
	_ = n.shard.View(func(m *machine.Machine) error {
		partners = slices.Clone(m.Partners())
		return nil
	})
	return partners
}

func (n *Namespace) age() {
	var age machine.Age
	if n.partners.quiet(n.knownPartners()) {
		age.Quiet = ageEvery.Milliseconds()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = n.shard.Commit(ctx, age) // to miss one only keeps things longer
}

// SyncCatalog serves a secondary: it notes whether that has anything parked for
// this namespace, and returns the catalog as soon as its version is not the one
// given. If ctx ends first, it returns nil.
func (node Node) SyncCatalog(ctx context.Context, partner, version string, drained bool) ([]byte, error) {
	c, n := node.caller, node.caller.ns
	if err := c.CanManageNamespace(); err != nil {
		return nil, err
	}
	if err := n.meet(ctx, partner); err != nil {
		return nil, err
	}
	n.partners.note(partner, drained)
	for {
		changed := n.shard.Changed()
		if version != n.catalogVersion(n.shard.Version()) {
			catalog := n.catalog()
			// Again, since the change may be this very key's revocation.
			if err := c.CanManageNamespace(); err != nil {
				return nil, err
			}
			return json.Marshal(catalog)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// meet records a secondary for good, before it can admit anything.
func (n *Namespace) meet(ctx context.Context, partner string) error {
	switch known := n.knownPartners(); {
	case slices.Contains(known, partner):
		return nil
	case len(known) >= maxPartners:
		return fault.QuotaExceeded.Errorf("%d secondaries have stood by for this namespace, which is the limit", maxPartners)
	}
	if err := entity.CheckName(partner); err != nil {
		return err
	}
	return n.change(ctx, machine.Change{Op: machine.OpAddPartner, Name: partner})
}
