// Package client sends to a Service Bus namespace, and goes on sending while
// that namespace's region is down.
//
// A [Sender] has the methods of azservicebus.Sender. When the primary fails or
// is late, sends are parked on a secondary in another region, from which a
// syphon brings them home. Between two Twinbus brokers:
//
//   - a send that returned nil is on disk in one of the regions;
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
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/failover"
)

// Client holds one connection to each region. It is safe for concurrent use,
// and a process needs only one for a namespace.
type Client struct {
	options     Options
	linger      time.Duration // how long a destination keeps its links after its last Sender closes
	regions     [2]*region    // by failover.Side
	primaryName atomic.Pointer[string]
	events      *events
	metrics     *metrics
	running     sync.WaitGroup // the destinations
	closeOnce   sync.Once

	mu           sync.Mutex // taken before a destination's
	destinations map[string]*destination
	forced       bool
	closed       bool
}

// New makes a client from the connection strings of the primary namespace and
// of the secondary that stands by for it. options may be nil. It connects when
// the first Sender is made, and in the background, so either region may be down.
func New(primary, secondary string, options *Options) (*Client, error) {
	c := &Client{linger: time.Minute, destinations: map[string]*destination{}}
	var err error
	if c.options, err = options.checked(); err != nil {
		return nil, err
	}
	for side, text := range []string{primary, secondary} {
		config, err := c.options.remote(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", failover.Side(side), err)
		}
		c.regions[side] = newRegion(config)
	}
	c.events = startEvents(c.options)
	if c.metrics, err = registerMetrics(c); err != nil {
		c.events.stop()
		return nil, err
	}
	return c, nil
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
	if c.closed {
		return nil, newError(path, ErrClosed)
	}
	d := c.destinations[entity.Fold(path)]
	if d == nil {
		d = newDestination(c, path)
		d.machine.Force(c.forced)
		c.destinations[entity.Fold(path)] = d
		c.running.Go(d.run)
	}
	s := &Sender{destination: d}
	d.senders[s] = struct{}{}
	return s, nil
}

// release lets a destination go once it has had no sender for a while, and
// everything that it parked is home. Until then a new sender takes it up again.
func (c *Client) release(s *Sender) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := s.destination
	delete(d.senders, s)
	if c.closed || len(d.senders) > 0 {
		return
	}
	if d.idle != nil {
		d.idle.Reset(c.linger)
		return
	}
	d.idle = time.AfterFunc(c.linger, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch status := d.status(); {
		case c.closed || len(d.senders) > 0 || c.destinations[entity.Fold(d.path)] != d:
		case status.Route != failover.Direct || status.Pending > 0:
			d.idle.Reset(c.linger)
		default:
			delete(c.destinations, entity.Fold(d.path))
			d.close()
		}
	})
}

// ForceFailover parks all sends on the secondary until [Client.ReleaseFailover],
// as before work on the primary. If the secondary fails meanwhile, sends go to
// the primary after all.
func (c *Client) ForceFailover() { c.force(true) }

// ReleaseFailover ends [Client.ForceFailover]. Each destination goes direct
// again once what it parked is home.
func (c *Client) ReleaseFailover() { c.force(false) }

func (c *Client) force(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forced = on
	for _, d := range c.destinations {
		d.update(func() { d.machine.Force(on) })
	}
}

// Close closes every Sender, as [Sender.Close] does, and then the connections.
// Parked messages get home without the client.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closed = true
	destinations := slices.Collect(maps.Values(c.destinations))
	var senders []*Sender
	for _, d := range destinations {
		senders = slices.AppendSeq(senders, maps.Keys(d.senders))
		if d.idle != nil {
			d.idle.Stop()
		}
	}
	c.mu.Unlock()

	for _, d := range destinations {
		d.close()
	}
	var failures []error
	for _, s := range senders {
		failures = append(failures, s.Close(ctx))
	}
	c.closeOnce.Do(func() {
		hurry := context.AfterFunc(ctx, func() {
			for _, d := range destinations {
				d.stop()
			}
		})
		defer hurry()
		c.running.Wait()
		for _, r := range c.regions {
			r.close()
		}
		c.events.stop()
		c.metrics.unregister()
	})
	return errors.Join(failures...)
}
