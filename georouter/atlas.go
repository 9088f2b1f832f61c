package georouter

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/oschwald/maxminddb-golang/v2"

	"github.com/twinbus/twinbus/internal/config"
)

// atlas turns a client's address into the facts that ranking needs. It never changes.
type atlas struct {
	config   *Config
	networks *trie   // to an index in config.Networks, plus one
	confined []*trie // the networks of each residency rule
	geo      *maxminddb.Reader
}

func newAtlas(c *Config) (*atlas, error) {
	a := &atlas{config: c, networks: newTrie()}
	for i, n := range c.Networks {
		for _, network := range n.CIDR {
			if old := a.networks.set(network, i+1); old != 0 && old != i+1 {
				return nil, config.At(config.Item("networks", i), fmt.Errorf("%s is also in networks[%d]", netip.Prefix(network), old-1))
			}
		}
	}
	for _, rule := range c.Residency {
		a.confined = append(a.confined, setOf(rule.CIDR))
	}
	if c.GeoIP != "" {
		// Read, not mapped: an updater that rewrote a mapped file would crash the router.
		content, err := os.ReadFile(c.GeoIP)
		if err == nil {
			a.geo, err = maxminddb.OpenBytes(content)
		}
		if err != nil {
			return nil, config.At("geoip", err)
		}
	}
	return a, nil
}

// geoRecord is the part of a City or Country database that matters here.
type geoRecord struct {
	Country struct {
		Code string `maxminddb:"iso_code"`
	} `maxminddb:"country"`
	Location struct {
		Latitude  *float64 `maxminddb:"latitude"`
		Longitude *float64 `maxminddb:"longitude"`
	} `maxminddb:"location"`
}

// locate describes a client, who is somewhere in a network: one address for a lookup, and often
// more for DNS. The zero prefix is a client who could be anywhere. All who share the first scope
// bits of the address get the same description.
func (a *atlas) locate(client netip.Prefix, namespace string) (q question, scope int) {
	q.Namespace, q.defaultOrder = namespace, a.config.DefaultOrder
	var country string
	if ip := client.Addr(); ip.IsValid() {
		var found int
		if found, scope = a.networks.find(ip); found != 0 {
			n := &a.config.Networks[found-1]
			q.prefer, q.preferredBy, q.Position = n.Prefer, "network", n.Position
		}
		place, geoScope := a.consultGeoIP(ip)
		country, scope = place.Country.Code, max(scope, geoScope)
		if len(q.prefer) == 0 && q.Position == nil {
			q.prefer, q.preferredBy = a.config.Countries[country], "country"
		}
		if at := place.Location; at.Latitude != nil && at.Longitude != nil {
			q.Position = cmp.Or(q.Position, &Position{Latitude: *at.Latitude, Longitude: *at.Longitude})
		}
	}
	for i, rule := range a.config.Residency {
		applies := len(rule.Namespaces) == 0 || containsFold(rule.Namespaces, namespace)
		if applies && client.IsValid() && len(rule.Countries) > 0 {
			applies = slices.Contains(rule.Countries, country)
		}
		if applies && client.IsValid() && len(rule.CIDR) > 0 {
			inside, ruleScope := a.confined[i].find(client.Addr())
			// A rule for part of the client's network may be a rule for the client.
			applies, scope = inside != 0 || ruleScope > client.Bits(), max(scope, ruleScope)
		}
		if applies {
			q.fences = append(q.fences, rule.Regions)
		}
	}
	return q, scope
}

// consultGeoIP knows nothing of an address that the database lacks, or cannot hold.
func (a *atlas) consultGeoIP(ip netip.Addr) (place geoRecord, scope int) {
	if a.geo == nil {
		return place, 0
	}
	result := a.geo.Lookup(ip)
	if result.Decode(&place) != nil {
		return geoRecord{}, ip.BitLen()
	}
	if prefix := result.Prefix(); prefix.Addr().Is4() == ip.Is4() {
		scope = max(prefix.Bits(), 0)
	}
	return place, scope
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}
