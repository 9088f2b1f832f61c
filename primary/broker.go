// Package primary runs one region's broker, inside your own program or test or
// as "twinbus serve".
//
// A send that it acknowledges is on disk. It admits nobody without a key, and
// unless told otherwise it listens on loopback only and requires TLS elsewhere.
// A broker is primary for its own namespace, and can be the secondary of others.
package primary

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/declare"
	"github.com/twinbus/twinbus/internal/drillpoint"
	"github.com/twinbus/twinbus/internal/front/adminfront"
	"github.com/twinbus/twinbus/internal/front/amqpfront"
	"github.com/twinbus/twinbus/internal/front/restfront"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/ops"
	"github.com/twinbus/twinbus/internal/rest"
	"github.com/twinbus/twinbus/internal/sas"
)

// shutdownGrace is how long clients get to take their leave.
const shutdownGrace = 5 * time.Second

// Broker is a running broker.
type Broker struct {
	config    Config
	dir       datadir.Dir
	serverTLS *tls.Config
	metrics   *prometheus.Registry
	namespace *namespace.Namespace
	amqp      *amqpfront.Server
	serveAMQP func(net.Conn)
	// routes holds the paths under "/$" that are not the admin API's.
	routes map[string]http.Handler

	addresses  datadir.Addresses
	connection atomic.Pointer[string]
	reloading  sync.Mutex
	clientTLS  *tls.Config // nil with a configured certificate, which may change

	gossipAddr string
	drain      drainSwitch

	ready     atomic.Bool
	stops     []func() error // in the order of starting
	closeOnce sync.Once
	closeErr  error
}

// Start returns once the broker has recovered its messages, applied the
// declared entities and opened its ports. The caller must [Broker.Close] it.
func Start(c Config) (*Broker, error) {
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	b := &Broker{config: c, dir: datadir.Dir(c.Data), metrics: ops.NewRegistry(), routes: map[string]http.Handler{}}
	if err := b.start(); err != nil {
		_ = b.Close() // the reason that it could not start says more
		return nil, c.file.Locate(err)
	}
	b.ready.Store(true)
	return b, nil
}

