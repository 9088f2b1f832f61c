package georouter

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"regexp"
	"strings"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

// DefaultListen is where "twinbus router" serves lookups unless it is told otherwise.
const DefaultListen = "127.0.0.1:8053"

type (
	// Gossip says how the router takes part in the brokers' pool.
	Gossip = gossip.Config
	// Position is a place on Earth.
	Position = lookup.Position
	// Endpoint is a place that takes AMQP connections.
	Endpoint = lookup.Endpoint
)

// Config describes a router. Only Gossip is required. The tags give the keys of the file that
// [LoadConfig] reads.
type Config struct {
	// Listen is the address of the lookup. Without one, the router picks a loopback port.
	Listen string `yaml:"listen"`
	// Ops, if set, is the address of /health and /metrics.
	Ops string `yaml:"ops"`
	// TLS is the certificate for both. It is required beyond loopback, unless AllowPlaintext is set.
	TLS            *Certificate `yaml:"tls"`
	AllowPlaintext bool         `yaml:"allow-plaintext"`
	// Proxies are the peers whose X-Forwarded-For is believed.
	Proxies []CIDR `yaml:"proxies"`

	Gossip Gossip `yaml:"gossip" config:"required"`
	DNS    *DNS   `yaml:"dns"`

	Residency []Residency `yaml:"residency"`
	// Networks is the CIDR map. The longest prefix that holds a client decides.
	Networks []Network `yaml:"networks"`
	// GeoIP is a database in MaxMind's format, read at the start.
	GeoIP string `yaml:"geoip" config:"path"`
	// Countries gives the regions to prefer, best first, by GeoIP's two-letter code.
	Countries map[string][]string `yaml:"countries"`
	// DefaultOrder ranks regions when nothing else does. Those that it omits follow, by name.
	DefaultOrder []string `yaml:"default-order"`

	// Logger, if nil, is one that discards everything.
	Logger *slog.Logger `yaml:"-"`

	file *config.File
}

// Certificate names the PEM files of a certificate chain and its private key.
type Certificate struct {
	Cert string `yaml:"cert" config:"path,required,nonzero"`
	Key  string `yaml:"key" config:"path,required,nonzero"`
}

// Network says what is near some addresses, by naming regions, by a position, or both.
type Network struct {
	CIDR     []CIDR    `yaml:"cidr" config:"required"`
	Prefer   []string  `yaml:"prefer"`
	Position *Position `yaml:"position"`
}

// Residency keeps some questions' answers within Regions, whatever their health. It applies to
// a question that matches every list given; where several apply, all must allow a region.
type Residency struct {
	Namespaces []string `yaml:"namespaces"`
	CIDR       []CIDR   `yaml:"cidr"`
	Countries  []string `yaml:"countries"`
	Regions    []string `yaml:"regions" config:"required"`
}

// CIDR is a network or, as text, a single address too.
type CIDR netip.Prefix

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *CIDR) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if ip, notIP := netip.ParseAddr(string(text)); notIP == nil {
		prefix, err = ip.Prefix(ip.BitLen())
	}
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return fmt.Errorf("%.60q is not a network such as 10.1.0.0/16 or 2001:db8::/32", text)
	case prefix != prefix.Masked():
		return fmt.Errorf("%s has bits set past its length; for that whole network, write %s", prefix, prefix.Masked())
	}
	*c = CIDR(prefix)
	return nil
}

// LoadConfig reads the YAML file of "twinbus router". Errors in it, including those that only
// [Start] can find, name the file, the line and the key.
func LoadConfig(path string) (Config, error) {
	c := Config{Listen: DefaultListen}
	file, err := config.ReadYAML(path, &c)
	if err != nil {
		return Config{}, err
	}
	c.file = file
	return c, file.Locate(c.check())
}

func (c *Config) check() error {
	err := cmp.Or(
		config.At("gossip", c.Gossip.Check()),
		each("default-order", c.DefaultOrder, gossip.CheckLabel),
		each("networks", c.Networks, Network.check),
		each("residency", c.Residency, c.checkResidency),
	)
	for code, prefer := range c.Countries {
		err = cmp.Or(err, config.At("countries", cmp.Or(config.At(code, c.checkCountry(code)), each(code, prefer, gossip.CheckLabel))))
	}
	if c.DNS != nil {
		err = cmp.Or(err, config.At("dns", c.DNS.check()))
	}
	return err
}

// each reports the first item of a list that fails its check.
func each[T any](key string, items []T, check func(T) error) error {
	for i, item := range items {
		if err := check(item); err != nil {
			return config.At(config.Item(key, i), err)
		}
	}
	return nil
}

func (n Network) check() error {
	if len(n.Prefer) == 0 && n.Position == nil {
		return errors.New("say what is near this network, with prefer or position")
	}
	return each("prefer", n.Prefer, gossip.CheckLabel)
}

func (c *Config) checkResidency(r Residency) error {
	if len(r.Regions) == 0 {
		return config.At("regions", errors.New("name at least one region"))
	}
	return cmp.Or(each("regions", r.Regions, gossip.CheckLabel), each("namespaces", r.Namespaces, entity.CheckName), each("countries", r.Countries, c.checkCountry))
}

var countryCode = regexp.MustCompile(`^[A-Z]{2}$`)

func (c *Config) checkCountry(code string) error {
	switch {
	case code == "UK":
		return errors.New("the code of the United Kingdom is GB")
	case !countryCode.MatchString(code):
		return fmt.Errorf("%.40q is not a country's code in two capitals, such as DE", strings.TrimSpace(code))
	case c.GeoIP == "":
		return errors.New("a client's country is known only from a geoip database")
	}
	return nil
}
