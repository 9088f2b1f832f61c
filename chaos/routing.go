package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/twinbus/twinbus/chaos/internal/process"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/impair"
)

// Routing adds a third region and two routers to a drill, and judges the routers' answers.
type Routing struct {
	// RoundTrip is between any two members of the gossip pool.
	RoundTrip time.Duration `yaml:"round-trip"`
	// Loss is the share of their datagrams that is lost, in each direction.
	Loss float64 `yaml:"loss"`
	// Leave is how soon a failed region must be out of every answer, and Return how soon after
	// its recovery it must be back.
	Leave  time.Duration `yaml:"leave" config:"required"`
	Return time.Duration `yaml:"return" config:"required"`
}

const routedHost = "devices.drill.test."

var (
	routedRegions = []string{targetPrimary, targetSecondary, "third"}
	routerNames   = []string{"router-1", "router-2"}
)

// regionAddress tells regions apart in DNS answers. Nothing dials it.
func regionAddress(region string) string {
	return fmt.Sprint("127.0.0.", 1+slices.Index(routedRegions, region))
}

// downsRegion reports whether routers should notice the fault. Gossip has paths of its own,
// which network faults do not touch.
func (f Fault) downsRegion() bool {
	return !f.Kind.onNetwork() && slices.Contains(routedRegions, f.target())
}

func (s *Scenario) checkRouting() error {
	g := s.Routing
	if g == nil {
		return nil
	}
	for i, f := range s.Faults {
		if f.downsRegion() && f.For <= g.Leave {
			return config.At(config.Item("faults", i)+".for", errors.New("must be longer than routing.leave, or the routers need never notice"))
		}
	}
	return config.At("routing", cmp.Or(
		within("round-trip", g.RoundTrip, 0, 10*time.Second), within("loss", g.Loss, 0, 1),
		within("leave", g.Leave, time.Millisecond, time.Hour), within("return", g.Return, time.Millisecond, time.Hour)))
}

// pool is the gossip among a drill's regions and routers. Each member advertises a relay that
// leads to it, so everything that they say crosses one.
type pool struct {
	relays []*impair.Relay
	gossip map[string]settings // by member
	doors  []*door

	mu      sync.Mutex
	strikes []strike
}

func (p *pool) lay(ctx context.Context, s *Scenario) error {
	key := gossip.NewKey()
	p.gossip = map[string]settings{}
	for i, name := range slices.Concat(routedRegions, routerNames) {
		listen, err := process.FreeAddress()
		if err != nil {
			return err
		}
		relay, err := impair.NewRelay(ctx, netip.MustParseAddrPort(listen), s.Routing.RoundTrip, s.Routing.Loss, s.Seed+uint64(i))
		if err != nil {
			return err
		}
		p.relays = append(p.relays, relay)
		p.gossip[name] = settings{"listen": listen, "advertise": relay.Addr(), "keys": key}
	}
	for _, member := range p.gossip {
		member["join"] = []string{p.relays[0].Addr(), p.relays[1].Addr()}
	}
	return nil
}

// enrol adds to a process's config, if it is a member.
func (p *pool) enrol(name string, c settings) {
	if p.gossip[name] != nil {
		c["gossip"] = p.gossip[name]
	}
	if p.gossip[name] != nil && slices.Contains(routedRegions, name) {
		c["region"] = settings{"name": name, "endpoints": "amqp://" + regionAddress(name)}
	}
}

func (p *pool) close() {
	for _, d := range p.doors {
		d.close()
	}
	for _, relay := range p.relays {
		relay.Close()
	}
}

// routed is a stage of regions that routers watch.
type routed struct{ *regions }

func (r routed) start(ctx context.Context) error {
	if err := r.pool.lay(ctx, r.scenario); err != nil {
		return err
	}
	if err := r.regions.start(ctx); err != nil {
		return err
	}
	err := r.launch(ctx, "third", "serve", settings{"namespace": "drill-third", "data": "third", "listen": "127.0.0.1:0"})
	for _, name := range routerNames {
		web, noWeb := process.FreeAddress()
		dns, noDNS := process.FreeAddress()
		if err = cmp.Or(err, noWeb, noDNS); err != nil {
			return err
		}
		r.pool.doors = append(r.pool.doors, lookupDoor(name, web), dnsDoor(name, dns))
		err = r.launch(ctx, name, "router", settings{
			"listen": web, "default-order": routedRegions, "dns": settings{"listen": dns, "zone": "drill.test", "names": "devices"},
		})
	}
	return err
}

func (r routed) begin(ctx context.Context, f Fault) (func(context.Context) error, error) {
	s := strike{Fault: f, began: time.Now()}
	end, err := r.regions.begin(ctx, f)
	if err != nil || !f.downsRegion() {
		return end, err
	}
	return func(ctx context.Context) error {
		s.ending = time.Now()
		err := end(ctx)
		s.ended = time.Now()
		r.pool.mu.Lock()
		defer r.pool.mu.Unlock()
		r.pool.strikes = append(r.pool.strikes, s)
		return err
	}, nil
}

func (r routed) setting() string {
	g := r.scenario.Routing
	return fmt.Sprintf("Three regions and two routers built for the drill, as %d processes. Their gossip had round trips of %v, and lost %g%% of its datagrams each way. "+
		"Each router was asked every %v, by lookup and by DNS (A and SRV).", len(r.processes), g.RoundTrip, 100*g.Loss, askEvery)
}

func (r routed) caveats() []string {
	return append(r.regions.caveats(), "DNS caches, which keep an answer for its TTL; and senders that follow a router: these were given their two regions.")
}

// run is the drill, with the routers' answers watched throughout.
func (r routed) run(ctx context.Context, d *drill) (*Report, error) {
	p, limits := &r.pool, r.scenario.Routing
	complete := func() bool {
		return !slices.ContainsFunc(p.doors, func(door *door) bool { return !door.offersAll(ctx) })
	}
	if !d.await(ctx, r.scenario.Patience, complete) {
		return nil, cmp.Or(context.Cause(ctx), r.err(), errors.New("the routers never offered all three regions"))
	}
	watching, stop := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	for _, door := range p.doors {
		watchers.Go(func() { door.watch(watching, func(news string) { d.journal.note(d.now(), news) }) })
	}
	report, err := d.run(ctx)
	if err == nil {
		d.await(ctx, limits.Return, complete)
	}
	stop()
	watchers.Wait()
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, err
	}

	var arrived, lost int64
	for _, relay := range p.relays {
		arrived, lost = arrived+relay.Arrived.Load(), lost+relay.Lost.Load()
	}
	for _, door := range p.doors {
		door.ask(ctx, func(string) {}) // it may not have seen the last return
	}
	report.checkRouting(limits, p.strikes, p.doors, fmt.Sprintf("while gossip lost %d of %d datagrams", lost, arrived))
	report.Passed = report.Broken() == nil
	return report, nil
}
