package georouter

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

func ask(r *Router, peer, query string, forwardedFor ...string) (status int, answer lookup.Answer) {
	request := httptest.NewRequest(http.MethodGet, lookup.Path+"?"+query, nil)
	request.RemoteAddr, request.Header["X-Forwarded-For"] = netip.AddrPortFrom(netip.MustParseAddr(peer), 1).String(), forwardedFor
	response := httptest.NewRecorder()
	r.serveLookup(response, request)
	_ = json.Unmarshal(response.Body.Bytes(), &answer)
	return response.Code, answer
}

// summary lists the regions to use, then (those unavailable), then -those excluded.
func summary(a lookup.Answer) string {
	var words []string
	for _, r := range a.Regions {
		words = append(words, r.Name)
	}
	for _, r := range a.Unavailable {
		words = append(words, "("+r.Name+")")
	}
	for _, r := range a.Excluded {
		words = append(words, "-"+r.Name)
	}
	return strings.Join(words, " ")
}

func TestLookup(t *testing.T) {
	const stranger, office, berlin = "172.16.0.1", "10.1.1.1", "198.51.100.1"
	for _, tc := range []struct{ name, states, client, query, want, why string }{
		{"unknown address", "", stranger, "", "us eu-west asia eu-central", "healthy; choice 1 in the default order"},
		{"IPv6 with an IPv4 database", "", "2001:db8:b::1", "", "us eu-west asia eu-central", ""},
		{"network's order", "", office, "", "eu-west us asia eu-central", "choice 1 for the client's network"},
		{"IPv6 network", "", "2001:db8:a::7", "", "eu-west us asia eu-central", ""},
		{"mapped address", "", "::ffff:10.1.1.1", "", "eu-west us asia eu-central", ""},
		{"longest prefix, with a position", "", "10.2.0.1", "", "asia eu-central eu-west us", "432 km away"},
		{"GeoIP position", "", "198.51.100.200", "", "asia eu-central eu-west us", "km away"},
		{"GeoIP country", "", "203.0.113.9", "", "eu-central us eu-west asia", "for the client's country"},
		{"own position beats GeoIP", "", "198.51.100.200", "position=40.7,-74", "us eu-west eu-central asia", ""},
		{"measurements beat the map", "", office, "rtt=us:5&rtt=eu-west:90", "us eu-west asia eu-central", "round trip of 5ms"},
		{"unmeasured keeps its place", "", office, "rtt=us:90&rtt=asia:5", "eu-west asia us eu-central", ""},

		{"stays for 9 ms", "", office, "rtt=eu-west:1&rtt=us:10&current=us", "us eu-west asia eu-central", "no other is clearly better"},
		{"stays for 15%", "", office, "rtt=eu-west:170&rtt=us:200&current=us", "us eu-west asia eu-central", ""},
		{"moves for 25%", "", office, "rtt=eu-west:150&rtt=us:200&current=us", "eu-west us asia eu-central", ""},
		{"stays for 150 km", "", stranger, "position=51.5,-0.1&current=eu-central", "eu-central eu-west us asia", ""},
		{"moves for an ocean", "", stranger, "position=51.5,-0.1&current=us", "eu-west eu-central us asia", ""},
		{"follows the map home", "", office, "current=us", "eu-west us asia eu-central", ""},
		{"default order moves nobody", "", stranger, "current=asia", "asia us eu-west eu-central", ""},
		{"leaves a draining region", "us:draining", stranger, "current=us", "eu-west asia eu-central (us)", ""},

		{"unwell regions leave", "eu-west:unwritable us:unreachable", office, "", "asia eu-central (eu-west) (us)", ""},
		{"draining beats dead", "all:unreachable asia:draining", office, "", "asia (eu-west) (us) (eu-central)", "no allowed region is healthy"},
		{"all down gives all", "all:unreachable", office, "", "eu-west us asia eu-central", "no allowed region is healthy"},

		{"home and standby", "", stranger, "namespace=SHOP-DE", "eu-west eu-central", ""},
		{"residency by namespace", "", stranger, "namespace=Shop-EU&current=us&rtt=us:1", "eu-west eu-central -us", ""},
		{"residency by country", "", berlin, "position=35,139", "eu-central eu-west -asia -us", ""},
		{"residency when all allowed are down", "eu-west:unreachable eu-central:unreachable", stranger, "namespace=shop-eu", "eu-west eu-central -us", ""},
		{"rules that agree on nothing", "", "10.3.3.17", "namespace=shop-eu", "403 -eu-central -eu-west -us", ""},
		{"standby that would pass messages to a forbidden home", "", "10.3.3.17", "namespace=shop-asia", "403 -asia -us", ""},
		{"allowed region not heard of", "", "10.4.0.1", "", "503 -asia -eu-central -eu-west -us", ""},

		{"just started", "none", office, "", "503", ""},
		{"unknown namespace", "", office, "namespace=other", "404", ""},
		{"misspelt parameter", "", office, "namepsace=shop-eu", "400", ""},
		{"unreadable parameter", "", office, "namespace=shop-eu;x", "400", ""},
		{"repeated parameter", "", office, "namespace=shop-us&namespace=shop-eu", "400", ""},
		{"position off the globe", "", office, "position=NaN,0", "400", ""},
		{"negative round trip", "", office, "rtt=us:-1", "400", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			status, answer := ask(serveWorld(t, tc.states), tc.client, tc.query)
			if got := strings.TrimSpace(strings.TrimPrefix(fmt.Sprint(status, " ", summary(answer)), "200")); got != tc.want {
				t.Fatalf("got %q, want %q", got, tc.want)
			}
			if tc.why != "" && !strings.Contains(answer.Regions[0].Why, tc.why) {
				t.Errorf("the reason is %q, want %q", answer.Regions[0].Why, tc.why)
			}
		})
	}
}

