package namespace

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
)

// Standby is what this broker knows of the namespaces that it stands by for.
// Package secondary implements it.
type Standby interface {
	Partners() []string
	// Catalog is the copy of a partner's catalog, or nil if there is none yet.
	Catalog(partner string) *Catalog
	// Confirmed reports whether the copy is known to be current.
	Confirmed(partner string) bool
	// TransferQueues is how many each partner has, and TransferQueue describes one.
	TransferQueues() int
	TransferQueue(path string) entity.Description
}

type noStandby struct{ Standby }

func (noStandby) Partners() []string  { return nil }
func (noStandby) TransferQueues() int { return 0 }

// StandBy opens the transfer queues to a standby's partners. Call it before
// there is any caller.
func (n *Namespace) StandBy(s Standby) {
	n.standby = s
	n.followIssuers()
}

// CatalogCopied announces that the standby has a new copy of a partner's catalog.
func (n *Namespace) CatalogCopied() {
	n.followIssuers()
	n.copyChanges.Add(1)
	n.announce()
}

// partnerNamed gives a partner's name as the standby spells it. Any other name
// it returns as it is, and no key belongs to that.
func (n *Namespace) partnerNamed(name string) string {
	for _, partner := range n.standby.Partners() {
		if strings.EqualFold(partner, name) {
			return partner
		}
	}
	return name
}

// ensureTransferQueue makes the transfer queue at path, or brings its settings
// up to date. One that is left from an earlier configuration stays readable.
func (n *Namespace) ensureTransferQueue(path string) error {
	partner, i, transfer := entity.SplitTransfer(path)
	partner = n.partnerNamed(partner)
	if !transfer || i >= n.standby.TransferQueues() || !slices.Contains(n.standby.Partners(), partner) {
		return nil
	}
	want := n.standby.TransferQueue(entity.TransferPath(partner, i))
	op := machine.OpCreate
	if have, err := n.destination(path); err == nil {
		if op = machine.OpUpdate; have.MaxSizeMB == want.MaxSizeMB {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := n.change(ctx, machine.Change{Op: op, Description: &want}); !errors.Is(err, fault.AlreadyExists) {
		return err
	}
	return nil
}

// Parked gives the number of envelopes in each transfer queue, by its path.
func (n *Namespace) Parked() map[string]int {
	parked := map[string]int{}
	_ = n.shard.View(func(m *machine.Machine) error {
		for e := range m.Entities().Values() {
			if e.Transfer {
				parked[e.Path] = e.Main().Messages.Len()
			}
		}
		return nil
	})
	return parked
}
