// Package impair makes a network path misbehave on demand.
//
// Bytes are held up and never dropped, as TCP would have it: what was written
// into a black hole arrives once the hole closes, even if its sender has given
// up and tried again elsewhere. Such late arrivals are what cause duplicates.
package impair

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// Effect is one way in which a [Link] misbehaves. Inbound is towards the server.
type Effect struct {
	HoldInbound  bool `json:"hold_inbound,omitempty"`
	HoldOutbound bool `json:"hold_outbound,omitempty"`
	// Delay is added to the round trip, half in each direction.
	Delay time.Duration `json:"delay_ns,omitempty"`
	// Bandwidth is the bytes a second that all connections share, each way.
	Bandwidth int64 `json:"bandwidth,omitempty"`
	// Reset breaks every connection once, when the effect begins.
	Reset bool `json:"reset,omitempty"`
	// Refuse breaks each new connection at once.
	Refuse bool `json:"refuse,omitempty"`
}

// Link is a network path and the connections on it.
type Link struct {
	open  context.Context //nolint:containedctx // the link's lifetime
	close context.CancelFunc
	tasks sync.WaitGroup

	mu      sync.Mutex
	effects []*Effect
	changed chan struct{} // closed when effects next change
	splices map[*splice]struct{}
	busyTo  [2]time.Time // by direction: when the bytes already let through will have passed
}

// NewLink returns a link in good health.
func NewLink() *Link {
	l := &Link{changed: make(chan struct{}), splices: map[*splice]struct{}{}}
	l.open, l.close = context.WithCancel(context.Background())
	return l
}

// Apply begins an effect, which adds to any others and lasts until end is called.
func (l *Link) Apply(e Effect) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setEffects(append(l.effects, &e))
	if e.Reset {
		for s := range l.splices {
			s.reset()
		}
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.setEffects(slices.DeleteFunc(l.effects, func(other *Effect) bool { return other == &e }))
	}
}

func (l *Link) setEffects(effects []*Effect) {
	close(l.changed)
	l.effects, l.changed, l.busyTo = effects, make(chan struct{}), [2]time.Time{}
}

// state is the sum of the effects in force, and a channel that closes when it changes.
func (l *Link) state() (sum Effect, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.effects {
		sum.HoldInbound = sum.HoldInbound || e.HoldInbound
		sum.HoldOutbound = sum.HoldOutbound || e.HoldOutbound
		sum.Refuse = sum.Refuse || e.Refuse
		sum.Delay += e.Delay
		if e.Bandwidth > 0 {
			sum.Bandwidth = min(cmp.Or(sum.Bandwidth, e.Bandwidth), e.Bandwidth)
		}
	}
	return sum, l.changed
}

// reserve queues n bytes behind the others, and returns how long they must wait.
func (l *Link) reserve(d direction, n int, bandwidth int64) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	wait := max(time.Until(l.busyTo[d]), 0) + time.Duration(int64(n)*int64(time.Second)/bandwidth)
	l.busyTo[d] = time.Now().Add(wait)
	return wait
}

// Wrap puts a connection that a server has accepted on the link.
func (l *Link) Wrap(accepted net.Conn) net.Conn {
	near, far := net.Pipe()
	released := make(chan struct{})
	l.splice(accepted, far, released)
	return &wrapped{Conn: near, accepted: accepted, released: released}
}

type wrapped struct {
	net.Conn
	accepted net.Conn
	released <-chan struct{}
}

func (w *wrapped) LocalAddr() net.Addr  { return w.accepted.LocalAddr() }
func (w *wrapped) RemoteAddr() net.Addr { return w.accepted.RemoteAddr() }

// Close gives the server's last words a moment to get out, as a socket would.
func (w *wrapped) Close() error {
	const linger = time.Second
	err := w.Conn.Close()
	select {
	case <-w.released:
	case <-time.After(linger):
		_ = w.accepted.Close()
	}
	return err
}

// Close breaks every connection, and waits for the link's goroutines.
func (l *Link) Close() {
	l.mu.Lock() // so that no splice begins after this
	l.close()
	l.mu.Unlock()
	l.tasks.Wait()
}
