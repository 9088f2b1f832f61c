package syphon

import (
	"context"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
)

// outlet is a route's link to its destination, which all its movers share.
type outlet struct {
	path    string
	opening sync.Mutex

	mu        sync.Mutex
	conn      *connection // nil while there is none
	link      *remote.Link
	up        chan struct{} // closed while there is a connection
	downSince time.Time
}

// serve makes c the outlet's connection until ctx ends.
func (o *outlet) serve(ctx context.Context, c *connection) {
	o.mu.Lock()
	o.conn = c
	close(o.up)
	o.mu.Unlock()
	<-ctx.Done()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.conn, o.link, o.up, o.downSince = nil, nil, make(chan struct{}), time.Now()
}

func (o *outlet) state() (*connection, *remote.Link) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.conn, o.link
}

// await returns once there is a connection, or ctx has ended.
func (o *outlet) await(ctx context.Context) {
	o.mu.Lock()
	up := o.up
	o.mu.Unlock()
	select {
	case <-up:
	case <-ctx.Done():
	}
}

func (o *outlet) downFor() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.conn != nil {
		return 0
	}
	return time.Since(o.downSince)
}

func (o *outlet) open(ctx context.Context) (*remote.Link, error) {
	o.opening.Lock()
	defer o.opening.Unlock()
	c, link := o.state()
	if c == nil {
		return nil, errNotConnected
	} else if link != nil {
		return link, nil
	}
	link, err := c.OpenLink(ctx, o.path, "")
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.conn == c {
		o.link = link
	}
	return link, err
}

// answered takes note of the answer to an envelope that went by link.
func (o *outlet) answered(link *remote.Link, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.link != link:
	case fault.Of(err) == fault.Detached:
		o.link = nil
	default:
		o.conn.heard.Store(true)
	}
}

// stalled gives up a connection that answers probes, and has not answered an envelope for too long.
func (o *outlet) stalled(quiet time.Duration, bytes int) {
	if c, _ := o.state(); c != nil && quiet > c.stallLimit(bytes) {
		c.giveUp(quiet)
	}
}
