package georouter

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

// steadyTTL is for records that do not depend on health, in seconds.
const steadyTTL = 300

// zone answers DNS questions. For each configured NAME it holds:
//
//	NAME              A and AAAA, or a CNAME, of the best region
//	REGION.NAME       the same of that region, whatever its health
//	_amqp._tcp.NAME   SRV of the regions to use, in order; likewise _amqps
type zone struct {
	atlas  *atlas
	origin string // in lower case, with the final dot
	ttl    uint32
	names  map[string]*Name
	// fixed holds the apex's records under "", and the nameservers' under their labels.
	fixed map[string][]dns.RR
	soa   dns.RR
}

func newZone(c *DNS, listen netip.Addr, a *atlas) (*zone, error) {
	z := &zone{
		atlas: a, origin: dns.CanonicalName(c.Zone), ttl: uint32(cmp.Or(c.TTL, defaultTTL) / time.Second),
		names: map[string]*Name{}, fixed: map[string][]dns.RR{},
	}
	for i, name := range c.Names {
		z.names[name.Name] = &c.Names[i]
	}
	servers := c.Nameservers
	if len(servers) == 0 {
		if listen.IsUnspecified() {
			return nil, config.At("nameservers", errors.New("a router that listens on every interface must be told the zone's nameservers"))
		}
		servers = []Nameserver{{"ns." + z.origin, []netip.Addr{listen}}}
	}
	// Nothing copies this zone, so the serial and the timers for secondaries are only for form.
	z.soa = &dns.SOA{
		Hdr: header(z.origin, dns.TypeSOA, z.ttl), Ns: dns.CanonicalName(servers[0].Name), Mbox: "hostmaster." + z.origin,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 1209600, Minttl: z.ttl,
	}
	z.fixed[""] = []dns.RR{z.soa}
	for _, server := range servers {
		name := dns.CanonicalName(server.Name)
		z.fixed[""] = append(z.fixed[""], &dns.NS{Hdr: header(z.origin, dns.TypeNS, steadyTTL), Ns: name})
		for _, ip := range server.Addresses {
			label := strings.TrimSuffix(name, "."+z.origin)
			z.fixed[label] = append(z.fixed[label], addressRecord(name, ip, steadyTTL))
		}
	}
	return z, nil
}

func header(name string, kind uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecord(name string, ip netip.Addr, ttl uint32) dns.RR {
	if ip = ip.Unmap(); ip.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA, ttl), A: ip.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA, ttl), AAAA: ip.AsSlice()}
}

// node is all that a name holds, for one client.
type node struct {
	rcode         int
	records, glue []dns.RR
	scope         int    // how many bits of the client's address mattered
	chosen        string // the region that it leads to first, if it is routed
}

// answer fills in a reply, and returns the node that it came from.
func (z *zone) answer(reply *dns.Msg, client netip.Prefix, regions []gossip.Status) node {
	asked := reply.Question[0]
	name := dns.CanonicalName(asked.Name)
	if asked.Qclass != dns.ClassINET || asked.Qtype == dns.TypeAXFR || asked.Qtype == dns.TypeIXFR || !dns.IsSubDomain(z.origin, name) {
		reply.Rcode = dns.RcodeRefused
		return node{}
	}
	labels := dns.SplitDomainName(name)
	n := z.find(asked.Name, labels[:len(labels)-dns.CountLabel(z.origin)], client, regions)
	if reply.Rcode = n.rcode; n.rcode != dns.RcodeSuccess && n.rcode != dns.RcodeNameError {
		return n
	}
	reply.Authoritative = true
	wanted := asked.Qtype
	if wanted == dns.TypeANY && len(n.records) > 0 {
		wanted = n.records[0].Header().Rrtype // one set is enough (RFC 8482), and amplifies less
	}
	for _, record := range n.records {
		if kind := record.Header().Rrtype; kind == wanted || kind == dns.TypeCNAME {
			reply.Answer = append(reply.Answer, record)
		}
	}
	if len(reply.Answer) == 0 {
		reply.Ns, n.chosen = []dns.RR{z.soa}, ""
	} else if wanted != dns.TypeSOA {
		reply.Extra = n.glue
	}
	return n
}

