// Package gateway gives any Service Bus SDK, and any HTTP client, the promises
// of package client for a change of host name.
//
// It ends sender links, HTTP sends, $cbs and $management, and makes paired
// sends of what it is given. All else passes to the namespace's home. It is
// configured with no keys, stores no messages, and acknowledges only what a
// broker has acknowledged. No upstream connection serves two credentials.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/twinbus/twinbus/internal/certfile"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/ops"
	"github.com/twinbus/twinbus/internal/rest"
)

const (
	// maxInFlight bounds the bytes of all callers' unanswered sends. Past it, a
	// send waits its turn.
	maxInFlight = 256 << 20
	// closeGrace is how long Close waits for sends whose callers have gone.
	closeGrace = 2 * time.Second
)

// Gateway is a running gateway.
type Gateway struct {
	config   Config
	metrics  *metrics
	regions  *regions
	verifier *verifier
	accounts *accounts
	amqp     *dialect.Server
	room     *semaphore.Weighted // of maxInFlight
	uploads  *semaphore.Weighted // of maxUploading
	proxying chan struct{}       // a slot for each HTTP request that is passing home

	ports         []*listener.Listener
	addr, opsAddr string

	life      context.Context
	end       context.CancelFunc
	tasks     sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Start opens the ports. Either region, or both, may be down. The caller must
// [Gateway.Close] it.
func Start(c Config) (*Gateway, error) {
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if err := c.check(); err != nil {
		return nil, c.file.Locate(err)
	}
	g := &Gateway{
		config: c, metrics: newMetrics(), proxying: make(chan struct{}, maxProxied),
		room: semaphore.NewWeighted(maxInFlight), uploads: semaphore.NewWeighted(maxUploading),
	}
	var err error
	if g.regions, err = newRegions(&g.config); err != nil {
		return nil, c.file.Locate(err)
	}
	g.life, g.end = context.WithCancel(context.Background())
	g.verifier, g.accounts = newVerifier(g), newAccounts(g)
	g.amqp = dialect.NewServer("gateway", g.accept, c.Logger)
	g.tasks.Go(func() { g.regions.watch(g.life, g.accounts.steer) })
	g.tasks.Go(func() { g.accounts.tidy(g.life) })
	if err := g.listen(); err != nil {
		_ = g.Close() // the reason that it could not start says more
		return nil, c.file.Locate(err)
	}
	return g, nil
}

func (g *Gateway) listen() (err error) {
	var serverTLS *tls.Config
	if files := g.config.TLS; files != nil {
		pair, err := certfile.Open(files.Cert, files.Key, g.config.Logger)
		if err != nil {
			return config.At("tls", err)
		}
		serverTLS = &tls.Config{GetCertificate: pair.GetCertificate}
	}
	addresses := g.config.Listen
	if len(addresses) == 0 {
		addresses = []string{"0"}
	}
	web := rest.CORS(g.config.CORSOrigins, http.HandlerFunc(g.serveHTTP))
	for i, text := range addresses {
		bound, err := g.openPort(text, listener.Config{TLS: serverTLS, AMQP: g.amqp.Serve, HTTP: web})
		if err != nil {
			return config.At(config.Item("listen", i), err)
		}
		g.addr = cmp.Or(g.addr, bound)
	}
	if g.config.Ops != "" {
		routes := ops.Routes(g.registry(), g.regions.health)
		g.opsAddr, err = g.openPort(g.config.Ops, listener.Config{TLS: serverTLS, AMQP: func(c net.Conn) { _ = c.Close() }, HTTP: routes})
	}
	return config.At("ops", err)
}

func (g *Gateway) openPort(text string, serve listener.Config) (dialable string, err error) {
	at, _ := listener.ParseAddress(text) // it has been checked
	serve.Address, serve.AllowPlain, serve.Logger = at.String(), g.config.allowsPlain(at), g.config.Logger
	port, err := listener.Listen(serve)
	if err != nil {
		return "", err
	}
	g.ports = append(g.ports, port)
	return port.Dialable(), nil
}

// Addr is the host and port of the first listener.
func (g *Gateway) Addr() string { return g.addr }

// OpsAddr is the host and port of /health and /metrics, or "" if they are off.
func (g *Gateway) OpsAddr() string { return g.opsAddr }

// Close answers what is in flight, for a moment, and then stops the gateway and
// waits for it. Parked messages get home without it.
func (g *Gateway) Close() error {
	g.closeOnce.Do(func() {
		for _, port := range g.ports {
			g.closeErr = errors.Join(g.closeErr, port.Close())
		}
		g.amqp.Shutdown(context.Background())
		g.end()
		g.tasks.Wait()
		g.verifier.close()
		grace, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		g.accounts.close(grace)
		if g.regions.atlas != nil {
			g.regions.atlas.Close()
		}
	})
	return g.closeErr
}
