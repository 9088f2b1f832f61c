package primary

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/certfile"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/localcert"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
)

// ConnectionString is how a program on this machine reaches the broker that
// was last started from c. It holds the key called keyName or, for "", the
// first with the Manage right, and turns TLS off where the broker allows it.
func (c Config) ConnectionString(keyName string) (string, error) {
	keys, err := c.keys(datadir.Dir.RootKey)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("no broker has made a root key in %s: %w", c.Data, fs.ErrNotExist)
	} else if err != nil {
		return "", err
	}
	chosen := max(slices.IndexFunc(keys, func(k sas.Key) bool { return k.Rights == sas.AllRights }), 0)
	if keyName != "" {
		if chosen = slices.IndexFunc(keys, func(k sas.Key) bool { return strings.EqualFold(k.Name, keyName) }); chosen < 0 {
			return "", fmt.Errorf("the config has no key called %q", keyName)
		}
	}
	at, err := c.endpoint()
	connection := sas.Connection{Host: at.Listen, Plain: at.Plain, KeyName: keys[chosen].Name, Key: keys[chosen].Primary}
	return connection.Reveal(), err
}

// endpoint is where the broker last listened or, before its first start, where it will.
func (c *Config) endpoint() (datadir.Addresses, error) {
	at, err := datadir.Dir(c.Data).Addresses()
	if err != nil || at.Listen != "" {
		return at, err
	}
	first := c.listenAddresses()[0]
	if first.Port == "0" {
		return at, fmt.Errorf("no broker has started in %s: %w", c.Data, fs.ErrNotExist)
	}
	return datadir.Addresses{Listen: first.Dialable().String(), Plain: c.allowsPlain(first)}, nil
}

// TLSConfig trusts the broker that was last started from c, and nothing else.
func (c Config) TLSConfig() (*tls.Config, error) {
	if c.TLS == nil {
		trusting, err := trust.File(datadir.Dir(c.Data).Path(datadir.CA))
		if err == nil {
			trusting.ServerName = "localhost" // the Go SDK would look for a name with a port in it
		}
		return trusting, err
	}
	server, err := c.serverTLS()
	if err != nil {
		return nil, err
	}
	return pin(server), nil
}

// pin trusts the configured certificate that a server has now.
func pin(server *tls.Config) *tls.Config {
	pair, _ := server.GetCertificate(nil) // a certfile.Pair never fails
	names := slices.Clone(pair.Leaf.DNSNames)
	for _, ip := range pair.Leaf.IPAddresses {
		names = append(names, ip.String())
	}
	trusting := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: strings.Replace(cmp.Or(names...), "*", "twinbus", 1)}
	trusting.RootCAs.AddCert(pair.Leaf)
	return trusting
}

// keys are the configured keys or, with none, the data folder's root key.
func (c *Config) keys(root func(datadir.Dir) (sas.Key, error)) ([]sas.Key, error) {
	if len(c.Keys) > 0 {
		return convertKeys(c.Keys)
	}
	key, err := root(datadir.Dir(c.Data))
	return []sas.Key{key}, err
}

func (c *Config) listenAddresses() []listener.Address {
	if len(c.Listen) == 0 {
		return []listener.Address{{Host: "127.0.0.1", Port: "0"}}
	}
	addresses := make([]listener.Address, len(c.Listen))
	for i, text := range c.Listen {
		addresses[i], _ = listener.ParseAddress(text) // check reports a bad one
	}
	return addresses
}

func (c *Config) allowsPlain(a listener.Address) bool { return c.AllowPlaintext || a.Loopback() }

// serverTLS needs the data folder's lock, unless a certificate is configured.
func (c *Config) serverTLS() (*tls.Config, error) {
	if c.TLS != nil {
		pair, err := certfile.Open(c.TLS.Cert, c.TLS.Key, c.Logger)
		return &tls.Config{GetCertificate: pair.GetCertificate}, c.file.Locate(config.At("tls", err))
	}
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	if name, err := os.Hostname(); err == nil && entity.CheckPath(name) == nil { // a certificate holds only ASCII
		hosts = append(hosts, name)
	}
	ops, _ := listener.ParseAddress(c.Ops)
	for _, a := range append(c.listenAddresses(), ops) {
		if host := a.Dialable().Host; host != "" && !slices.Contains(hosts, host) && (net.ParseIP(host) != nil || entity.CheckPath(host) == nil) {
			hosts = append(hosts, host)
		}
	}
	issuer, err := localcert.Open(datadir.Dir(c.Data), hosts, c.Logger)
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetCertificate: issuer.GetCertificate}, nil
}
