package gossip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/twinbus/twinbus/internal/lookup"
)

const (
	allHealthy = "asia:healthy eu:healthy us:healthy"
	leaveLimit = 2500 * time.Millisecond
)

// pool is three regions and two routers, 150 ms apart, with the product's own timings.
type pool struct {
	*testing.T
	*network
	keyFile              func(host int) string
	eu, us, asia, r1, r2 *Member
	running              []*Member
	euDisk               atomic.Value // "", "full" or "stalled"
	euDraining           atomic.Bool
}

func withPool(t *testing.T, loss float64, test func(*pool)) {
	synctest.Test(t, func(t *testing.T) {
		dir, key := t.TempDir(), NewKey()
		p := &pool{T: t, network: &network{
			ports: map[string]*port{}, cuts: map[[2]string]bool{}, delay: 75 * time.Millisecond, loss: loss, random: rand.New(rand.NewPCG(1, 2)),
		}}
		p.keyFile = func(host int) string { return filepath.Join(dir, fmt.Sprint(host)) }
		for host := range 10 {
			p.setKeys(host, key)
		}
		defer func() {
			for len(p.running) > 0 {
				p.kill(p.running[0])
			}
			time.Sleep(time.Minute) // memberlist does not wait for its goroutines
		}()
		p.eu, p.us, p.asia, p.r1, p.r2 = p.start(1, "eu"), p.start(2, "us"), p.start(3, "asia"), p.start(4, ""), p.start(5, "")
		p.within(5*time.Second, allHealthy, p.r1, p.r2)
		test(p)
	})
}

func (p *pool) setKeys(host int, keys ...string) {
	if err := os.WriteFile(p.keyFile(host), []byte(strings.Join(keys, "\r\n")), 0o600); err != nil {
		p.Fatal(err)
	}
}

// start runs a region, or a router for "". Its only seed is the second host.
func (p *pool) start(host int, region string) *Member {
	var b *Broker
	if region != "" {
		b = &Broker{
			Region:   Region{Name: region, Namespace: "shop-" + region, Endpoints: []lookup.Endpoint{{Scheme: "amqp", Host: fmt.Sprint("host", host), Port: 5672}}},
			Draining: func() bool { return region == "eu" && p.euDraining.Load() },
			Write: func(ctx context.Context) error {
				for region == "eu" && p.euDisk.Load() == "stalled" && ctx.Err() == nil {
					time.Sleep(10 * time.Millisecond)
				}
				if region == "eu" && p.euDisk.Load() == "full" {
					return errors.New("the disk is full")
				}
				return nil
			},
		}
	}
	c := Config{Listen: fmt.Sprintf("127.0.0.%d:7946", host), Join: []string{"127.0.0.2:7946"}, KeyFile: p.keyFile(host)}
	m, err := join(c, b, slog.New(slog.DiscardHandler), p.open)
	if err != nil {
		p.Fatal(err)
	}
	p.running = append(p.running, m)
	return m
}

// kill stops a member with no farewell.
func (p *pool) kill(m *Member) {
	p.running = slices.DeleteFunc(p.running, func(other *Member) bool { return other == m })
	m.stop()
	_ = m.list.Shutdown()
}

func view(router *Member) string {
	var words []string
	for _, r := range router.Regions() {
		words = append(words, r.Name+":"+string(r.Health))
	}
	return strings.Join(words, " ")
}

func (p *pool) within(limit time.Duration, want string, routers ...*Member) {
	p.Helper()
	deadline := time.Now().Add(limit)
	for _, router := range routers {
		for ; view(router) != want; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				p.Fatalf("after %v, %v sees %q, want %q", limit, router.address, view(router), want)
			}
		}
	}
}

func (p *pool) throughout(span time.Duration, want string, routers ...*Member) {
	p.Helper()
	for start := time.Now(); time.Since(start) < span; time.Sleep(probeEvery / 2) {
		for _, router := range routers {
			if view(router) != want {
				p.Fatalf("after %v, %v sees %q, want %q", time.Since(start), router.address, view(router), want)
			}
		}
	}
}

func TestLossDropsNoHealthyRegion(t *testing.T) {
	withPool(t, 0.02, func(p *pool) { p.throughout(10*time.Minute, allHealthy, p.r1, p.r2) })
}

func TestDeadRegionLeavesAndReturnsAtAnotherAddress(t *testing.T) {
	for _, down := range []time.Duration{0, 2 * time.Minute} {
		withPool(t, 0.02, func(p *pool) {
			p.kill(p.eu)
			p.within(leaveLimit, "asia:healthy eu:unreachable us:healthy", p.r1, p.r2)
			p.throughout(down, "asia:healthy eu:unreachable us:healthy", p.r1, p.r2)
			p.start(6, "eu")
			p.within(5*time.Second, allHealthy, p.r1, p.r2)
			p.throughout(time.Minute, allHealthy, p.r1, p.r2)
			if got := p.r1.Regions()[1].Endpoints[0].Host; got != "host6" {
				p.Errorf("eu's endpoint is %s, want the new one", got)
			}
			if cards := p.r1.roster.cards(time.Now()); len(cards) != 3 {
				p.Errorf("the old run is still remembered: %v", cards)
			}
		})
	}
}

