package gossip

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"

	"github.com/twinbus/twinbus/internal/bind"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/lookup"
)

// Config says how a broker or a router takes part in the pool.
type Config struct {
	// Listen is the address for both UDP and TCP. A missing host is 127.0.0.1.
	Listen string `yaml:"listen" config:"required,nonzero"`
	// Advertise is the address at which the others reach this member, if that is not Listen.
	Advertise string `yaml:"advertise"`
	// Join lists other members' addresses. Those that are missing from the pool are tried for ever.
	Join []string `yaml:"join"`
	// Keys are each 32 bytes, in base64. The first encrypts, and any decrypts.
	Keys []string `yaml:"keys"`
	// KeyFile holds the keys instead, one on each line. A change to it takes effect at once.
	KeyFile string `yaml:"key-file" config:"path"`
}

// Check reports what is wrong with the config, as far as that shows without using it.
func (c *Config) Check() error {
	for i, seed := range c.Join {
		if _, _, err := splitSeed(seed); err != nil {
			return config.At(config.Item("join", i), err)
		}
	}
	if (len(c.Keys) == 0) == (c.KeyFile == "") {
		return config.At("keys", errors.New("gossip is always encrypted: give either keys or key-file; "+howToMakeKey))
	}
	_, err := decodeKeys(c.Keys)
	return config.At("keys", err)
}

func splitSeed(seed string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(seed)
	number, badPort := strconv.ParseUint(digits, 10, 16)
	if err != nil || badPort != nil || host == "" || number == 0 {
		return "", 0, fmt.Errorf("%q is not a host and port such as 10.0.0.5:7946", seed)
	}
	return host, uint16(number), nil
}

// addresses never leaves the choice to memberlist, which would pick some interface's address.
// The advertised port is 0 if the system is to choose it.
func (c *Config) addresses() (listen, advertise netip.AddrPort, err error) {
	if listen, err = bind.Resolve(c.Listen); err != nil {
		return listen, advertise, config.At("listen", err)
	}
	advertise, err = bind.Resolve(cmp.Or(c.Advertise, listen.String()))
	if err == nil && advertise.Addr().IsUnspecified() {
		err = errors.New("a member that listens on every interface must say at which address the others reach it")
	}
	return listen, advertise, config.At("advertise", err)
}

// Region is what a broker says about itself. It does not change while the broker runs.
type Region struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace"`
	Endpoints   []lookup.Endpoint `json:"endpoints"`
	Position    *lookup.Position  `json:"position,omitempty"`
	StandsByFor []string          `json:"stands_by_for,omitempty"`
}

var label = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// CheckLabel reports why a region's name, or any other, could not be one label of a DNS name.
func CheckLabel(name string) error {
	if !label.MatchString(name) {
		return fmt.Errorf("%.80q is not a name such as eu-west: use up to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}