func (b *Broker) start() error {
	if err := b.config.check(); err != nil {
		return err
	}
	entities, err := b.config.declared()
	if err != nil {
		return err
	}
	for _, step := range []func() error{
		b.claimFolder,
		b.openOps, // early, so that /health says "not yet" during a long recovery
		func() error { return b.openNamespace(entities) },
		b.startFrontEnds,
		b.standBy,
		b.offerDrain,
		b.listen,
		b.joinPool,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) onClose(stop func() error) { b.stops = append(b.stops, stop) }

func (b *Broker) claimFolder() error {
	lock, err := b.dir.Lock()
	if err != nil {
		return err
	}
	b.onClose(lock.Close)
	if b.serverTLS, err = b.config.serverTLS(); err != nil || b.config.TLS != nil {
		return err
	}
	b.clientTLS, err = b.config.TLSConfig()
	return err
}

// bears reports whether the broker's certificate is for this host name.
func (b *Broker) bears(name string) bool {
	certificate, err := b.serverTLS.GetCertificate(nil)
	return err == nil && certificate.Leaf.VerifyHostname(name) == nil
}

func (b *Broker) openNamespace(entities []declare.Entity) error {
	keys, err := b.config.keys(datadir.Dir.EnsureRootKey)
	if err != nil {
		return err
	}
	issuers, err := b.config.issuers()
	if err != nil {
		return err
	}
	b.namespace, err = namespace.Open(namespace.Config{
		Name:     b.config.name(),
		Dir:      b.dir.Path(datadir.Namespace),
		Keys:     keys,
		Issuers:  issuers,
		IsHost:   b.bears,
		NoStamps: isFalse(b.config.Stamps),
		Logger:   b.config.Logger,
	})
	if err != nil {
		return err
	}
	b.onClose(b.namespace.Close)
	b.metrics.MustRegister(b.namespace.Metrics())
	return applyEntities(b.dir, b.namespace.Operator(), entities)
}

func isFalse(setting *bool) bool { return setting != nil && !*setting }

func (b *Broker) startFrontEnds() error {
	b.amqp = amqpfront.New(b.namespace, b.config.Logger)
	b.serveAMQP = b.amqp.Serve
	b.metrics.MustRegister(b.amqp.Metrics())
	b.onClose(func() error {
		grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		b.amqp.Shutdown(grace)
		return nil
	})
	if b.config.Drills {
		faults := drillpoint.New(b.requireManage, b.namespace.SimulateFullDisk, b.config.Logger)
		b.routes[drillpoint.Path] = faults
		b.serveAMQP = func(conn net.Conn) { b.amqp.Serve(faults.Wrap(conn)) }
		b.onClose(func() error { faults.Close(); return nil })
	}
	return nil
}

func (b *Broker) requireManage(token sas.Secret) error {
	caller := b.namespace.NewCaller()
	if _, err := caller.AddToken("", token); err != nil {
		return err
	}
	return caller.CanManageNamespace()
}

func (b *Broker) listen() (err error) {
	api := restfront.New(b.namespace, adminfront.New(b.namespace, b.config.Logger), b.config.Logger)
	b.metrics.MustRegister(api.Metrics())
	forPages := rest.CORS(b.config.CORSOrigins, api)
	// Not a ServeMux, which would redirect the unclean paths that some SDKs send.
	web := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		cmp.Or(b.routes["/"+first], forPages).ServeHTTP(w, r)
	})
	for i, at := range b.config.listenAddresses() {
		bound, err := b.openPort(at, b.serveAMQP, web)
		if err != nil {
			return config.At(config.Item("listen", i), err)
		}
		if i == 0 {
			b.addresses.Listen, b.addresses.Plain = bound, b.config.allowsPlain(at)
		}
	}
	b.onClose(func() error { api.Stop(); return nil })
	if err := b.dir.SetAddresses(b.addresses); err != nil {
		return err
	}
	connection, err := b.config.ConnectionString("")
	b.connection.Store(&connection)
	return err
}

// openPort returns the address to dial.
func (b *Broker) openPort(at listener.Address, amqp func(net.Conn), web http.Handler) (string, error) {
	port, err := listener.Listen(listener.Config{
		Address: at.String(), TLS: b.serverTLS, AllowPlain: b.config.allowsPlain(at),
		AMQP: amqp, HTTP: web, Logger: b.config.Logger,
	})
	if err != nil {
		return "", err
	}
	b.onClose(port.Close)
	return port.Dialable(), nil
}

// ConnectionString is for any Service Bus SDK on this machine, and holds the
// first key with the Manage right. On loopback it turns TLS off.
func (b *Broker) ConnectionString() string { return *b.connection.Load() }

// TLSConfig trusts this broker and nothing else. The Go SDK's admin client
// needs it, as that always uses TLS.
func (b *Broker) TLSConfig() *tls.Config {
	if b.clientTLS == nil {
		return pin(b.serverTLS)
	}
	return b.clientTLS.Clone()
}

// Addr is the host and port of the first listener.
func (b *Broker) Addr() string { return b.addresses.Listen }

// OpsAddr is the host and port of /health and /metrics, or "" if they are off.
func (b *Broker) OpsAddr() string { return b.addresses.Ops }

// Done is closed once the broker has stopped taking messages: after
// [Broker.Close], or after a storage fault, which Close then returns.
func (b *Broker) Done() <-chan struct{} { return b.namespace.Done() }

// Close stops the broker and waits for it. Calling it again gives the same result.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		b.ready.Store(false)
		for _, stop := range slices.Backward(b.stops) {
			b.closeErr = errors.Join(b.closeErr, stop())
		}
	})
	return b.closeErr
}