func TestForwardedForCountsOnlyFromProxies(t *testing.T) {
	r := serveWorld(t, "")
	for _, tc := range []struct {
		peer    string
		headers []string
		want    string
	}{
		{"172.16.0.1", []string{"10.1.1.1"}, "172.16.0.1"},
		{"127.0.0.1", nil, "127.0.0.1"},
		{"127.0.0.1", []string{"10.2.0.1, 10.1.1.1:4711"}, "10.1.1.1"},
		{"127.0.0.1", []string{"10.2.0.1, [2001:db8::9]:80", "10.9.9.9"}, "2001:db8::9"},
	} {
		if _, answer := ask(r, tc.peer, "", tc.headers...); answer.Client.String() != tc.want {
			t.Errorf("%s says %q: ranked for %v, want %s", tc.peer, tc.headers, answer.Client, tc.want)
		}
	}
	// This client could be anywhere, so every rule applies, and here they agree on no region.
	if status, _ := ask(r, "127.0.0.1", "", "10.1.1.1, unknown"); status != http.StatusForbidden {
		t.Errorf("an unreadable address got status %d", status)
	}
}

func TestRankingProperties(t *testing.T) {
	names := []string{"asia", "eu-central", "eu-west", "us"}
	some := rapid.SliceOfDistinct(rapid.SampledFrom(names), rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		regions := world("")
		for i := range regions {
			regions[i].Health = rapid.SampledFrom([]lookup.Health{lookup.Healthy, lookup.Draining, lookup.Unwritable, lookup.Unreachable}).Draw(t, "health")
		}
		q := &question{fences: rapid.SliceOfN(some, 0, 2).Draw(t, "fences"), prefer: some.Draw(t, "prefer"), defaultOrder: some.Draw(t, "default")}
		q.Current = rapid.SampledFrom(names).Draw(t, "current")
		q.Position = rapid.SampledFrom([]*Position{nil, &dublin, &tokyo}).Draw(t, "position")
		q.RoundTrips = rapid.MapOf(rapid.SampledFrom(names), rapid.SampledFrom([]time.Duration{0, 5e6, 9e7, 1e8})).Draw(t, "round trips")

		answer := q.explain(rank(regions, q))
		for _, r := range answer.Allowed() {
			if slices.ContainsFunc(q.fences, func(fence []string) bool { return !slices.Contains(fence, r.Name) }) {
				t.Fatalf("%s is outside a fence", r.Name)
			}
			if r.Health == lookup.Healthy && slices.ContainsFunc(answer.Regions, func(o lookup.Region) bool { return o.Health != lookup.Healthy }) {
				t.Fatalf("an unwell region is offered while %s is healthy", r.Name)
			}
		}
		if len(answer.Allowed())+len(answer.Excluded) != len(regions) || len(answer.Regions) == 0 && len(answer.Unavailable) > 0 {
			t.Fatalf("regions went missing: %s", summary(answer))
		}
		if other := q.explain(rank(rapid.Permutation(regions).Draw(t, "order"), q)); !reflect.DeepEqual(other.Allowed(), answer.Allowed()) {
			t.Fatalf("the order of the input changed %s to %s", summary(answer), summary(other))
		}
		if len(answer.Regions) > 0 {
			q.Current = answer.Regions[0].Name
			if again := q.explain(rank(regions, q)); again.Regions[0].Name != q.Current {
				t.Fatalf("a client that obeyed %s is moved again: %s", summary(answer), summary(again))
			}
		}
	})
}

