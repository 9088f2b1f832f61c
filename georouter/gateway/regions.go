package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
)

// silenceLimit ends a connection to a broker that has stopped answering.
const silenceLimit = 8 * time.Second

// regions knows where the two brokers are, and probes them for what no caller's
// stream can tell: whether they answer a stranger, and which does so sooner.
// Failing over never waits for a probe.
type regions struct {
	config *Config
	fixed  [2]lookup.Endpoint // by failover.Side
	atlas  *paired.Atlas      // in place of fixed, or nil
	trust  *tls.Config

	mu       sync.Mutex
	errs     [2]error
	took     [2]time.Duration
	nearer   bool            // the secondary is
	homeWell context.Context // ends when a probe of the primary next fails
	homeLost context.CancelCauseFunc
}

func newRegions(c *Config) (r *regions, err error) {
	r = &regions{config: c, errs: [2]error{errNotProbed, errNotProbed}}
	r.homeWell, r.homeLost = context.WithCancelCause(context.Background())
	if r.trust, err = trust.File(c.CA); err != nil {
		return nil, config.At("ca", err)
	}
	if len(c.Routers) == 0 {
		r.fixed, err = c.endpoints()
		return r, err
	}
	r.atlas, err = paired.Follow(paired.AtlasConfig{
		Routers: c.Routers, Namespace: c.Namespace, TLS: r.trust, AllowPlain: c.AllowPlaintext, Nearest: c.Prefer == PreferNearest, Logger: c.Logger,
	})
	return r, config.At("routers", err)
}

// unaimed says how to reach one side's broker, with no credential, and with no
// address if that is for the atlas to give.
func (r *regions) unaimed(side failover.Side) remote.Config {
	at := remote.Config{TLS: r.trust, Timeout: paired.SetupTimeout, Parking: side == failover.Secondary}
	if e := r.fixed[side]; r.atlas == nil {
		at.Connection = sas.Connection{Host: net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))), Plain: e.Scheme == "amqp"}
	}
	return at
}

// locate is [regions.unaimed] with the address always.
func (r *regions) locate(ctx context.Context, side failover.Side) (remote.Config, error) {
	at := r.unaimed(side)
	if r.atlas == nil {
		return at, nil
	}
	view, err := r.atlas.Await(ctx)
	if err == nil {
		err = view.Aim(&at, regionOf(view, side))
	}
	return at, err
}

func regionOf(view *paired.View, side failover.Side) string {
	return [...]string{view.Home, view.Standby}[side]
}

func (r *regions) socket(ctx context.Context, side failover.Side) (net.Conn, remote.Config, error) {
	at, err := r.locate(ctx, side)
	if err != nil {
		return nil, at, err
	}
	socket, err := at.Socket(ctx)
	return socket, at, err
}

// connect opens a connection on the engine that keeps every byte as it is.
func (r *regions) connect(ctx context.Context, side failover.Side, credentials amqp.Credentials) (*amqp.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, paired.SetupTimeout)
	defer cancel()
	socket, at, err := r.socket(ctx, side)
	if err != nil {
		return nil, err
	}
	return amqp.Connect(ctx, socket, amqp.Config{Hostname: at.Connection.Host, Credentials: credentials, IdleTimeout: silenceLimit})
}

// greet opens a connection and closes it again, and says how long the first took.
func (r *regions) greet(ctx context.Context, side failover.Side, credentials amqp.Credentials) (time.Duration, error) {
	start := time.Now()
	conn, err := r.connect(ctx, side, credentials)
	took := time.Since(start)
	if err == nil {
		conn.Close(nil)
		<-conn.Done()
	}
	return took, err
}
