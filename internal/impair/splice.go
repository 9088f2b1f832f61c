package impair

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

const (
	chunkSize = 32 << 10
	// chunksInFlight bounds what one direction carries at a time. When it is
	// reached, the sender is held back by its socket.
	chunksInFlight = 256
)

type direction int

const (
	inbound direction = iota
	outbound
)

// splice joins a client's connection to a server's.
type splice struct {
	link           *Link
	client, server net.Conn
	end            context.CancelFunc
}

type chunk struct {
	data   []byte
	readAt time.Time
	delay  time.Duration // that was in force then
}

// splice relays between client and server until either closes, then closes
// both, and then released if there is one.
func (l *Link) splice(client, server net.Conn, released chan<- struct{}) {
	ctx, end := context.WithCancel(l.open)
	s := &splice{link: l, client: client, server: server, end: end}
	if state, _ := l.state(); state.Refuse {
		s.reset()
	}
	release := func() {
		_, _ = client.Close(), server.Close()
		if released != nil {
			close(released)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		release()
		return
	}
	l.splices[s] = struct{}{}
	l.tasks.Go(func() {
		var pumps sync.WaitGroup
		s.pump(ctx, &pumps, inbound, client, server)
		s.pump(ctx, &pumps, outbound, server, client)
		<-ctx.Done()
		release()
		pumps.Wait()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.splices, s)
	})
}

func (s *splice) reset() {
	abort(s.client)
	abort(s.server)
	s.end()
}

// abort resets a bare socket at once. Other kinds of connection may block as they close.
func abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_, _ = tcp.SetLinger(0), tcp.Close()
	}
}

func (s *splice) pump(ctx context.Context, pumps *sync.WaitGroup, d direction, from, to net.Conn) {
	wire := make(chan chunk, chunksInFlight)
	pumps.Go(func() {
		defer close(wire)
		s.read(ctx, d, from, wire)
	})
	pumps.Go(func() {
		for c := range wire {
			s.link.awaitDelay(ctx, c)
			s.link.awaitPassage(ctx, d)
			// If this end has gone, the other pump will find that out, once it
			// has delivered what that end wrote first.
			_, _ = to.Write(c.data)
		}
		s.link.awaitPassage(ctx, d) // a black hole swallows the news of a close too
		s.end()
	})
}

func (s *splice) read(ctx context.Context, d direction, from net.Conn, wire chan<- chunk) {
	buffer := make([]byte, chunkSize)
	for {
		s.link.awaitPassage(ctx, d)
		n, err := from.Read(buffer)
		for data := buffer[:n]; len(data) > 0; {
			state, changed := s.link.state()
			size := len(data)
			if state.Bandwidth > 0 {
				const piecesPerSecond = 100 // so that a narrow link trickles, and does not gulp
				size = min(size, int(state.Bandwidth/piecesPerSecond)+1)
				pause(ctx, s.link.reserve(d, size, state.Bandwidth), changed)
			}
			wire <- chunk{bytes.Clone(data[:size]), time.Now(), state.Delay}
			data = data[size:]
		}
		if err != nil {
			return
		}
	}
}

// awaitDelay holds a chunk back for its half of the delay, but not past the delay's end.
func (l *Link) awaitDelay(ctx context.Context, c chunk) {
	for c.delay > 0 && ctx.Err() == nil {
		state, changed := l.state()
		wait := time.Until(c.readAt.Add(min(c.delay, state.Delay) / 2))
		if wait <= 0 {
			return
		}
		pause(ctx, wait, changed)
	}
}

// awaitPassage returns once bytes may move in a direction, or ctx has ended.
func (l *Link) awaitPassage(ctx context.Context, d direction) {
	for ctx.Err() == nil {
		state, changed := l.state()
		if held := [...]bool{inbound: state.HoldInbound, outbound: state.HoldOutbound}; !held[d] {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func pause(ctx context.Context, d time.Duration, cutShort <-chan struct{}) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-cutShort:
	case <-ctx.Done():
	}
}
