package georouter

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/twinbus/twinbus/internal/gossip"
)

const origin = "bus.example.com."

func query(name string, kind uint16, subnet string) *dns.Msg {
	if !strings.HasSuffix(name, ".") {
		name = strings.TrimPrefix(name+"."+origin, ".")
	}
	m := new(dns.Msg).SetQuestion(name, kind)
	if subnet != "" {
		prefix := netip.MustParsePrefix(subnet)
		option := &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 2, SourceNetmask: uint8(prefix.Bits()), Address: prefix.Addr().AsSlice()}
		if prefix.Addr().Is4() {
			option.Family = 1
		}
		m.SetEdns0(maxDatagram, false).IsEdns0().Option = []dns.EDNS0{option}
	}
	return m
}

func exchange(t *testing.T, network, server string, m *dns.Msg) *dns.Msg {
	t.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: 10 * time.Second}).Exchange(m, server)
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

// describe gives a reply's code, its answers, +its glue and /its subnet's scope.
func describe(m *dns.Msg) string {
	words := []string{dns.RcodeToString[m.Rcode]}
	data := func(r dns.RR) string { return strings.TrimPrefix(r.String(), r.Header().String()) }
	for _, r := range m.Answer {
		words = append(words, data(r))
	}
	for _, r := range m.Ns {
		words = append(words, dns.TypeToString[r.Header().Rrtype])
	}
	for _, r := range m.Extra {
		if options, isOPT := r.(*dns.OPT); !isOPT {
			words = append(words, "+"+data(r))
		} else if len(options.Option) > 0 {
			words = append(words, fmt.Sprint("/", options.Option[0].(*dns.EDNS0_SUBNET).SourceScope))
		}
	}
	return strings.Join(words, ", ")
}

func TestDNS(t *testing.T) {
	const office = "10.1.1.0/24"
	for _, tc := range []struct {
		about, states, name string
		kind                uint16
		subnet, want        string
	}{
		{"resolver's own address", "", "devices", dns.TypeA, "", "NOERROR, 192.0.2.3"},
		{"any case", "", "DeViCeS.BUS.example.com.", dns.TypeA, "", "NOERROR, 192.0.2.3"},
		{"client subnet", "", "devices", dns.TypeA, office, "NOERROR, 192.0.2.1, /15"},
		{"IPv6 subnet and address", "", "devices", dns.TypeAAAA, "2001:db8:a::/56", "NOERROR, 2001:db8::1, /128"},
		{"subnet withheld", "", "devices", dns.TypeA, "0.0.0.0/0", "NOERROR, 192.0.2.3, /0"},
		{"GeoIP sets the scope", "", "devices", dns.TypeA, "198.51.100.0/25", "NOERROR, 192.0.2.2, /25"},
		{"host name", "", "devices", dns.TypeA, "10.2.0.0/24", "NOERROR, asia.example.net., /16"},
		{"alias answers every type", "", "devices", dns.TypeTXT, "10.2.0.0/24", "NOERROR, asia.example.net., /16"},
		{"dead region leaves", "us:unreachable", "devices", dns.TypeA, "", "NOERROR, 192.0.2.1"},
		{"all down gives all", "all:unreachable", "devices", dns.TypeA, "", "NOERROR, 192.0.2.3, 192.0.2.1, 192.0.2.2"},
		{"one set for ANY", "", "devices", dns.TypeANY, office, "NOERROR, 192.0.2.1, /15"},
		{"one region, though down", "eu-west:unreachable", "eu-west.devices", dns.TypeA, "", "NOERROR, 192.0.2.1"},
		{"services in order", "eu-west:draining", "_amqps._tcp.devices", dns.TypeSRV, "",
			"NOERROR, 1 1 443 us.devices.bus.example.com., 2 1 5671 asia.example.net., 3 1 5671 eu-central.devices.bus.example.com., +192.0.2.3, +192.0.2.2"},
		{"plain services", "", "_amqp._tcp.devices", dns.TypeSRV, "", "NOERROR, 2 1 5000 eu-west.devices.bus.example.com., +192.0.2.1, +2001:db8::1"},

		{"targets, within residency", "", "orders", dns.TypeA, "", "NOERROR, 192.0.2.11"},
		{"residency when all allowed are down", "all:unreachable us:healthy", "orders", dns.TypeA, "", "NOERROR, 192.0.2.11, 192.0.2.12"},
		{"forbidden region by name", "", "us.orders", dns.TypeA, "", "REFUSED"},
		{"rule for part of the subnet", "", "devices", dns.TypeA, "10.3.3.0/24", "NOERROR, 192.0.2.3, /28"},
		{"nothing allowed", "", "orders", dns.TypeA, "10.3.3.0/24", "REFUSED, /28"},
		{"standby for an allowed home", "", "tokyo", dns.TypeA, "", "NOERROR, 192.0.2.23"},
		{"standby for a forbidden home", "", "tokyo", dns.TypeA, "10.3.3.16/28", "REFUSED, /28"},

		{"SOA", "", "", dns.TypeSOA, office, "NOERROR, ns1.bus.example.com. hostmaster.bus.example.com. 1 7200 1800 1209600 5, /0"},
		{"NS", "", "", dns.TypeNS, "", "NOERROR, ns1.bus.example.com., ns.example.net., +192.0.2.53"},
		{"nameserver", "none", "ns1", dns.TypeA, "", "NOERROR, 192.0.2.53"},
		{"no such type", "", "devices", dns.TypeAAAA, "", "NOERROR, SOA"},
		{"no address at the apex", "", "", dns.TypeA, "", "NOERROR, SOA"},
		{"empty name above others", "", "_tcp.devices", dns.TypeSRV, "", "NOERROR, SOA"},
		{"no such name", "", "other", dns.TypeA, "", "NXDOMAIN, SOA"},
		{"no such region", "", "mars.devices", dns.TypeA, "", "NXDOMAIN, SOA"},
		{"no such service", "", "_http._tcp.devices", dns.TypeSRV, "", "NXDOMAIN, SOA"},
		{"just started", "none", "devices", dns.TypeA, "", "SERVFAIL"},
		{"another zone", "", "devices.notbus.example.com.", dns.TypeA, "", "REFUSED"},
		{"the root", "", ".", dns.TypeNS, "", "REFUSED"},
		{"zone transfer", "", "", dns.TypeAXFR, "", "REFUSED"},
	} {
		t.Run(tc.about, func(t *testing.T) {
			r := serveWorld(t, tc.states)
			for _, network := range []string{"udp", "tcp"} {
				reply := exchange(t, network, r.DNSAddr(), query(tc.name, tc.kind, tc.subnet))
				if got := describe(reply); got != tc.want {
					t.Errorf("%s: got %q, want %q", network, got, tc.want)
				}
				if reply.Authoritative != strings.HasPrefix(tc.want, "N") || reply.RecursionAvailable {
					t.Errorf("%s: wrong flags: %v", network, &reply.MsgHdr)
				}
				if strings.Contains(tc.name, "devices") && len(reply.Answer) > 0 && reply.Answer[0].Header().Ttl != 5 {
					t.Errorf("%s: wrong TTL: %v", network, reply.Answer[0])
				}
			}
		})
	}
}

