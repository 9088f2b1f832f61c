// Package gossip lets routers know which regions exist and which of them can write.
//
// Brokers and routers share an encrypted memberlist pool, which is used to find members and
// carry messages, never to judge a region: it takes seconds to declare a death, and spreads one
// member's opinion to all. Instead each router probes every broker itself, and asks others to
// carry the probe when its own path fails. No verdict is ever passed on.
package gossip

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/prometheus/client_golang/prometheus"
)

// leaveTimeout bounds the farewell, which only spares the others from finding out.
const leaveTimeout = 500 * time.Millisecond

// Member is a process's place in the pool.
type Member struct {
	config Config
	logger *slog.Logger
	// id is new in each run, so a member that returns at another address clashes with nobody.
	id      string
	address netip.AddrPort
	list    *memberlist.Memberlist
	created chan struct{} // closed once list is set
	roster  *roster
	dropped prometheus.Counter

	// Either may be nil: one is a broker's part in a probe, the other a router's.
	writer  *writeProbe
	watcher *watcher

	keyring     *memberlist.Keyring
	keys        [][]byte
	keysFailing bool

	joining sync.Map // the seeds and addresses being tried now
	failing sync.Map // when the failure of each was logged

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Broker is a broker's part in the pool.
type Broker struct {
	Region Region
	// Write makes a small durable write, or says why a send would be refused.
	Write func(context.Context) error
	// Draining must not block.
	Draining func() bool
}

// JoinAsBroker announces a region. Like [JoinAsRouter], it does not wait for any other member.
func JoinAsBroker(c Config, b Broker, logger *slog.Logger) (*Member, error) {
	return join(c, &b, logger, openSockets)
}

// JoinAsRouter starts to watch every region; see [Member.Regions].
func JoinAsRouter(c Config, logger *slog.Logger) (*Member, error) {
	return join(c, nil, logger, openSockets)
}

func join(c Config, b *Broker, logger *slog.Logger, open opener) (_ *Member, err error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	m := &Member{config: c, logger: logger, created: make(chan struct{}), roster: newRoster(), dropped: newDropCounter()}
	if m.keys, err = c.readKeys(); err != nil {
		return nil, err
	}
	if m.keyring, err = memberlist.NewKeyring(m.keys, m.keys[0]); err != nil {
		return nil, err
	}
	m.life, m.stop = context.WithCancel(context.Background())
	network, address, err := open(m.life, &c, log.New(libraryLog{m}, "", 0))
	if err != nil {
		m.stop()
		return nil, err
	}
	m.id, m.address = rand.Text()[:12], address
	if b == nil {
		m.watcher = newWatcher(logger)
	} else {
		m.writer = &writeProbe{Broker: *b, logger: logger}
		m.roster.merge([]card{{ID: m.id, Address: address, Region: b.Region}}, time.Now())
	}
	if m.list, err = memberlist.Create(m.tuning(network)); err != nil {
		m.stop()
		return nil, fmt.Errorf("start gossip: %w", cmp.Or(err, network.Shutdown()))
	}
	close(m.created)

	m.every(reuniteEvery, m.reunite)
	if c.KeyFile != "" {
		m.every(time.Second, m.reloadKeys)
	}
	if b == nil {
		m.every(probeEvery, m.probeRegions)
	} else {
		m.every(writeEvery, func() { m.writer.try(m.life) })
	}
	return m, nil
}

// tuning suits a few dozen members that may be half the world apart.
func (m *Member) tuning(network memberlist.Transport) *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.Name, c.Transport, c.Keyring = m.id, network, m.keyring
	c.AdvertiseAddr, c.AdvertisePort = m.address.Addr().String(), int(m.address.Port())
	c.Delegate, c.Events, c.Logger = delegate{m}, delegate{m}, log.New(libraryLog{m}, "", 0)
	// An indirect ping is two long round trips, and must fit in what the timeout leaves.
	c.ProbeInterval, c.ProbeTimeout = 2*time.Second, 700*time.Millisecond
	// With the preset's four sends of each piece of news, a member now and then misses one.
	c.GossipInterval, c.RetransmitMult = 100*time.Millisecond, 16
	// This is how a region's card reaches a router that has no direct path to it.
	c.PushPullInterval = 5 * time.Second
	c.TCPTimeout = 5 * time.Second
	// Probes are too small to gain, and the compressor is dear to set up.
	c.EnableCompression = false
	return c
}

// every does the work now, and then at intervals until the member closes.
func (m *Member) every(interval time.Duration, work func()) {
	m.workers.Go(func() {
		for ticks := time.Tick(interval); m.life.Err() == nil; {
			work()
			select {
			case <-ticks:
			case <-m.life.Done():
			}
		}
	})
}

// Addr is the address at which the others reach this member.
func (m *Member) Addr() netip.AddrPort { return m.address }

// Close leaves the pool.
func (m *Member) Close() error {
	m.stop()
	m.workers.Wait()
	_ = m.list.Leave(leaveTimeout)
	return m.list.Shutdown()
}
