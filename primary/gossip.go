package primary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/lookup"
)

// DrainPath is where a holder of a Manage key posts a [Drain] to a broker that gossips.
const DrainPath = "/$drain"

const drainFile = "drain.json"

// Drain asks routers to send nobody to a region. The broker itself refuses nothing.
type Drain struct {
	Draining bool `json:"draining"`
}

// Gossip says how a broker takes part in the routers' pool.
type Gossip = gossip.Config

// Region is what a broker that gossips tells the routers.
type Region struct {
	// Name is one label of a DNS name, such as eu-west.
	Name string `yaml:"name" config:"required,shorthand"`
	// Endpoints are the amqp:// or amqps:// URLs to send clients to. The default is the first listener.
	Endpoints []string `yaml:"endpoints"`
	// Position is "LATITUDE,LONGITUDE".
	Position string `yaml:"position"`
}

func (c *Config) checkGossip() error {
	switch {
	case c.Gossip == nil && c.Region == nil:
		return nil
	case c.Gossip == nil:
		return config.At("region", errors.New("this is for routers, and needs a gossip section to reach them"))
	case c.Region == nil:
		return config.At("gossip", errors.New("a broker that gossips needs a region, such as region: eu-west"))
	}
	_, err := c.describeRegion()
	return cmp.Or(config.At("region", err), config.At("gossip", c.Gossip.Check()))
}

func (c *Config) describeRegion() (gossip.Region, error) {
	r := gossip.Region{Name: c.Region.Name, Namespace: c.name(), Endpoints: make([]lookup.Endpoint, len(c.Region.Endpoints))}
	err := config.At("name", gossip.CheckLabel(r.Name))
	for i, text := range c.Region.Endpoints {
		err = cmp.Or(err, config.At(config.Item("endpoints", i), r.Endpoints[i].UnmarshalText([]byte(text))))
	}
	if c.Region.Position != "" {
		r.Position = new(lookup.Position)
		err = cmp.Or(err, config.At("position", r.Position.UnmarshalText([]byte(c.Region.Position))))
	}
	for _, partner := range c.SecondaryFor {
		r.StandsByFor = append(r.StandsByFor, partner.Namespace)
	}
	return r, err
}

// ownEndpoint is the first listener, unless routers would hand that to clients who cannot reach it.
func (b *Broker) ownEndpoint() (e lookup.Endpoint, err error) {
	first := b.config.listenAddresses()[0]
	gossipAt, _ := listener.ParseAddress(cmp.Or(b.config.Gossip.Advertise, b.config.Gossip.Listen))
	if first.Dialable() != first || first.Loopback() && !gossipAt.Loopback() {
		return e, fmt.Errorf("say where clients reach this broker, as other machines cannot dial %s", first)
	}
	scheme := "amqps://"
	if b.addresses.Plain {
		scheme = "amqp://"
	}
	err = e.UnmarshalText([]byte(scheme + b.addresses.Listen))
	return e, err
}

// offerDrain must come before the ports open, and joinPool after.
func (b *Broker) offerDrain() error {
	if b.config.Gossip == nil {
		b.routes[DrainPath] = control.Handle(b.requireManage, func(context.Context, Drain) (Drain, error) {
			return Drain{}, fault.BadArgument.Errorf("this broker's config has no gossip section, so no router sends anyone to it")
		})
		return nil
	}
	b.drain.dir = b.dir
	b.routes[DrainPath] = &b.drain
	b.drain.handler = control.Handle(b.requireManage, b.drain.set)
	var stored Drain
	err := b.dir.ReadJSON(drainFile, &stored)
	b.drain.on.Store(stored.Draining)
	return err
}

func (b *Broker) joinPool() error {
	if b.config.Gossip == nil {
		return nil
	}
	region, _ := b.config.describeRegion() // check has passed it
	if len(region.Endpoints) == 0 {
		own, err := b.ownEndpoint()
		if err != nil {
			return config.At("region.endpoints", err)
		}
		region.Endpoints = []lookup.Endpoint{own}
	}
	member, err := gossip.JoinAsBroker(*b.config.Gossip,
		gossip.Broker{Region: region, Write: b.namespace.ProbeWrite, Draining: b.drain.on.Load}, b.config.Logger)
	if err != nil {
		return config.At("gossip", err)
	}
	b.onClose(member.Close)
	b.metrics.MustRegister(member.Metrics()...)
	b.gossipAddr = member.Addr().String()
	return nil
}

// GossipAddr is the address at which routers and other brokers can join this one, or "".
func (b *Broker) GossipAddr() string { return b.gossipAddr }

// drainSwitch outlasts a restart, since maintenance is what a region is drained for.
type drainSwitch struct {
	dir     datadir.Dir
	handler http.Handler
	writing sync.Mutex
	on      atomic.Bool
}

func (d *drainSwitch) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost { // an empty GET would otherwise end a drain
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "use POST", http.StatusMethodNotAllowed)
		return
	}
	d.handler.ServeHTTP(w, r)
}

func (d *drainSwitch) set(_ context.Context, to Drain) (Drain, error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	d.on.Store(to.Draining)
	if err := d.dir.WriteJSON(drainFile, to); err != nil {
		return to, fmt.Errorf("the change is in force, but will not outlast a restart: %w", err)
	}
	return to, nil
}
