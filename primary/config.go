package primary

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/rest"
	"github.com/twinbus/twinbus/internal/sas"
)

// What "twinbus serve" uses unless it is told otherwise.
const (
	DefaultNamespace = "twinbus"
	DefaultData      = "twinbus-data"
	DefaultListen    = "127.0.0.1:5672"
)

// Config describes a broker. Only Data is required. The tags give the keys of
// the file that [LoadConfig] reads.
type Config struct {
	// Namespace is the name by which partners know this broker.
	Namespace string `yaml:"namespace" config:"nonzero"`
	// Data is the folder that holds the messages. It is made if need be.
	Data string `yaml:"data" config:"path,nonzero"`
	// Listen lists host:port addresses, each of which serves every protocol.
	// A missing host is 127.0.0.1. With none, the broker picks a loopback port.
	Listen []string `yaml:"listen"`
	// Ops, if set, is the address of /health and /metrics.
	Ops string `yaml:"ops"`

	// TLS is the certificate to serve. Without one the broker makes its own.
	TLS *Certificate `yaml:"tls"`
	// AllowPlaintext lets clients do without TLS beyond loopback too.
	AllowPlaintext bool `yaml:"allow-plaintext"`
	// Keys are the namespace's keys. With none, the broker makes a random root
	// key and keeps it in Data.
	Keys []Key `yaml:"keys"`
	// Identity lists the providers whose tokens work beside the keys.
	Identity []Issuer `yaml:"identity"`
	// CORSOrigins are the origins whose pages may use the REST and admin APIs,
	// such as "https://shop.example.com", or "*" for any.
	CORSOrigins []string `yaml:"cors-origins"`

	// Entities are created or updated at each start.
	Entities Entities `yaml:"entities"`

	// SecondaryFor lists the namespaces that this broker stands by for.
	SecondaryFor   []Partner      `yaml:"secondary-for"`
	TransferQueues TransferQueues `yaml:"transfer-queues"`

	// Region and Gossip, which go together, make the broker known to routers.
	Region *Region `yaml:"region"`
	Gossip *Gossip `yaml:"gossip"`

	// Drills lets a holder of a Manage key switch faults on in this broker.
	Drills bool `yaml:"drills"`
	// Stamps, if false, makes the broker keep no record of paired sends, like
	// hosted Service Bus. It is for tests and drills.
	Stamps *bool `yaml:"stamps"`

	// Logger, if nil, is one that discards everything.
	Logger *slog.Logger `yaml:"-"`

	file *config.File
}

// Certificate names the PEM files of a certificate chain and its private key.
type Certificate struct {
	Cert string `yaml:"cert" config:"path,required,nonzero"`
	Key  string `yaml:"key" config:"path,required,nonzero"`
}

// Key is a shared access key.
type Key struct {
	Name string `yaml:"name" config:"required"`
	Key  string `yaml:"key" config:"required,nonzero"`
	// SecondaryKey works too, so that Key can be replaced with no outage.
	SecondaryKey string `yaml:"secondary-key"`
	// Rights are among "send", "listen" and "manage", which includes the others.
	Rights []string `yaml:"rights" config:"required"`
}

// Partner is a namespace whose senders may park messages in this broker.
type Partner struct {
	Namespace string `yaml:"namespace" config:"required"`
	// Connection is a connection string for the partner, with the Manage right.
	Connection string `yaml:"connection" config:"required"`
	// CA is a PEM file to trust for this partner, in place of the system's roots.
	CA string `yaml:"ca" config:"path"`
	// Syphon, if false, leaves it to a separate syphon to move messages home.
	Syphon *bool `yaml:"syphon"`
	// SyphonRate, if set, is the most messages a second that the syphon sends.
	SyphonRate int `yaml:"syphon-rate"`
}

// TransferQueues sizes the queues in which messages are parked. Zero is the default.
type TransferQueues struct {
	// Count is the number for each partner.
	Count     int   `yaml:"count" config:"nonzero"`
	MaxSizeMB int64 `yaml:"max-size-mb" config:"nonzero"`
}

