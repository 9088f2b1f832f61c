package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/georouter"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/primary"
)

// routed is a pair, a third region, and a router that says what the test tells it to.
type routed struct {
	*pair
	toThird *impair.Proxy
	router  *httptest.Server
	answer  atomic.Pointer[lookup.Answer]
	query   atomic.Pointer[lookup.Query]
}

func newRouted(t *testing.T, standbys ...string) *routed {
	r := &routed{pair: newPair(t)}
	r.toThird = proxy(t, brokertest.Start(t, primary.Config{
		Namespace: "shop-asia", TransferQueues: primary.TransferQueues{Count: 1},
		SecondaryFor: []primary.Partner{{Namespace: primaryName, Connection: through(r.home, r.primary).Reveal()}},
	}))
	r.rank(standbys...)
	r.router = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.query.Store(new(must(lookup.ParseQuery(request.URL.Query()))))
		answer := r.answer.Load()
		if len(answer.Regions) == 0 {
			w.WriteHeader(http.StatusForbidden)
		}
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(r.router.Close)
	return r
}

func (r *routed) rank(standbys ...string) {
	ways := map[string]*impair.Proxy{"eu": r.toPrimary, "us": r.toSecondary, "asia": r.toThird}
	answer := lookup.Answer{Namespace: primaryName}
	for _, name := range append([]string{"eu"}, standbys...) {
		answer.Regions = append(answer.Regions, lookup.Region{
			Name: name, Namespace: "shop-" + name, Endpoints: []string{"amqp://" + ways[name].Addr()}, Health: lookup.Healthy,
		})
	}
	r.answer.Store(&answer)
}

func (r *routed) client(changes ...func(*client.Options)) *client.Client {
	options := client.Options{HoldDown: 10 * time.Millisecond, LateAfter: 5 * time.Second, LookupEvery: 50 * time.Millisecond}
	for _, change := range changes {
		change(&options)
	}
	_, key, _ := strings.Cut(r.primaryString.Reveal(), ";")
	c := must(client.NewRouted([]string{r.router.URL}, primaryName, key, &options))
	r.clients = append(r.clients, c)
	r.t.Cleanup(func() { _ = c.Close(briefly(r.t)) })
	return c
}

func briefly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func (r *routed) awaitStandby(c *client.Client, name string) {
	r.t.Helper()
	r.await(c, "sessions", "standby "+name, func(d client.DestinationState) bool { return d.StandbyRegion == name && d.Secondary.Up })
}

func (r *routed) awaitQuery(what string, holds func(*lookup.Query) bool) {
	r.t.Helper()
	eventually(r.t, func() error {
		if q := r.query.Load(); q == nil || !holds(q) {
			return fmt.Errorf("want a query with %s, have %+v", what, q)
		}
		return nil
	})
}

func TestRouterHearsTheRoundTrips(t *testing.T) {
	t.Parallel()
	r := newRouted(t, "us", "asia")
	const far = 100 * time.Millisecond
	r.toSecondary.Apply(impair.Effect{Delay: far})
	r.client()
	r.awaitQuery("every region measured", func(q *lookup.Query) bool {
		return q.Namespace == primaryName && len(q.RoundTrips) == 3 && q.RoundTrips["us"] >= far && q.RoundTrips["asia"] < q.RoundTrips["us"]
	})
}

func TestStandbyChangesOnlyOnceItsBacklogIsHome(t *testing.T) {
	t.Parallel()
	r := newRouted(t, "us", "asia")
	c := r.client()
	s := r.sender(c, "sessions")
	r.awaitStandby(c, "us")
	check(t, r.syphon.Pause(t.Context()))
	end := r.cutOff(dead)
	send(t, s, inSession("1"))

	// Parked in asia, whose syphon runs, the second would overtake the first.
	r.rank("asia", "us")
	r.awaitQuery("asia in use", func(q *lookup.Query) bool { return q.Current == "asia" })
	send(t, s, inSession("2"))
	r.awaitStandby(c, "us")

	r.syphon.Resume()
	end()
	r.awaitStandby(c, "asia")
	r.cutOff(dead)
	send(t, s, inSession("3"))
	r.awaitBodies("sessions", "1", "2", "3")
}

