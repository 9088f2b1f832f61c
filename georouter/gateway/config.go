package gateway

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/rest"
)

// DefaultListen is where a gateway listens unless its file says otherwise.
const DefaultListen = "127.0.0.1:5673"

// Config describes a gateway. It holds no key. The tags give the keys of the
// file that [LoadConfig] reads.
type Config struct {
	// Namespace is the primary's name.
	Namespace string `yaml:"namespace" config:"required"`
	// Listen lists host:port addresses, each of which serves every protocol.
	// A missing host is 127.0.0.1. With none, the gateway picks a loopback port.
	Listen []string `yaml:"listen"`
	// Ops, if set, is the address of /health and /metrics.
	Ops string `yaml:"ops"`

	// Primary and Secondary are the brokers' amqp:// or amqps:// URLs.
	Primary   string `yaml:"primary"`
	Secondary string `yaml:"secondary"`
	// Routers, in place of those two, are the URLs of routers that know the regions.
	Routers []string `yaml:"routers"`
	// CA is a PEM file to trust for brokers and routers, in place of the system's roots.
	CA string `yaml:"ca" config:"path"`
	// Prefer says where sends go while both regions are well.
	Prefer Preference `yaml:"prefer"`

	// TLS is the certificate to serve, which any address beyond loopback needs.
	TLS *Certificate `yaml:"tls"`
	// AllowPlaintext lets clients and brokers do without TLS beyond loopback too.
	AllowPlaintext bool `yaml:"allow-plaintext"`
	// CORSOrigins are the origins whose pages may use HTTP, or "*" for any.
	CORSOrigins []string `yaml:"cors-origins"`

	// Logger, if nil, is one that discards everything.
	Logger *slog.Logger `yaml:"-"`

	file *config.File
}

// Certificate names the PEM files of a certificate chain and its private key.
type Certificate struct {
	Cert string `yaml:"cert" config:"path,required,nonzero"`
	Key  string `yaml:"key" config:"path,required,nonzero"`
}

// Preference is the first choice of region for sends.
type Preference string

// The preferences. The zero value is [PreferPrimary].
const (
	PreferPrimary Preference = "primary"
	// PreferNearest parks sends on the secondary while that is clearly nearer.
	PreferNearest Preference = "nearest"
	// PreferSecondary parks them for as long as the secondary takes them.
	PreferSecondary Preference = "secondary"
)

// LoadConfig reads the YAML file of "twinbus gateway". Errors in it, including
// those that only [Start] can find, name the file, the line and the key.
func LoadConfig(path string) (Config, error) {
	var c Config
	file, err := config.ReadYAML(path, &c)
	if err != nil {
		return Config{}, err
	}
	if c.file = file; len(c.Listen) == 0 {
		c.Listen = []string{DefaultListen}
	}
	return c, file.Locate(c.check())
}

func (c *Config) check() error {
	if err := entity.CheckName(c.Namespace); err != nil {
		return config.At("namespace", err)
	}
	for i, text := range c.Listen {
		if err := c.checkPort(text); err != nil {
			return config.At(config.Item("listen", i), err)
		}
	}
	if err := c.checkPort(c.Ops); c.Ops != "" && err != nil {
		return config.At("ops", err)
	}
	for i, origin := range c.CORSOrigins {
		if err := rest.CheckOrigin(origin); err != nil {
			return config.At(config.Item("cors-origins", i), err)
		}
	}
	switch c.Prefer {
	case "", PreferPrimary, PreferNearest, PreferSecondary:
	default:
		return config.At("prefer", fmt.Errorf("%q is not %s, %s or %s", c.Prefer, PreferPrimary, PreferNearest, PreferSecondary))
	}
	switch fixed := c.Primary+c.Secondary != ""; {
	case fixed && len(c.Routers) > 0:
		return config.At("routers", errors.New("give either routers, or primary and secondary"))
	case len(c.Routers) > 0:
		return nil
	case c.Primary == "" || c.Secondary == "":
		return errors.New("a gateway needs both primary and secondary, such as amqps://eu.example.com, or else routers")
	}
	_, err := c.endpoints()
	return err
}

func (c *Config) checkPort(text string) error {
	at, err := listener.ParseAddress(text)
	if err == nil && c.TLS == nil && !c.allowsPlain(at) {
		return fmt.Errorf("%s is beyond loopback, so it needs TLS; set tls: {cert: FILE, key: FILE}, or allow-plaintext: true", at)
	}
	return err
}

func (c *Config) allowsPlain(at listener.Address) bool { return c.AllowPlaintext || at.Loopback() }

// endpoints reads the fixed regions, by failover.Side.
func (c *Config) endpoints() (both [2]lookup.Endpoint, err error) {
	for side, given := range [...]struct{ key, url string }{{"primary", c.Primary}, {"secondary", c.Secondary}} {
		if err = both[side].UnmarshalText([]byte(given.url)); err == nil {
			err = c.checkEndpoint(both[side])
		}
		if err != nil {
			return both, config.At(given.key, err)
		}
	}
	if both[0] == both[1] {
		return both, config.At("secondary", errors.New("this is the primary's address; name the broker that stands by for it"))
	}
	return both, nil
}

func (c *Config) checkEndpoint(e lookup.Endpoint) error {
	if e.Scheme == "amqp" && !c.allowsPlain(listener.Address{Host: e.Host}) {
		return fmt.Errorf("%s would carry callers' tokens beyond loopback without TLS; use amqps://, or set allow-plaintext: true", e)
	}
	return nil
}
