// Package paired drives package failover over real connections. It is the
// sending end of paired sends, for the client and the gateway alike, and works
// on encoded messages.
//
// A [Pair] is one credential's connections to the two regions. It has a
// [Destination], and so a stream, for each queue or topic in use, which every
// [Sender] to that entity shares.
package paired

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/spool"
)

// ErrClosed refuses a send that comes after its sender or pair has closed.
var ErrClosed = errors.New("the sender is closed")

// Config describes a [Pair]. Only Locate and OnEvent are required.
type Config struct {
	// Locate says how to reach one side's broker. It is asked before each dial.
	Locate func(context.Context, failover.Side) (remote.Config, error)
	// Atlas, if set, chooses the regions, and overrides the address that Locate gives.
	Atlas *Atlas
	// OnEvent hears of each change in a destination's state, and must not block.
	OnEvent  func(path string, event failover.Event)
	Failover failover.Config

	// Namespace is the primary's name, and TransferQueues the number that the
	// secondary keeps for it. They are needed only if the brokers cannot tell.
	Namespace      string
	TransferQueues int
	// Window bounds the bytes of unanswered sends to one destination; 16 MiB.
	Window int
	// Spool, if set, takes every send first, and acknowledges one that no region
	// has answered within SpoolAfter. Close it after the pair.
	Spool      *spool.Spool
	SpoolAfter time.Duration
	// Linger is how long a destination outlives its last sender; 1 min.
	Linger time.Duration
}

// Pair holds one connection to each region. It is safe for concurrent use.
type Pair struct {
	config      Config
	primaryName atomic.Pointer[string]
	running     sync.WaitGroup  // the destinations
	life        context.Context // of the connections
	end         context.CancelFunc

	regionsMu sync.Mutex // taken last
	regions   map[regionKey]*region

	mu           sync.Mutex // taken before a destination's
	destinations map[string]*Destination
	forced       bool
	closed       bool
}

// New makes a pair. It connects when the first sender is made, and in the
// background, so either region may be down.
func New(config Config) *Pair {
	config.Window, config.Linger = cmp.Or(config.Window, 16<<20), cmp.Or(config.Linger, time.Minute)
	p := &Pair{config: config, regions: map[regionKey]*region{}, destinations: map[string]*Destination{}}
	p.life, p.end = context.WithCancel(context.Background())
	if config.Spool != nil {
		for _, path := range config.Spool.Waiting() {
			s, _ := p.NewSender(path) // the pair is not closed
			s.Release()
		}
	}
	return p
}

// NewSender makes a sender for the queue or topic at path.
func (p *Pair) NewSender(path string) (*Sender, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrClosed
	}
	d := p.destinations[entity.Fold(path)]
	if d == nil {
		d = newDestination(p, path)
		d.machine.Force(p.forced)
		p.destinations[entity.Fold(path)] = d
		p.running.Go(d.run)
	}
	d.senders++
	return &Sender{Destination: d}, nil
}

// release lets a destination go once it has had no sender for a while, and
// everything that it parked is home. Until then a new sender takes it up again.
func (p *Pair) release(d *Destination) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.senders--; p.closed || d.senders > 0 {
		return
	}
	if d.idle != nil {
		d.idle.Reset(p.config.Linger)
		return
	}
	d.idle = time.AfterFunc(p.config.Linger, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		spooled, _ := d.Spooled()
		switch status := d.Status(); {
		case p.closed || d.senders > 0 || p.destinations[entity.Fold(d.path)] != d:
		case status.Backlog || status.Pending > 0 || spooled > 0:
			d.idle.Reset(p.config.Linger)
		default:
			delete(p.destinations, entity.Fold(d.path))
			d.close()
		}
	})
}

// Force makes every destination park for as long as the secondary takes its
// sends, or ends that.
func (p *Pair) Force(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forced = on
	for _, d := range p.destinations {
		d.update(func() { d.machine.Force(on) })
	}
}

// Snapshot lists the destinations by path, and says whether they are forced to park.
func (p *Pair) Snapshot() (destinations []*Destination, forced bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	byPath := func(a, b *Destination) int { return cmp.Compare(a.path, b.path) }
	return slices.SortedFunc(maps.Values(p.destinations), byPath), p.forced
}

// Seal refuses further senders and sends. Those under way go on.
func (p *Pair) Seal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, d := range p.destinations {
		if d.idle != nil {
			d.idle.Stop()
		}
		d.close()
	}
}

// Close seals the pair, waits for its sends to be answered or gives them up
// when ctx ends, and closes the connections.
func (p *Pair) Close(ctx context.Context) {
	p.Seal()
	hurry := context.AfterFunc(ctx, func() {
		destinations, _ := p.Snapshot()
		for _, d := range destinations {
			d.stop()
		}
	})
	defer hurry()
	p.running.Wait()
	p.end()
	p.regionsMu.Lock()
	defer p.regionsMu.Unlock()
	for _, r := range p.regions {
		r.wait()
	}
}