func TestRegionThatCannotWriteLeaves(t *testing.T) {
	for _, disk := range []string{"full", "stalled"} {
		withPool(t, 0, func(p *pool) {
			p.euDisk.Store(disk)
			p.within(leaveLimit, "asia:healthy eu:unwritable us:healthy", p.r1, p.r2)
			p.euDisk.Store("")
			p.throughout(time.Second, "asia:healthy eu:unwritable us:healthy", p.r1, p.r2) // it must first prove steady
			p.within(2*time.Second, allHealthy, p.r1, p.r2)
		})
	}
}

func TestDrain(t *testing.T) {
	withPool(t, 0, func(p *pool) {
		p.euDraining.Store(true)
		p.within(time.Second, "asia:healthy eu:draining us:healthy", p.r1, p.r2)
		p.euDraining.Store(false)
		p.within(time.Second, allHealthy, p.r1, p.r2)
	})
}

func TestCutOffObserverCondemnsNobody(t *testing.T) {
	withPool(t, 0.02, func(p *pool) {
		p.cut(true, []*Member{p.r1}, []*Member{p.eu})
		p.throughout(time.Minute, allHealthy, p.r1, p.r2) // witnesses carry its probes

		p.cut(true, []*Member{p.r1}, p.running)
		p.throughout(20*time.Second, allHealthy, p.r2)
		p.within(0, "asia:unreachable eu:unreachable us:unreachable", p.r1)
		p.cut(false, []*Member{p.r1}, p.running) // it comes back believing that all are dead
		p.throughout(time.Minute, allHealthy, p.r2)
		p.within(0, allHealthy, p.r1)
	})
}

func TestLongSplitHeals(t *testing.T) {
	withPool(t, 0, func(p *pool) {
		p.kill(p.us) // the seed, so that only the members' memory can join them again
		west, east := []*Member{p.eu, p.r1}, []*Member{p.asia, p.r2}
		p.cut(true, west, east)
		time.Sleep(10 * time.Minute)
		for _, m := range p.running {
			if n := m.list.NumMembers(); n != 2 {
				p.Fatalf("%v still counts %d members", m.address, n)
			}
		}
		p.within(0, "asia:unreachable eu:healthy us:unreachable", p.r1)
		p.cut(false, west, east)
		p.within(10*time.Second, "asia:healthy eu:healthy us:unreachable", p.r1, p.r2)
		time.Sleep(10 * time.Second)
		for _, m := range p.running {
			if n := m.list.NumMembers(); n != 4 {
				p.Errorf("%v counts %d members, want 4", m.address, n)
			}
		}
	})
}

func TestNewRouterLearnsOfRegionThatIsDown(t *testing.T) {
	withPool(t, 0, func(p *pool) {
		p.kill(p.eu)
		time.Sleep(2 * time.Minute)
		late := p.start(7, "")
		for view(late) == "" {
			time.Sleep(time.Millisecond)
		}
		p.within(0, "asia:healthy eu:unreachable us:healthy", late) // its first view is a whole one
	})
}

func TestKeysRotateWithNoOutage(t *testing.T) {
	withPool(t, 0, func(p *pool) {
		old, _ := os.ReadFile(p.keyFile(1))
		fresh := NewKey()
		for _, keys := range [][]string{{string(old), fresh}, {"half a fi"}, {fresh, string(old)}, {fresh}} {
			for host := 1; host <= 5; host++ {
				p.setKeys(host, keys...)
				p.throughout(3*time.Second, allHealthy, p.r1, p.r2)
			}
		}
		before := testutil.ToFloat64(p.us.dropped)
		stale := p.start(6, "mars") // with the old key
		p.throughout(10*time.Second, allHealthy, p.r1, p.r2)
		if testutil.ToFloat64(p.us.dropped) == before {
			p.Error("connections with the old key were not counted")
		}
		before = testutil.ToFloat64(p.r1.dropped)
		stale.forward(probe{Path: []netip.AddrPort{p.r1.address}})
		time.Sleep(time.Second)
		if got := testutil.ToFloat64(p.r1.dropped) - before; got != 1 {
			p.Errorf("a packet with the old key was counted %v times", got)
		}
	})
}

func TestRosterForgetsAfterAWeek(t *testing.T) {
	r, start := newRoster(), time.Now()
	r.merge([]card{{ID: "a", Region: Region{Name: "eu"}, Silent: time.Hour}}, start)
	other := newRoster()
	other.merge(r.cards(start.Add(memory-2*time.Hour)), start) // its clock is days behind
	if len(other.cards(start)) != 1 || len(other.cards(start.Add(2*time.Hour))) != 0 {
		t.Error("passing a card on changed when it is forgotten")
	}
}

func TestBadConfig(t *testing.T) {
	key := []string{NewKey()}
	for want, c := range map[string]Config{
		"keys: gossip is always encrypted": {Listen: "0"},
		"keys: key 2 is not 32 bytes":      {Listen: "0", Keys: []string{key[0], "c2VjcmV0"}},
		"key-file: open":                   {Listen: "0", KeyFile: filepath.Join(t.TempDir(), "none")},
		"join[0]: \"eu\" is not a host":    {Listen: "0", Keys: key, Join: []string{"eu"}},
		"listen: \"eu\" is not a host":     {Listen: "eu", Keys: key},
		"advertise: a member that listens": {Listen: "0.0.0.0:0", Keys: key},
	} {
		if _, err := JoinAsRouter(c, slog.New(slog.DiscardHandler)); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "c2VjcmV0") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
