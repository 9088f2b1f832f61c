package georouter

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/drillpoint"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/localcert"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
	"github.com/twinbus/twinbus/primary"
)

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out")
		}
	}
}

func get(t *testing.T, address, path string) (int, string) {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func TestRealBrokers(t *testing.T) {
	t.Parallel()
	keys := []string{gossip.NewKey()}
	router, err := Start(Config{Ops: "0", Gossip: Gossip{Listen: "0", Keys: keys}, DNS: &DNS{Listen: "0", Zone: origin, Names: []Name{{Name: "devices"}}}})
	if err != nil {
		t.Fatal(err)
	}
	defer router.Close()
	if status, _ := get(t, router.OpsAddr(), "/health"); status != http.StatusServiceUnavailable {
		t.Errorf("a router that knows no region has health %d", status)
	}
	start := func(region, data string, keys []string, endpoints ...string) *primary.Broker {
		b, err := primary.Start(primary.Config{
			Namespace: "shop-" + region, Data: data, Drills: true, Region: &primary.Region{Name: region, Endpoints: endpoints},
			Gossip: &primary.Gossip{Listen: "0", Keys: keys, Join: []string{router.GossipAddr()}},
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = b.Close() })
		return b
	}
	expect := func(ranked, address string) {
		t.Helper()
		eventually(t, func() bool {
			_, answer := ask(router, "127.0.0.1", "")
			return summary(answer) == ranked && describe(exchange(t, "udp", router.DNSAddr(), query("devices", dns.TypeA, ""))) == "NOERROR, "+address
		})
	}
	call := func(b *primary.Broker, method, path string, in any) error {
		connection, _ := sas.ParseConnection(b.ConnectionString())
		return control.Client{Connection: connection}.Call(t.Context(), method, path, in, nil)
	}
	data := t.TempDir()
	eu, us := start("eu", data, keys), start("us", t.TempDir(), keys, "amqps://192.0.2.3")
	start("stranger", t.TempDir(), []string{gossip.NewKey()})
	expect("eu us", "127.0.0.1")
	if _, answer := ask(router, "127.0.0.1", ""); answer.Regions[0].Endpoints[0] != "amqp://"+eu.Addr() {
		t.Errorf("the endpoints are %v", answer.Regions[0].Endpoints)
	}

	if err := call(eu, http.MethodPost, primary.DrainPath, primary.Drain{Draining: true}); err != nil {
		t.Fatal(err)
	}
	expect("us (eu)", "192.0.2.3")
	if response, err := http.Post("http://"+eu.Addr()+primary.DrainPath, "", nil); err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusUnauthorized {
		t.Errorf("a drain with no key: %v, %v", response, err)
	}
	_ = eu.Close()
	eu = start("eu", data, keys) // on new ports, and still draining
	eventually(t, func() bool {
		_, answer := ask(router, "127.0.0.1", "namespace=shop-eu")
		return answer.Regions[0].Endpoints[0] == "amqp://"+eu.Addr() && answer.Regions[0].Health == "draining"
	})
	if err := call(eu, http.MethodPost, primary.DrainPath, primary.Drain{}); err != nil {
		t.Fatal(err)
	}
	expect("eu us", "127.0.0.1")

	if err := call(us, http.MethodPost, drillpoint.Path, drillpoint.Fault{FullDisk: true, For: time.Minute}); err != nil {
		t.Fatal(err)
	}
	expect("eu (us)", "127.0.0.1")
	status, _ := get(t, router.OpsAddr(), "/health")
	_, metrics := get(t, router.OpsAddr(), "/metrics")
	if status != http.StatusOK || !strings.Contains(metrics, `health="unwritable",namespace="shop-us",region="us"} 1`) || strings.Contains(metrics, "twinbus_gossip_dropped_total 0") {
		t.Errorf("health %d, and metrics:\n%s", status, metrics)
	}
}

func TestLookupOverTLS(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	issuer, err := localcert.Open(dir, []string{"127.0.0.1"}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	pair, _ := issuer.GetCertificate(nil)
	key, _ := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err := dir.Write("both.pem", append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)); err != nil {
		t.Fatal(err)
	}
	c := Config{Gossip: Gossip{Keys: []string{gossip.NewKey()}}, TLS: &Certificate{dir.Path("both.pem"), dir.Path("both.pem")}}
	trusting, _ := trust.File(dir.Path(datadir.CA))
	client, _ := lookup.NewClient([]string{"https://" + serve(t, c, func() []gossip.Status { return world("") }).Addr()}, trusting)
	defer client.Close()
	if answer, err := client.Lookup(t.Context(), lookup.Query{}); err != nil || summary(answer) != "asia eu-central eu-west us" {
		t.Errorf("got %q, %v", summary(answer), err)
	}
}

func TestBadConfig(t *testing.T) {
	const zone = "dns: {listen: 0, zone: a.test, "
	for yaml, want := range map[string]string{
		"listen: 0.0.0.0:0":                                                        "listen: beyond loopback this needs tls",
		"geoip: router.yaml":                                                       "geoip: error opening database",
		"default-order: [EU West]":                                                 "default-order[0]: \"EU West\" is not a name",
		"proxies: 10.0.0.1/8":                                                      "proxies[0]: 10.0.0.1/8 has bits set past its length",
		"networks: [{cidr: 10.0.0.0/8}]":                                           "networks[0]: say what is near",
		"networks: [{cidr: 10.0.0.0/8, position: '91,0'}]":                         "networks[0].position: position \"91,0\"",
		"residency: [{countries: DE, regions: eu}]":                                "residency[0].countries[0]: a client's country is known only from a geoip",
		"residency: [{countries: de, regions: eu}]":                                "residency[0].countries[0]: \"de\" is not a country's code",
		"residency: [{regions: []}]":                                               "residency[0].regions: name at least one",
		zone + "names: [a, a]}":                                                    "dns.names[1].name: the zone already has",
		zone + "names: a, ttl: 500ms}":                                             "dns.ttl: must be whole seconds",
		zone + "names: [{name: a, namespace: b}]}":                                 "dns.names[0]: a name for a namespace needs targets",
		zone + "names: [{name: a, targets: {eu: eu.test}}]}":                       "dns.names[0].targets.eu[0]: want a URL",
		zone + "names: a, nameservers: ns1.a.test}":                                "dns.nameservers[0]: give either",
		"networks: [{cidr: 10.0.0.0/8, prefer: a}, {cidr: 10.0.0.0/8, prefer: b}]": "networks[1]: 10.0.0.0/8 is also in networks[0]",
	} {
		text := gossipYAML + yaml
		if !strings.HasPrefix(yaml, "listen") {
			text += "\nlisten: 0"
		}
		c, err := load(t, text)
		if err == nil {
			var r *Router
			if r, err = Start(c); err == nil {
				_ = r.Close()
			}
		}
		if err == nil || !strings.Contains(err.Error(), "router.yaml:2: "+want) {
			t.Errorf("%s: got %v, want %s", yaml, err, want)
		}
	}
}
