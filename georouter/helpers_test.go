package georouter

import (
	"encoding/binary"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

var (
	dublin    = Position{Latitude: 53.35, Longitude: -6.26}
	frankfurt = Position{Latitude: 50.11, Longitude: 8.68}
	virginia  = Position{Latitude: 38.95, Longitude: -77.45}
	tokyo     = Position{Latitude: 35.68, Longitude: 139.69}
)

// world returns four regions, healthy but for those named in states, as in "eu-west:draining".
func world(states string) []gossip.Status {
	region := func(name, namespace string, at Position, standsByFor string, urls ...string) gossip.Status {
		s := gossip.Status{Health: lookup.Healthy}
		s.Region = gossip.Region{Name: name, Namespace: namespace, Position: &at, StandsByFor: strings.Fields(standsByFor), Endpoints: make([]Endpoint, len(urls))}
		for i, url := range urls {
			if err := s.Endpoints[i].UnmarshalText([]byte(url)); err != nil {
				panic(err)
			}
		}
		for state := range strings.FieldsSeq(states) {
			if who, health, _ := strings.Cut(state, ":"); who == name || who == "all" {
				s.Health = lookup.Health(health)
			}
		}
		return s
	}
	return []gossip.Status{
		region("asia", "shop-asia", tokyo, "", "amqps://asia.example.net"),
		region("eu-central", "shop-de", frankfurt, "shop-eu", "amqps://192.0.2.2"),
		region("eu-west", "shop-eu", dublin, "shop-de", "amqps://192.0.2.1", "amqps://[2001:db8::1]", "amqp://192.0.2.1:5000"),
		region("us", "shop-us", virginia, "shop-eu shop-asia", "amqps://192.0.2.3:443"),
	}
}

const gossipYAML = "gossip: {listen: '127.0.0.1:0', keys: AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=}\n"

const worldYAML = gossipYAML + `
listen: 127.0.0.1:0
proxies: [127.0.0.0/8, 10.9.9.9]
geoip: geo.mmdb
default-order: [us, eu-west]
countries: {NO: [eu-central]}
networks:
  - {cidr: [10.0.0.0/8, "2001:db8:a::/48"], prefer: [eu-west, us]}
  - {cidr: 10.2.0.0/16, position: "35,135"}
residency:
  - {namespaces: shop-eu, regions: [eu-west, eu-central]}
  - {cidr: 10.3.3.16/28, regions: [us]}
  - {countries: DE, regions: [eu-central, eu-west]}
  - {cidr: 10.4.0.0/16, regions: [eu-north]}
dns:
  listen: 127.0.0.1:0
  zone: Bus.Example.com
  nameservers: [{name: ns1.bus.example.com, addresses: 192.0.2.53}, ns.example.net]
  names:
    - devices
    - {name: orders, namespace: shop-eu, targets: {eu-west: "amqps://192.0.2.11", eu-central: "amqps://192.0.2.12", us: "amqps://192.0.2.13"}}
    - {name: tokyo, namespace: shop-asia, targets: {us: "amqps://192.0.2.23"}}
`

func load(t testing.TB, yaml string) (Config, error) {
	dir := t.TempDir()
	for name, content := range map[string][]byte{"router.yaml": []byte(yaml), "geo.mmdb": geoDatabase()} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return LoadConfig(filepath.Join(dir, "router.yaml"))
}

// serve opens a router's ports, with regions in place of gossip.
func serve(t testing.TB, c Config, regions func() []gossip.Status) *Router {
	r := &Router{config: c, regions: regions}
	r.config.Logger = slog.New(slog.DiscardHandler)
	t.Cleanup(func() { _ = r.Close() })
	for _, step := range []func() error{r.prepare, r.openDoors} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func serveWorld(t testing.TB, states string) *Router {
	c, err := load(t, worldYAML)
	if err != nil {
		t.Fatal(err)
	}
	regions := world(states)
	if states == "none" {
		regions = nil
	}
	return serve(t, c, func() []gossip.Status { return regions })
}

// geoDatabase writes a tiny IPv4 database in MaxMind's format.
func geoDatabase() []byte {
	text := func(s string) string { return string([]byte{2<<5 | byte(len(s))}) + s }
	number := func(n int) string { return string(binary.BigEndian.AppendUint32([]byte{6<<5 | 4}, uint32(n))) }
	double := func(f float64) string {
		return string(binary.BigEndian.AppendUint64([]byte{3<<5 | 8}, math.Float64bits(f)))
	}
	object := func(pairs ...string) string {
		encoded := string([]byte{7<<5 | byte(len(pairs)/2)})
		for i := 0; i < len(pairs); i += 2 {
			encoded += text(pairs[i]) + pairs[i+1]
		}
		return encoded
	}
	city := func(country string, latitude, longitude float64) string {
		return object("country", object("iso_code", text(country)), "location", object("latitude", double(latitude), "longitude", double(longitude)))
	}
	tree, data := newTrie(), ""
	for network, record := range map[string]string{
		"198.51.100.0/25":   city("DE", 52.52, 13.40),
		"198.51.100.128/25": city("KR", 37.57, 126.98),
		"203.0.113.0/24":    object("country", object("iso_code", text("NO"))),
	} {
		tree.set(CIDR(netip.MustParsePrefix(network)), len(data)+1)
		data += record
	}
	const separator = 16
	var file []byte
	for _, node := range tree.nodes {
		for _, child := range node.children {
			record := int(child)
			if offset := int(tree.nodes[child].value) - 1; child == 0 {
				record = len(tree.nodes)
			} else if offset >= 0 {
				record = len(tree.nodes) + separator + offset
			}
			file = binary.BigEndian.AppendUint32(file, uint32(record))
		}
	}
	return append(append(file, make([]byte, separator)...), data+"\xab\xcd\xefMaxMind.com"+object(
		"node_count", number(len(tree.nodes)), "record_size", number(32), "ip_version", number(4), "binary_format_major_version", number(2),
	)...)
}
