// Package namespace stands between the front ends and the shard. It resolves
// names, checks rights, and turns what arrives on the wire into commands.
//
// A front end makes one [Caller] for each connection or request, gives it the
// credentials that the client presents, and does everything through it.
package namespace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/shard"
)

// Config describes a namespace.
type Config struct {
	Name string
	// Dir is the folder that holds its data.
	Dir string
	// Keys replace those that the last Config gave. Keys added by [Caller.PutKey] stay.
	Keys []sas.Key
	// Issuers are the identity providers whose tokens it accepts.
	Issuers []role.Issuer
	Logger  *slog.Logger
	// IsHost, if set, says whether a DNS name is one of the broker's own.
	IsHost func(name string) bool
	// NoStamps makes the broker ignore stamps, as hosted Service Bus does. It is
	// for tests and drills.
	NoStamps bool
}

// Namespace is an open namespace. It is safe for concurrent use.
type Namespace struct {
	name     string
	noStamps bool
	isHost   func(string) bool
	shard    *shard.Shard
	standby  Standby
	partners partnerReports
	watching sync.WaitGroup

	verifier  *identity.Verifier
	following sync.Mutex // keeps the verifier from being told of older issuers last

	copyChanges atomic.Uint64
	mu          sync.Mutex
	changed     chan struct{}
}

// Open opens the namespace, and returns once it can commit.
func Open(config Config) (*Namespace, error) {
	logger := cmp.Or(config.Logger, slog.Default())
	s, err := shard.Open(config.Dir, shard.Options{Logger: logger})
	if err != nil {
		return nil, err
	}
	n := &Namespace{name: config.Name, noStamps: config.NoStamps, isHost: config.IsHost, shard: s, standby: noStandby{}, changed: make(chan struct{})}
	n.verifier = identity.NewVerifier(logger)
	// If even this cannot be written, the broker must not run on keys that may be revoked.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := n.Declare(ctx, config.Keys, config.Issuers); err != nil {
		return nil, errors.Join(fmt.Errorf("store the configured keys: %w", err), n.Close())
	}
	changed := s.Changed()
	n.watching.Go(func() { n.watch(changed) })
	return n, nil
}

// watch relays the shard's changes and ages its stamps, until it stops.
func (n *Namespace) watch(changed <-chan struct{}) {
	ticker := time.NewTicker(ageEvery)
	defer ticker.Stop()
	for {
		select {
		case <-n.shard.Done():
			return
		case <-changed:
			changed = n.shard.Changed()
			n.announce()
		case <-ticker.C:
			n.age()
		}
	}
}

func (n *Namespace) announce() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.changed)
	n.changed = make(chan struct{})
}

// Changed returns a channel that is closed when a key or an entity next
// changes, here or in a partner's catalog. Links should then be checked.
func (n *Namespace) Changed() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.changed
}

// generation differs after every such change, before the change is answered.
func (n *Namespace) generation() uint64 { return n.shard.Version() + n.copyChanges.Load() }

func (n *Namespace) change(ctx context.Context, c machine.Change) error {
	_, err := n.shard.Commit(ctx, c)
	return err
}

// Close stops the namespace, once what it has accepted is committed.
func (n *Namespace) Close() error {
	defer n.watching.Wait()
	defer n.verifier.Close()
	return n.shard.Close()
}

// Name is the namespace's name.
func (n *Namespace) Name() string { return n.name }

// Done is closed when the namespace has stopped, by Close or by a storage fault.
func (n *Namespace) Done() <-chan struct{} { return n.shard.Done() }

// Err returns the storage fault that stopped the namespace, if one did.
func (n *Namespace) Err() error { return n.shard.Err() }

// Health reports why sends would be refused now, if they would.
func (n *Namespace) Health() error { return n.shard.Health() }

// Metrics returns the namespace's metrics.
func (n *Namespace) Metrics() prometheus.Collector { return n.shard.Metrics() }

// SimulateFullDisk refuses what a full disk would, for drills.
func (n *Namespace) SimulateFullDisk(full bool) { n.shard.SimulateFullDisk(full) }

// CreatedAt is when the namespace's data folder was first written to.
func (n *Namespace) CreatedAt() (at time.Time) {
	_ = n.shard.View(func(m *machine.Machine) error {
		at = time.UnixMilli(m.CreatedAt()).UTC()
		return nil
	})
	return at
}
