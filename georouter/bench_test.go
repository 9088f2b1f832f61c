package georouter

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

// withMaps times one answer, from the request to its bytes, for clients scattered over CIDR maps
// of three sizes.
func withMaps(b *testing.B, answer func(r *Router, client netip.Addr)) {
	for _, size := range []int{10, 10_000, 1_000_000} {
		b.Run(fmt.Sprint(size, "-networks"), func(b *testing.B) {
			c, _ := load(b, worldYAML)
			c.Residency, c.Networks = c.Residency[:1], []Network{{Prefer: []string{"eu-west", "us"}}}
			random, regions := rand.New(rand.NewPCG(1, 1)), world("")
			for range size {
				n := random.Uint32()
				c.Networks[0].CIDR = append(c.Networks[0].CIDR, CIDR(netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(n), byte(n >> 8), byte(n >> 16)}), 24)))
			}
			r := serve(b, c, func() []gossip.Status { return regions })
			b.ReportAllocs()
			for b.Loop() {
				answer(r, netip.Prefix(c.Networks[0].CIDR[random.IntN(size)]).Addr())
			}
		})
	}
}

func BenchmarkLookup(b *testing.B) {
	request := httptest.NewRequest(http.MethodGet, lookup.Path+"?namespace=shop-eu&current=eu-west", nil)
	withMaps(b, func(r *Router, client netip.Addr) {
		request.RemoteAddr = netip.AddrPortFrom(client, 1).String()
		r.serveLookup(&httptest.ResponseRecorder{}, request)
	})
}

func BenchmarkDNS(b *testing.B) {
	packet, _ := query("devices", dns.TypeA, "").SetEdns0(maxDatagram, false).Pack()
	withMaps(b, func(r *Router, client netip.Addr) {
		var m dns.Msg
		_ = m.Unpack(packet)
		_, _ = r.resolve(&m, client).Pack()
	})
}