func TestLongAnswerIsTruncatedOnlyOverUDP(t *testing.T) {
	c, _ := load(t, worldYAML)
	regions := world("")
	for i := range 100 {
		regions[3].Endpoints = append(regions[3].Endpoints, Endpoint{Scheme: "amqp", Host: fmt.Sprint("192.0.2.", 100+i), Port: 1})
	}
	r := serve(t, c, func() []gossip.Status { return regions })
	if reply := exchange(t, "udp", r.DNSAddr(), query("devices", dns.TypeA, "")); !reply.Truncated {
		t.Error("not truncated")
	}
	if reply := exchange(t, "tcp", r.DNSAddr(), query("devices", dns.TypeA, "")); reply.Truncated || len(reply.Answer) != 101 {
		t.Errorf("%d answers over TCP", len(reply.Answer))
	}
}

func TestLaterEDNSVersion(t *testing.T) {
	m := query("devices", dns.TypeA, "").SetEdns0(maxDatagram, false)
	m.IsEdns0().SetVersion(1)
	if reply := exchange(t, "udp", serveWorld(t, "").DNSAddr(), m); reply.Rcode != dns.RcodeBadVers || len(reply.Answer) > 0 {
		t.Errorf("got %v", reply)
	}
}

func TestMalformedQueriesAreDroppedAndCounted(t *testing.T) {
	r := serveWorld(t, "")
	conn, err := net.Dial("udp", r.DNSAddr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	pack := func(m *dns.Msg) []byte {
		packed, _ := m.Pack()
		return packed
	}
	good := pack(query("devices", dns.TypeA, ""))
	malformed := [][]byte{
		good[:5], good[:12], good[:20], pack(new(dns.Msg)), pack(new(dns.Msg).SetReply(query("devices", dns.TypeA, ""))),
		pack(query("devices", dns.TypeA, "").SetEdns0(512, false).SetEdns0(512, false)),
	}
	for _, packet := range malformed {
		_, _ = conn.Write(packet)
	}
	eventually(t, func() bool { return testutil.ToFloat64(r.metrics.malformed) == float64(len(malformed)) })
	_, _ = conn.Write(good)
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	if reply, err := (&dns.Conn{Conn: conn}).ReadMsg(); err != nil || describe(reply) != "NOERROR, 192.0.2.3" {
		t.Errorf("the first reply is %v, %v; want the good query's", reply, err)
	}
}

func FuzzDNS(f *testing.F) {
	for _, m := range []*dns.Msg{query("devices", dns.TypeA, "10.1.0.0/16"), query("_amqps._tcp.orders", dns.TypeSRV, "2001:db8::/32"), query("", dns.TypeNS, "")} {
		packed, _ := m.Pack()
		f.Add(packed)
	}
	r := serveWorld(f, "")
	f.Fuzz(func(t *testing.T, packet []byte) {
		var m dns.Msg
		if m.Unpack(packet) != nil {
			return
		}
		if reply := r.resolve(&m, netip.IPv6Loopback()); reply != nil {
			if _, err := reply.Pack(); err != nil {
				t.Errorf("%v: %v", reply, err)
			}
		}
	})
}
