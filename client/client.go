// Package client sends to a Service Bus namespace, and goes on sending while
// that namespace's region is down.
//
// A [Sender] has the methods of azservicebus.Sender. When the primary fails or
// is late, sends are parked on a secondary in another region, from which a
// syphon brings them home. Between two Twinbus brokers:
//
//   - a send that returned nil is on disk in one of the regions, or in the [Spool];
//   - no retry or reroute of the client's own enqueues a send twice;
//   - one Client's sends to one entity are enqueued in order;
//   - a rerouted message equals a direct one.
//
// docs/client.md gives the exceptions.
package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/spool"
)

// Client holds one connection to each region. It is safe for concurrent use,
// and a process needs only one for a namespace.
type Client struct {
	pair      *paired.Pair
	atlas     *paired.Atlas // nil without routers
	spool     *spool.Spool  // or nil
	events    *events
	metrics   *metrics
	closeOnce sync.Once

	mu      sync.Mutex
	senders map[*Sender]struct{}
}

// New makes a client from the connection strings of the primary namespace and
// of the secondary that stands by for it. options may be nil. It connects when
// the first Sender is made, and in the background, so either region may be down.
func New(primary, secondary string, options *Options) (*Client, error) {
	checked, err := options.checked()
	if err != nil {
		return nil, err
	}
	var regions [2]remote.Config
	for side, text := range []string{primary, secondary} {
		if regions[side], err = checked.remote(text); err != nil {
			return nil, fmt.Errorf("%s: %w", failover.Side(side), err)
		}
	}
	return start(checked, regions, nil)
}

// NewRouted makes a client that asks routers, given by their https:// URLs, where
// the namespace's home is and which region should stand by for it. connection
// gives the key, which must be the namespace's own; its Endpoint is not used, and
// may be left out. With [Options.Credential] it may be "".
//
// Like [New], it works in the background, so the routers may be down.
func NewRouted(routers []string, namespace, connection string, options *Options) (*Client, error) {
	checked, err := options.checked()
	if err != nil {
		return nil, err
	}
	credential, err := checked.remote(connection + ";Endpoint=sb://unused.invalid")
	if err != nil {
		return nil, err
	}
	checked.Namespace = namespace
	return start(checked, [2]remote.Config{credential, credential}, &paired.AtlasConfig{
		Routers: routers, Namespace: namespace, TLS: checked.TLSConfig, AllowPlain: credential.Connection.Plain,
		Fallback: checked.fallback(), Every: checked.LookupEvery, Logger: checked.Logger,
	})
}

func start(options Options, regions [2]remote.Config, routing *paired.AtlasConfig) (_ *Client, err error) {
	c := &Client{events: startEvents(options), senders: map[*Sender]struct{}{}}
	defer func() {
		if err != nil {
			_ = c.release(context.Background())
		}
	}()
	config := options.paired()
	if options.Spool != nil {
		if err = c.openSpool(options, &config, routing); err != nil {
			return nil, err
		}
	}
	if routing != nil {
		if c.atlas, err = paired.Follow(*routing); err != nil {
			return nil, err
		}
	}
	fallback := options.fallback()
	regions[failover.Primary].Fallback, regions[failover.Secondary].Fallback = fallback, fallback
	config.Locate = func(_ context.Context, side failover.Side) (remote.Config, error) { return regions[side], nil }
	config.OnEvent, config.Atlas = c.events.publish, c.atlas
	c.pair = paired.New(config)
	if c.metrics, err = registerMetrics(c, options.Registerer); err != nil {
		return nil, err
	}
	return c, nil
}

// release stops as much of the client as has been started.
func (c *Client) release(ctx context.Context) (err error) {
	if c.pair != nil {
		c.pair.Close(ctx)
	}
	if c.atlas != nil {
		c.atlas.Close()
	}
	if c.spool != nil {
		err = c.spool.Close()
	}
	c.events.stop()
	if c.metrics != nil {
		c.metrics.unregister()
	}
	return err
}

// NewSender makes a sender for a queue or topic. Senders for one entity share
// their order and their links. options may be nil.
func (c *Client) NewSender(queueOrTopic string, _ *azservicebus.NewSenderOptions) (*Sender, error) {
	path := strings.Trim(queueOrTopic, "/")
	if path == "" || !utf8.ValidString(path) {
		return nil, errors.New("a sender needs the name of a queue or topic")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sender, err := c.pair.NewSender(path)
	if err != nil {
		return nil, newError(path, err)
	}
	s := &Sender{client: c, paired: sender}
	c.senders[s] = struct{}{}
	return s, nil
}

func (c *Client) forget(s *Sender) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.senders, s)
}

// ForceFailover parks all sends on the secondary until [Client.ReleaseFailover],
// as before work on the primary. If the secondary fails meanwhile, sends go to
// the primary after all.
func (c *Client) ForceFailover() { c.pair.Force(true) }

// ReleaseFailover ends [Client.ForceFailover]. Each destination goes direct
// again once what it parked is home.
func (c *Client) ReleaseFailover() { c.pair.Force(false) }

// Close closes every Sender, as [Sender.Close] does, and then the connections.
// Parked messages get home without the client. Spooled ones wait for the next
// client on that file; see [Client.DrainSpool].
func (c *Client) Close(ctx context.Context) error {
	c.pair.Seal()
	c.mu.Lock()
	senders := slices.Collect(maps.Keys(c.senders))
	c.mu.Unlock()
	var failures []error
	for _, s := range senders {
		failures = append(failures, s.Close(ctx))
	}
	c.closeOnce.Do(func() { failures = append(failures, c.release(ctx)) })
	return errors.Join(failures...)
}