func TestLastAnswerServesWhileRoutersAreDown(t *testing.T) {
	t.Parallel()
	r := newRouted(t, "asia", "us")
	c := r.client()
	s := r.sender(c, "sessions")
	r.router.Close()
	eventually(t, func() error {
		if c.State().LookupErr == nil {
			return errors.New("the lookup still works")
		}
		return nil
	})
	r.toThird.Apply(dead)
	r.awaitStandby(c, "us")
	r.cutOff(dead)
	send(t, s, inSession("1"))
	r.awaitBodies("sessions", "1")
}

func TestResidencyEndsTheUseOfARegion(t *testing.T) {
	t.Parallel()
	r := newRouted(t, "us")
	c := r.client()
	s := r.sender(c, "orders")
	r.answer.Store(&lookup.Answer{Excluded: []lookup.Exclusion{{Name: "eu", Why: "not from there"}}})
	r.await(c, "orders", "no link", func(d client.DestinationState) bool { return !d.Primary.Up && !d.Secondary.Up })
	if err := s.SendMessage(t.Context(), text("x"), nil); !errors.Is(err, client.ErrUnauthorized) || !strings.Contains(err.Error(), "not from there") {
		t.Errorf("got %v", err)
	}
}

func TestRouterCannotTurnTLSOff(t *testing.T) {
	t.Parallel()
	r := newRouted(t, "us")
	r.primaryString.Plain = false
	c := r.client()
	must(c.NewSender("orders", nil))
	r.await(c, "orders", "a refusal of the endpoint", func(d client.DestinationState) bool {
		return d.Primary.Err != nil && strings.Contains(d.Primary.Err.Error(), "without TLS")
	})
	if _, err := client.NewRouted([]string{"http://router.invalid"}, primaryName, r.primaryString.Reveal(), nil); err == nil || !strings.Contains(err.Error(), "https://") {
		t.Errorf("with a plain router: %v", err)
	}
}

func TestRealRouterLeadsTheClientThroughAnOutage(t *testing.T) {
	t.Parallel()
	keys := []string{gossip.NewKey()}
	router := must(georouter.Start(georouter.Config{Gossip: georouter.Gossip{Listen: "0", Keys: keys}}))
	t.Cleanup(func() { router.Close() })
	p := newPair(t, func(first, second *primary.Config) {
		first.Region, second.Region = &primary.Region{Name: "eu"}, &primary.Region{Name: "us"}
		first.Gossip = &primary.Gossip{Listen: "0", Keys: keys, Join: []string{router.GossipAddr()}}
		second.Gossip = first.Gossip
	})
	c := must(client.NewRouted([]string{"http://" + router.Addr()}, primaryName, p.primary.ConnectionString(), nil))
	defer c.Close(t.Context())
	s := p.sender(c, "orders")
	send(t, s, text("direct"))
	p.awaitBodies("orders", "direct")
	check(t, p.primary.Close())
	send(t, s, text("parked"))
	if state := stateOf(c, "orders"); state.Route != client.Parked || state.StandbyRegion != "us" {
		t.Errorf("%+v", state)
	}
}

func TestClientFindsWebSocketsByItself(t *testing.T) {
	t.Parallel()
	for _, block := range []impair.Effect{dead, blackHole} {
		p := newPair(t)
		p.toPrimary.Apply(block)
		p.toSecondary.Apply(dead)
		c := p.client(func(o *client.Options) {
			o.WebSocketPort, o.Namespace = int(netip.MustParseAddrPort(p.primary.Addr()).Port()), primaryName
			o.CanaryEvery = -1
		})
		send(t, must(c.NewSender("orders", nil)), text("through"))
		p.awaitBodies("orders", "through")
	}
}
