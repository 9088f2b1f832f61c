package georouter

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/gossip"
)

const (
	defaultTTL = 5 * time.Second
	maxTTL     = time.Hour
	// maxZone leaves room in a DNS name for a region's label and a name's.
	maxZone = 253 - 2*64
)

// DNS describes the zone that a router is the authority for.
type DNS struct {
	// Listen is the address for both UDP and TCP. A missing host is 127.0.0.1.
	Listen string `yaml:"listen" config:"required,nonzero"`
	// Zone is the domain that is delegated to the routers, such as bus.example.com.
	Zone string `yaml:"zone" config:"required,nonzero"`
	// TTL is how long a routed answer, or a negative one, may be cached. The default is 5 s.
	TTL time.Duration `yaml:"ttl" config:"nonzero"`
	// Nameservers are all the routers, as the parent zone lists them. The default is this one
	// alone, as ns.ZONE.
	Nameservers []Nameserver `yaml:"nameservers"`
	Names       []Name       `yaml:"names" config:"required"`
}

// Nameserver is one router's name. One within the zone needs Addresses.
type Nameserver struct {
	Name      string       `yaml:"name" config:"required,shorthand"`
	Addresses []netip.Addr `yaml:"addresses"`
}

// Name is a host name, directly under the zone, that leads to the best region.
type Name struct {
	Name string `yaml:"name" config:"required,shorthand"`
	// Namespace limits it to that namespace's home and standbys, and brings in its residency rules.
	Namespace string `yaml:"namespace"`
	// Targets limit it to some regions, and say where each leads in place of its broker: most
	// often to a gateway.
	Targets map[string][]Endpoint `yaml:"targets"`
}

func (d *DNS) check() error {
	if d.TTL != 0 && (d.TTL < time.Second || d.TTL > maxTTL || d.TTL%time.Second != 0) {
		return config.At("ttl", fmt.Errorf("must be whole seconds from 1s to %v, not %v", maxTTL, d.TTL))
	}
	if len(d.Zone) > maxZone {
		return config.At("zone", fmt.Errorf("%d characters, limit %d", len(d.Zone), maxZone))
	}
	taken := map[string]bool{"ns": len(d.Nameservers) == 0}
	claim := func(label string) error {
		if taken[label] {
			return fmt.Errorf("the zone already has a host called %s", label)
		}
		taken[label] = true
		return gossip.CheckLabel(label)
	}
	return cmp.Or(
		config.At("zone", checkDomain(d.Zone)),
		each("nameservers", d.Nameservers, func(n Nameserver) error {
			label, inside := strings.CutSuffix(dns.CanonicalName(n.Name), "."+dns.CanonicalName(d.Zone))
			switch {
			case inside != (len(n.Addresses) > 0) || dns.CanonicalName(n.Name) == dns.CanonicalName(d.Zone):
				return errors.New("give either a name directly under the zone, with addresses, or a full name outside it, with none")
			case inside:
				return cmp.Or(claim(label), each("addresses", n.Addresses, checkAddress))
			}
			return checkDomain(n.Name)
		}),
		each("names", d.Names, func(n Name) error { return cmp.Or(config.At("name", claim(n.Name)), n.check()) }),
	)
}

func checkAddress(ip netip.Addr) error {
	if !ip.IsValid() || ip.IsUnspecified() {
		return errors.New("this is not an address that resolvers can reach")
	}
	return nil
}

func checkDomain(name string) error {
	for label := range strings.SplitSeq(strings.TrimSuffix(strings.ToLower(name), "."), ".") {
		if gossip.CheckLabel(label) != nil || len(name) > 253 {
			return fmt.Errorf("%.80q is not a domain name such as bus.example.com", name)
		}
	}
	return nil
}

func (n Name) check() error {
	for region, endpoints := range n.Targets {
		if err := gossip.CheckLabel(region); err != nil || len(endpoints) == 0 {
			return config.At("targets."+region, cmp.Or(err, errors.New("give at least one URL")))
		}
	}
	if n.Namespace == "" {
		return nil
	}
	if len(n.Targets) == 0 {
		// An SDK that dialled a standby's broker would be sending to the standby's own namespace.
		return errors.New("a name for a namespace needs targets, such as a gateway in each region; a standby's broker would take the sends for its own")
	}
	return config.At("namespace", entity.CheckName(n.Namespace))
}
