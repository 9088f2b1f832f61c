// Package georouter tells each client which region to use, by an HTTP lookup and by DNS.
//
// An answer never names a region that data residency forbids, even when every allowed one is
// down. Among the allowed it offers those where a durable write has just succeeded, nearest
// first. Routers share no state and have no leader: run as many as you like.
package georouter

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twinbus/twinbus/internal/bind"
	"github.com/twinbus/twinbus/internal/certfile"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/ops"
)

// Router is a running router.
type Router struct {
	config  Config
	atlas   *atlas
	proxies *trie
	zone    *zone
	regions func() []gossip.Status
	metrics metrics

	addr, opsAddr, dnsAddr, gossipAddr string

	dnsFailure atomic.Pointer[error]
	workers    sync.WaitGroup
	stops      []func() error // in the order of starting
	closeOnce  sync.Once
	closeErr   error
}

// Start opens the router's ports, and waits for no region. The caller must [Router.Close] it.
func Start(c Config) (*Router, error) {
	r := &Router{config: c}
	r.config.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	for _, step := range []func() error{r.prepare, r.joinPool, r.openDoors} {
		if err := step(); err != nil {
			_ = r.Close() // the reason that it could not start says more
			return nil, c.file.Locate(err)
		}
	}
	return r, nil
}

func (r *Router) prepare() (err error) {
	if err := r.config.check(); err != nil {
		return err
	}
	r.metrics, r.proxies = r.newMetrics(), setOf(r.config.Proxies)
	r.atlas, err = newAtlas(&r.config)
	return err
}

func (r *Router) joinPool() error {
	member, err := gossip.JoinAsRouter(r.config.Gossip, r.config.Logger)
	if err != nil {
		return config.At("gossip", err)
	}
	r.onClose(member.Close)
	r.regions, r.gossipAddr = member.Regions, member.Addr().String()
	r.metrics.registry.MustRegister(member.Metrics()...)
	return nil
}

func (r *Router) openDoors() (err error) {
	var serving *tls.Config
	if c := r.config.TLS; c != nil {
		pair, err := certfile.Open(c.Cert, c.Key, r.config.Logger)
		if err != nil {
			return config.At("tls", err)
		}
		serving = &tls.Config{GetCertificate: pair.GetCertificate}
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+lookup.Path, r.serveLookup)
	if r.addr, err = r.openHTTP(cmp.Or(r.config.Listen, "0"), serving, routes); err != nil {
		return config.At("listen", err)
	}
	if r.config.DNS != nil {
		if err := r.openDNS(); err != nil {
			return config.At("dns", err)
		}
	}
	if r.config.Ops != "" {
		r.opsAddr, err = r.openHTTP(r.config.Ops, serving, ops.Routes(r.metrics.registry, r.health))
	}
	return config.At("ops", err)
}

func (r *Router) openHTTP(address string, serving *tls.Config, routes http.Handler) (string, error) {
	at, err := bind.Resolve(address)
	if err != nil {
		return "", err
	}
	plain := r.config.AllowPlaintext || at.Addr().IsLoopback()
	if !plain && serving == nil {
		return "", errors.New("beyond loopback this needs tls: {cert, key}, or allow-plaintext: true")
	}
	port, err := listener.Listen(listener.Config{
		Address: at.String(), TLS: serving, AllowPlain: plain, HTTP: routes, Logger: r.config.Logger,
		AMQP: func(conn net.Conn) { _ = conn.Close() },
	})
	if err != nil {
		return "", err
	}
	r.onClose(port.Close)
	return port.Addr().String(), nil
}

func (r *Router) onClose(stop func() error) { r.stops = append(r.stops, stop) }

// Addr is the host and port of the lookup.
func (r *Router) Addr() string { return r.addr }

// OpsAddr is the host and port of /health and /metrics, or "" if they are off.
func (r *Router) OpsAddr() string { return r.opsAddr }

// DNSAddr is the host and port of DNS, or "" if that is off.
func (r *Router) DNSAddr() string { return r.dnsAddr }

// GossipAddr is the address at which brokers and other routers can join this one.
func (r *Router) GossipAddr() string { return r.gossipAddr }

// Close stops the router and waits for it. Calling it again gives the same result.
func (r *Router) Close() error {
	r.closeOnce.Do(func() {
		for _, stop := range slices.Backward(r.stops) {
			r.closeErr = errors.Join(r.closeErr, stop())
		}
		r.workers.Wait()
	})
	return r.closeErr
}
