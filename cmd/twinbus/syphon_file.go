package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/certfile"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
	"github.com/twinbus/twinbus/primary"
	"github.com/twinbus/twinbus/syphon"
)

// syphonFile is the config of a syphon that runs by itself.
type syphonFile struct {
	syphon.Config `yaml:",inline"`
	PrimaryCA     string `yaml:"primary-ca" config:"path"`
	SecondaryCA   string `yaml:"secondary-ca" config:"path"`

	Routes []syphon.RouteConfig `yaml:"routes"`

	// Ops is the address of /health, /metrics and the operator's commands.
	Ops            string               `yaml:"ops"`
	Certificate    *primary.Certificate `yaml:"tls"`
	AllowPlaintext bool                 `yaml:"allow-plaintext"`
}

func loadSyphonFile(path string) (*syphonFile, error) {
	f := new(syphonFile)
	return f, config.Load(path, f)
}

// Check also loads the certificates to trust.
func (f *syphonFile) Check() (err error) {
	if f.TLS, err = trust.File(f.PrimaryCA); err != nil {
		return config.At("primary-ca", err)
	}
	if f.SecondaryTLS, err = trust.File(f.SecondaryCA); err != nil {
		return config.At("secondary-ca", err)
	}
	switch host, _, err := net.SplitHostPort(f.Ops); {
	case f.Ops == "":
	case err != nil || host == "":
		return config.At("ops", fmt.Errorf("%q is not a host and port, such as 127.0.0.1:9674", f.Ops))
	case !f.allowsPlain() && f.Certificate == nil:
		return config.At("ops", errors.New(`is not on loopback, so it needs "tls", or "allow-plaintext: true"`))
	}
	for i := range f.Routes {
		named := func(r syphon.RouteConfig) bool { return r.Name == f.Routes[i].Name }
		if err = f.Routes[i].Check(); err == nil && slices.ContainsFunc(f.Routes[:i], named) {
			err = config.At("name", errors.New("an earlier route has this name"))
		}
		if err != nil {
			return config.At(config.Item("routes", i), err)
		}
	}
	switch {
	case !f.onlyRoutes():
		return f.Config.Check()
	case f.Rate != 0 || f.Patience != 0 || f.Paused || f.Allow != nil || f.TransferQueues != 0 || f.PrimaryCA+f.SecondaryCA != "":
		return config.At("routes", errors.New(`a route takes only the settings in its own entry; the others are for parked messages, and need "namespace", "primary" and "secondary"`))
	}
	return nil
}

// onlyRoutes reports whether the file has no parked messages to carry home.
func (f *syphonFile) onlyRoutes() bool {
	return len(f.Routes) > 0 && f.Namespace+f.Primary+f.Secondary == ""
}

func (f *syphonFile) allowsPlain() bool {
	host, _, _ := net.SplitHostPort(f.Ops)
	ip, _ := netip.ParseAddr(host)
	return f.AllowPlaintext || host == "localhost" || ip.IsLoopback()
}

func (f *syphonFile) opsTLS() (*tls.Config, error) {
	if f.Certificate == nil {
		return nil, nil
	}
	pair, err := certfile.Open(f.Certificate.Cert, f.Certificate.Key, f.Logger)
	return &tls.Config{GetCertificate: pair.GetCertificate}, err
}

// guard admits whoever holds the syphon's own key to the secondary, which has Manage.
func (f *syphonFile) guard(text sas.Secret) error {
	own, _ := sas.ParseConnection(f.Secondary)
	token, err := sas.ParseToken(text)
	if err != nil || time.Now().After(token.Expires) {
		return fault.Unauthorized
	}
	if text.Equal(own.Signature) || own.Key != "" && token.SignedWith(own.Key) && entity.PathOf(token.Resource) == "" && token.Withheld == 0 {
		return nil
	}
	return fault.Unauthorized
}

// client reaches the syphon that was started from the file on this machine.
func (f *syphonFile) client() (c control.Client, err error) {
	if f.Ops == "" {
		return c, errors.New(`the syphon's config has no "ops" address, at which it could be reached`)
	}
	c.Connection, _ = sas.ParseConnection(f.Secondary)
	c.Connection.Host, c.Connection.Plain = f.Ops, f.allowsPlain()
	if !c.Connection.Plain {
		c.TLS, err = primary.Config{TLS: f.Certificate}.TLSConfig()
	}
	return c, err
}