func TestTrieAgreesWithASearch(t *testing.T) {
	address := rapid.Custom(func(t *rapid.T) netip.Addr { return netip.AddrFrom4([4]byte{rapid.Byte().Draw(t, "first")}) })
	rapid.Check(t, func(t *rapid.T) {
		tree, values := newTrie(), map[netip.Prefix]int{}
		for i, ip := range rapid.SliceOf(address).Draw(t, "networks") {
			prefix, _ := ip.Prefix(rapid.IntRange(0, 8).Draw(t, "bits"))
			values[prefix] = i + 1
			tree.set(CIDR(prefix), i+1)
		}
		search := func(ip netip.Addr) int {
			for bits := 8; bits >= 0; bits-- {
				if prefix, _ := ip.Prefix(bits); values[prefix] != 0 {
					return values[prefix]
				}
			}
			return 0
		}
		ip := address.Draw(t, "client")
		got, scope := tree.find(ip)
		for first := range 256 {
			if other := netip.AddrFrom4([4]byte{byte(first)}); netip.PrefixFrom(ip, scope).Contains(other) && search(other) != got {
				t.Fatalf("%v/%d gave %d, but %v is in network %d", ip, scope, got, other, search(other))
			}
		}
	})
}

func TestClientTriesEachRouter(t *testing.T) {
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	client, err := lookup.NewClient([]string{silent.URL, "http://" + serveWorld(t, "none").Addr(), "http://" + serveWorld(t, "eu-west:unreachable").Addr()}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	answer, err := client.Lookup(t.Context(), lookup.Query{Namespace: "shop-eu", Position: &dublin, RoundTrips: map[string]time.Duration{"eu-central": 12500 * time.Microsecond}})
	if err != nil {
		t.Fatal(err)
	}
	home, _ := answer.Home()
	if standbys := answer.Standbys(); home.Name != "eu-west" || len(standbys) != 1 || standbys[0].Why != "healthy; a measured round trip of 12.5ms" {
		t.Errorf("got %+v", answer)
	}
}

func TestClientIsToldOfResidency(t *testing.T) {
	c, _ := load(t, gossipYAML+"listen: 0\nresidency: [{regions: asia}]")
	client, _ := lookup.NewClient([]string{"http://" + serve(t, c, func() []gossip.Status { return world("") }).Addr()}, nil)
	defer client.Close()
	if _, err := client.Lookup(t.Context(), lookup.Query{Namespace: "shop-eu"}); !errors.Is(err, lookup.ErrForbidden) {
		t.Errorf("got %v", err)
	}
}
