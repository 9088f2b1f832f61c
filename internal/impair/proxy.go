package impair

import (
	"context"
	"fmt"
	"net"
	"sync"
)

// Proxy is a loopback port that leads to a server over a [Link] of its own.
type Proxy struct {
	*Link
	listener net.Listener
	dials    sync.WaitGroup
}

// NewProxy listens on a free port. While the server is down, it resets each
// connection as soon as it is made.
func NewProxy(ctx context.Context, server string) (*Proxy, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("open a proxy to %s: %w", server, err)
	}
	p := &Proxy{Link: NewLink(), listener: listener}
	p.dials.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.dials.Go(func() { p.connect(client, server) })
		}
	})
	return p, nil
}

func (p *Proxy) connect(client net.Conn, address string) {
	p.awaitPassage(p.open, inbound)
	server, err := new(net.Dialer).DialContext(p.open, "tcp", address)
	if err != nil {
		abort(client)
		return
	}
	p.splice(client, server, nil)
}

// Addr is the host and port that clients dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close breaks every connection and frees the port.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Link.Close()
	p.dials.Wait()
}