const maxTransferQueues = 1000

// LoadConfig reads the YAML file of "twinbus serve". Errors in it, including
// those that only [Start] can find, name the file, the line and the key.
func LoadConfig(path string) (Config, error) {
	var c Config
	file, err := config.ReadYAML(path, &c)
	if err != nil {
		return Config{}, err
	}
	c.file = file
	c.Data = cmp.Or(c.Data, filepath.Join(filepath.Dir(path), DefaultData))
	if len(c.Listen) == 0 {
		c.Listen = []string{DefaultListen}
	}
	return c, file.Locate(c.check())
}

func (c *Config) name() string { return cmp.Or(c.Namespace, DefaultNamespace) }

func (c *Config) check() error {
	if c.Data == "" {
		return config.At("data", errors.New("a broker needs a folder for its messages"))
	}
	for i, address := range c.Listen {
		if _, err := listener.ParseAddress(address); err != nil {
			return config.At(config.Item("listen", i), err)
		}
	}
	if _, err := listener.ParseAddress(c.Ops); c.Ops != "" && err != nil {
		return config.At("ops", err)
	}
	for i, origin := range c.CORSOrigins {
		if err := rest.CheckOrigin(origin); err != nil {
			return config.At(config.Item("cors-origins", i), err)
		}
	}
	for i := range c.SecondaryFor {
		if err := c.checkPartner(i); err != nil {
			return config.At(config.Item("secondary-for", i), err)
		}
	}
	_, err := convertKeys(c.Keys)
	return cmp.Or(err,
		config.At("namespace", entity.CheckName(c.name())),
		c.checkGossip(),
		config.At("transfer-queues.count", upTo(int64(c.TransferQueues.Count), maxTransferQueues)),
		config.At("transfer-queues.max-size-mb", upTo(c.TransferQueues.MaxSizeMB, entity.MaxSizeMB)))
}

func upTo(value, most int64) error {
	if value < 0 || value > most {
		return fmt.Errorf("%d is not between 1 and %d", value, most)
	}
	return nil
}

func (c *Config) checkPartner(i int) error {
	p := c.SecondaryFor[i]
	switch {
	case p.SyphonRate < 0:
		return config.At("syphon-rate", errors.New("this cannot be negative"))
	case strings.EqualFold(p.Namespace, c.name()):
		return config.At("namespace", fmt.Errorf("%q is this broker's own namespace", p.Namespace))
	case slices.ContainsFunc(c.SecondaryFor[:i], func(q Partner) bool { return strings.EqualFold(p.Namespace, q.Namespace) }):
		return config.At("namespace", fmt.Errorf("%q is listed twice", p.Namespace))
	}
	connection, err := sas.ParseConnection(p.Connection)
	if err == nil && connection.Plain && !c.AllowPlaintext {
		if to, _ := listener.ParseAddress(connection.Address()); !to.Loopback() {
			err = errors.New("UseDevelopmentEmulator turns TLS off; remove it, or set allow-plaintext: true")
		}
	}
	return cmp.Or(config.At("namespace", entity.CheckName(p.Namespace)), config.At("connection", err))
}

func convertKeys(keys []Key) ([]sas.Key, error) {
	converted := make([]sas.Key, len(keys))
	for i, k := range keys {
		at := config.Item("keys", i)
		rights, err := sas.ParseRights(k.Rights)
		if err != nil {
			return nil, config.At(at+".rights", err)
		}
		converted[i] = sas.Key{Name: k.Name, Primary: sas.Secret(k.Key), Secondary: sas.Secret(k.SecondaryKey), Rights: rights}
		if k.Key != strings.TrimSpace(k.Key) || k.SecondaryKey != strings.TrimSpace(k.SecondaryKey) {
			return nil, config.At(at, errors.New("the secret starts or ends with a space or a line break, which a connection string cannot carry"))
		}
		if err := sas.CheckKeys(converted[:i+1]); err != nil {
			return nil, config.At(at, err)
		}
	}
	return converted, nil
}