// find takes the labels that come before the zone's own.
func (z *zone) find(owner string, labels []string, client netip.Prefix, regions []gossip.Status) (n node) {
	if len(labels) == 0 {
		n.records = z.fixed[""]
		for _, record := range n.records {
			if server, isNS := record.(*dns.NS); isNS {
				n.glue = append(n.glue, z.fixed[strings.TrimSuffix(server.Ns, "."+z.origin)]...)
			}
		}
		return n
	}
	last := len(labels) - 1
	if fixed := z.fixed[labels[last]]; fixed != nil && last == 0 {
		return node{records: fixed}
	}
	name := z.names[labels[last]]
	if name == nil {
		return node{rcode: dns.RcodeNameError}
	}
	switch prefix := strings.Join(labels[:last], "."); {
	case prefix == "_tcp":
		return node{} // it exists, since names below it do
	case prefix == "" || prefix == "_amqp._tcp" || prefix == "_amqps._tcp" || gossip.CheckLabel(prefix) == nil:
		return z.route(owner, prefix, name, client, regions)
	}
	return node{rcode: dns.RcodeNameError}
}

// route fails or refuses when it has no region to give. Were it to say that there are no such
// records, a resolver would cache that for all its clients, and would ask no other router.
func (z *zone) route(owner, prefix string, name *Name, client netip.Prefix, regions []gossip.Status) (n node) {
	q, scope := z.atlas.locate(client, name.Namespace)
	q.findHome(regions)
	regions, n.scope = name.narrow(regions), scope
	ranked := rank(regions, &q)
	usable := ranked.allowed[:ranked.usable]
	switch service, isService := strings.CutSuffix(prefix, "._tcp"); {
	case len(usable) == 0 && len(ranked.barred) > 0:
		n.rcode = dns.RcodeRefused
	case len(usable) == 0:
		n.rcode = dns.RcodeServerFailure
	case isService:
		n.records, n.glue = z.services(owner, service[1:], name, usable)
	case prefix == "":
		// Resolvers shuffle addresses, so only the best region's are given while it works.
		if usable[0].Health.Compare(lookup.Draining) <= 0 {
			usable = usable[:1]
		}
		n.records, n.chosen = z.hosts(owner, usable), usable[0].Name
	default:
		if i := slices.IndexFunc(ranked.allowed, func(c candidate) bool { return c.Name == prefix }); i >= 0 {
			n.records = z.hosts(owner, ranked.allowed[i:i+1])
		} else if n.rcode = dns.RcodeNameError; slices.ContainsFunc(ranked.barred, func(r *gossip.Status) bool { return r.Name == prefix }) {
			n.rcode = dns.RcodeRefused
		}
	}
	return n
}

// narrow keeps the regions that have targets, and puts those in place of their endpoints.
func (n *Name) narrow(regions []gossip.Status) []gossip.Status {
	if len(n.Targets) == 0 {
		return regions
	}
	narrowed := make([]gossip.Status, 0, len(n.Targets))
	for _, region := range regions {
		if region.Endpoints = n.Targets[region.Name]; region.Endpoints != nil {
			narrowed = append(narrowed, region)
		}
	}
	return narrowed
}

// hosts returns the regions' addresses or, if the first has only names, an alias for it.
func (z *zone) hosts(owner string, regions []candidate) (records []dns.RR) {
	var seen []netip.Addr
	for _, region := range regions {
		for _, endpoint := range region.Endpoints {
			if ip, err := netip.ParseAddr(endpoint.Host); err == nil && !slices.Contains(seen, ip) {
				seen, records = append(seen, ip), append(records, addressRecord(owner, ip, z.ttl))
			}
		}
		if len(records) == 0 && len(region.Endpoints) > 0 {
			return []dns.RR{&dns.CNAME{Hdr: header(owner, dns.TypeCNAME, z.ttl), Target: dns.Fqdn(region.Endpoints[0].Host)}}
		}
	}
	return records
}

func (z *zone) services(owner, scheme string, name *Name, regions []candidate) (records, glue []dns.RR) {
	for i, region := range regions {
		for _, endpoint := range region.Endpoints {
			if endpoint.Scheme != scheme {
				continue
			}
			target := dns.Fqdn(endpoint.Host)
			if _, err := netip.ParseAddr(endpoint.Host); err == nil { // a target must be a name
				target = region.Name + "." + name.Name + "." + z.origin
				glue = append(glue, z.hosts(target, regions[i:i+1])...)
			}
			records = append(records, &dns.SRV{Hdr: header(owner, dns.TypeSRV, z.ttl), Priority: uint16(i + 1), Weight: 1, Port: endpoint.Port, Target: target})
		}
	}
	return dns.Dedup(records, nil), dns.Dedup(glue, nil)
}
