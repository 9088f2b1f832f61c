package gossip

import (
	"cmp"
	"context"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/twinbus/twinbus/internal/bind"
	"github.com/twinbus/twinbus/internal/config"
)

// An opener connects a member to a network, and returns the address to advertise.
type opener func(life context.Context, c *Config, logger *log.Logger) (memberlist.Transport, netip.AddrPort, error)

func openSockets(life context.Context, c *Config, logger *log.Logger) (memberlist.Transport, netip.AddrPort, error) {
	listen, advertise, err := c.addresses()
	if err != nil {
		return nil, advertise, err
	}
	s := sockets{life: life}
	err = bind.Both(listen, func() (err error) {
		s.NetTransport, err = memberlist.NewNetTransport(&memberlist.NetTransportConfig{
			BindAddrs: []string{listen.Addr().String()}, BindPort: int(listen.Port()), Logger: logger,
		})
		return err
	})
	if err != nil {
		return nil, advertise, config.At("listen", err)
	}
	return s, netip.AddrPortFrom(advertise.Addr(), cmp.Or(advertise.Port(), uint16(s.GetAutoBindPort()))), nil
}

// sockets ends outgoing connections when the member closes, so that closing need not wait for
// a frozen peer.
type sockets struct {
	*memberlist.NetTransport
	life context.Context
}

func (s sockets) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(s.life, "tcp", to.Addr)
	if err != nil {
		return nil, err
	}
	return mortalConn{conn, context.AfterFunc(s.life, func() { _ = conn.Close() })}, nil
}

type mortalConn struct {
	net.Conn
	release func() bool
}

func (c mortalConn) Close() error {
	c.release()
	return c.Conn.Close()
}
