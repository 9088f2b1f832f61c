package paired

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/remote"
)

// AtlasConfig describes an [Atlas]. Only Routers and Namespace are required.
type AtlasConfig struct {
	Routers   []string
	Namespace string
	// TLS is for routers and brokers alike.
	TLS *tls.Config
	// AllowPlain admits amqp:// endpoints, and http:// routers beyond loopback.
	// Either would let someone on the path collect tokens.
	AllowPlain bool
	// Fallback is for measuring round trips, and must not be a pair's.
	Fallback *remote.Fallback
	// Every is the time between lookups; 10 s.
	Every time.Duration
	// Nearest says that the user acts on [View.StandbyIsNearer], so that it is
	// the first region, and not the standby, that must not change on a whim.
	Nearest bool
	// Last is an answer to start from, and Keep hears of each later one.
	Last   lookup.Answer
	Keep   func(lookup.Answer)
	Logger *slog.Logger
}

// Atlas follows the routers' word on where a namespace's regions are, and
// carries on from their last answer while none gives another. It holds no
// credential, so any number of pairs can share one.
type Atlas struct {
	config  AtlasConfig
	routers *lookup.Client
	view    atomic.Pointer[View]
	nudge   chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	answer  lookup.Answer
	home    string
	places  map[string]*place // even those that answers no longer name: sends may be parked there
	problem error             // why the last lookup failed
}

// place is what is known of one region.
type place struct {
	endpoints  []lookup.Endpoint
	failures   int  // which also picks the endpoint to try
	doubted    bool // we could not connect, whatever the routers say
	roundTrip  time.Duration
	measuredAt time.Time
}

// View is the regions to use, by name, at one moment.
type View struct {
	// Home and Standby are "" if there is none.
	Home, Standby   string
	StandbyIsNearer bool
	// Problem is why the last lookup failed, if it did.
	Problem error

	endpoints map[string]lookup.Endpoint
	asked     bool // a lookup has ended, or there was an answer to start from
	changed   chan struct{}
}

// Changed is closed once there is a later view.
func (v *View) Changed() <-chan struct{} { return v.changed }

// Follow starts an atlas. It asks the routers in the background.
func Follow(config AtlasConfig) (*Atlas, error) {
	if config.Namespace == "" {
		return nil, errors.New("routers need the namespace's name")
	}
	routers, err := lookup.NewClient(config.Routers, config.TLS)
	if err != nil {
		return nil, err
	}
	for _, router := range config.Routers {
		at, _ := url.Parse(router)
		ip, _ := netip.ParseAddr(at.Hostname())
		if at.Scheme != "https" && !config.AllowPlain && !ip.IsLoopback() && at.Hostname() != "localhost" {
			return nil, fmt.Errorf("router %s decides where tokens are sent, so it must be reached by https://", at.Host)
		}
	}
	config.Every, config.Logger = cmp.Or(config.Every, 10*time.Second), cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	a := &Atlas{config: config, routers: routers, nudge: make(chan struct{}, 1), places: map[string]*place{}}
	a.view.Store(&View{changed: make(chan struct{})})
	if len(config.Last.Regions) > 0 {
		a.update(func() { a.adopt(config.Last) })
	}
	ctx, stop := context.WithCancel(context.Background())
	a.stop = stop
	a.running.Go(func() { a.follow(ctx) })
	return a, nil
}

// Close stops the atlas.
func (a *Atlas) Close() {
	a.stop()
	a.running.Wait()
	a.routers.Close()
}

// View returns the current view.
func (a *Atlas) View() *View { return a.view.Load() }

// Await returns the current view, once the first lookup has ended.
func (a *Atlas) Await(ctx context.Context) (*View, error) {
	for {
		v := a.View()
		if v.asked {
			return v, nil
		}
		select {
		case <-v.changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Aim points config at the named region.
func (v *View) Aim(config *remote.Config, region string) error {
	endpoint, known := v.endpoints[region]
	switch {
	case known:
		config.Connection.Host = net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port)))
		config.Connection.Plain = endpoint.Scheme == "amqp"
		return nil
	case errors.Is(v.Problem, lookup.ErrForbidden):
		return fmt.Errorf("%w: %w", fault.Unauthorized, v.Problem)
	case region != "":
		return fmt.Errorf("region %q has no endpoint that may be used; one without TLS must be allowed by name", region)
	case v.Problem != nil:
		return fmt.Errorf("no router has named the region: %w", v.Problem)
	}
	return errors.New("the routers name no such region for the namespace")
}

// Doubt reports that a region could not be reached. Its next endpoint is tried,
// and as a standby it ranks last until it answers again.
func (a *Atlas) Doubt(region string) {
	a.update(func() {
		p := a.places[region]
		if p != nil {
			p.failures++
		}
		if p != nil && p.doubted {
			return // the routers have been asked since
		} else if p != nil {
			p.doubted = true
		}
		select {
		case a.nudge <- struct{}{}:
		default:
		}
	})
}

// adopt needs a.mu.
func (a *Atlas) adopt(answer lookup.Answer) {
	a.answer = answer
	if home, named := answer.Home(); named { // a router that has just started may not know of one that is down
		a.home = home.Name
	}
	for _, excluded := range answer.Excluded {
		delete(a.places, excluded.Name)
	}
	for _, region := range answer.Allowed() {
		p := cmp.Or(a.places[region.Name], new(place))
		p.endpoints = nil
		for _, text := range region.Endpoints {
			var e lookup.Endpoint
			if e.UnmarshalText([]byte(text)) == nil && (e.Scheme == "amqps" || a.config.AllowPlain) {
				p.endpoints = append(p.endpoints, e)
			}
		}
		a.places[region.Name] = p
	}
}

// update makes a change under the lock, and publishes the view that results.
func (a *Atlas) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	v := &View{Home: a.home, Problem: a.problem, endpoints: map[string]lookup.Endpoint{}, asked: true, changed: make(chan struct{})}
	for name, p := range a.places {
		if len(p.endpoints) > 0 {
			v.endpoints[name] = p.endpoints[p.failures%len(p.endpoints)]
		}
	}
	for _, region := range a.answer.Standbys() {
		p, best := a.places[region.Name], a.places[v.Standby]
		if len(p.endpoints) > 0 && (best == nil || best.doubted && (!p.doubted || p.failures < best.failures)) {
			v.Standby = region.Name
		}
	}
	for _, region := range a.answer.Regions {
		if region.Name == v.Standby {
			v.StandbyIsNearer = !a.places[v.Standby].doubted
		} else if region.Name == v.Home {
			break
		}
	}
	old := a.view.Swap(v)
	close(old.changed)
	if old.Home != v.Home || old.Standby != v.Standby {
		a.config.Logger.Info("regions chosen", "home", v.Home, "standby", v.Standby)
	}
}
