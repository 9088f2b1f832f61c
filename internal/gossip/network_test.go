package gossip

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// network joins members in memory, so that testing/synctest can pass the time.
type network struct {
	mu     sync.Mutex
	ports  map[string]*port
	cuts   map[[2]string]bool
	delay  time.Duration // one way
	loss   float64
	random *rand.Rand
}

type port struct {
	*network
	address netip.AddrPort
	packets chan *memberlist.Packet
	streams chan net.Conn
}

func (n *network) open(_ context.Context, c *Config, _ *log.Logger) (memberlist.Transport, netip.AddrPort, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &port{n, netip.MustParseAddrPort(c.Listen), make(chan *memberlist.Packet, 256), make(chan net.Conn, 16)}
	n.ports[c.Listen] = p
	return p, p.address, nil
}

// cut severs, or restores, every path between two groups.
func (n *network) cut(severed bool, these, those []*Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, a := range these {
		for _, b := range those {
			n.cuts[[2]string{a.address.String(), b.address.String()}] = severed
			n.cuts[[2]string{b.address.String(), a.address.String()}] = severed
		}
	}
}

// reach returns nil if nobody listens there.
func (p *port) reach(address string) (to *port, severed, lost bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from := p.address.String()
	return p.ports[address], p.ports[from] != p || p.cuts[[2]string{from, address}], p.random.Float64() < p.loss
}

func (p *port) WriteTo(packet []byte, address string) (time.Time, error) {
	if to, severed, lost := p.reach(address); to != nil && !severed && !lost {
		packet = slices.Clone(packet)
		time.AfterFunc(p.delay, func() {
			select {
			case to.packets <- &memberlist.Packet{Buf: packet, From: net.UDPAddrFromAddrPort(p.address), Timestamp: time.Now()}:
			default:
			}
		})
	}
	return time.Now(), nil
}

func (p *port) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	to, severed, _ := p.reach(address)
	if severed {
		time.Sleep(timeout)
		return nil, errors.New("timed out")
	}
	if time.Sleep(4 * p.delay); to == nil {
		return nil, errors.New("refused")
	}
	near, far := net.Pipe()
	to.streams <- far
	return near, nil
}

func (p *port) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return p.address.Addr().AsSlice(), int(p.address.Port()), nil
}

func (p *port) PacketCh() <-chan *memberlist.Packet { return p.packets }
func (p *port) StreamCh() <-chan net.Conn           { return p.streams }

func (p *port) Shutdown() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ports[p.address.String()] == p {
		delete(p.ports, p.address.String())
	}
	return nil
}
