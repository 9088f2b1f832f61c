package impair

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/bind"
)

// maxInTransit bounds a relay's datagrams. Past it, the socket's own buffer fills and drops them.
const maxInTransit = 4096

// Relay is a [Proxy] whose port takes UDP too. Datagrams go only towards the server, which must
// answer by some other way, and unlike a connection's bytes they can be lost.
type Relay struct {
	*Proxy
	// Arrived counts datagrams, and Lost those of them that were dropped.
	Arrived, Lost atomic.Int64

	socket  net.PacketConn
	workers sync.WaitGroup
}

type datagram struct {
	content []byte
	due     time.Time
}

// NewRelay delays what passes by half the round trip, and loses a seeded share of the datagrams.
func NewRelay(ctx context.Context, server netip.AddrPort, roundTrip time.Duration, loss float64, seed uint64) (*Relay, error) {
	r := new(Relay)
	err := bind.Both(netip.AddrPort{}, func() (err error) {
		if r.Proxy, err = NewProxy(ctx, server.String()); err != nil {
			return err
		}
		if r.socket, err = net.ListenPacket("udp", r.Addr()); err != nil {
			r.Proxy.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r.Apply(Effect{Delay: roundTrip})
	inTransit := make(chan datagram, maxInTransit)
	r.workers.Go(func() {
		defer close(inTransit)
		random, buffer := rand.New(rand.NewPCG(seed, 0)), make([]byte, 64<<10)
		for {
			n, _, err := r.socket.ReadFrom(buffer)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if r.Arrived.Add(1); err != nil || random.Float64() < loss {
				r.Lost.Add(1)
				continue
			}
			inTransit <- datagram{slices.Clone(buffer[:n]), time.Now().Add(roundTrip / 2)}
		}
	})
	r.workers.Go(func() {
		for d := range inTransit {
			time.Sleep(time.Until(d.due))
			_, _ = r.socket.WriteTo(d.content, net.UDPAddrFromAddrPort(server))
		}
	})
	return r, nil
}

// Close frees the port.
func (r *Relay) Close() {
	_ = r.socket.Close()
	r.workers.Wait()
	r.Proxy.Close()
}
