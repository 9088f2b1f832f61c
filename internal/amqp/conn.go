package amqp

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

// Conn is one end of a connection.
type Conn struct {
	config Config
	socket net.Conn
	in     reader // belongs to the reading goroutine
	done   chan struct{}

	mu sync.Mutex
	// progress is signalled when the buffer empties, held bytes are settled, or the connection ends.
	progress sync.Cond
	// err is why the connection ended. Once it is set, nothing more is written.
	err      error
	opened   bool // our open frame is written
	pulse    *time.Timer
	distrust *time.Timer // nil once the peer is trusted

	peerFrameSize int
	out           *[]byte
	writing       bool
	runs          []*Session         // those that may have a run of settlements to write
	blocked       map[*Link]struct{} // those whose senders wait for room

	channels  numbers
	sessions  map[uint16]*Session // by the peer's channel
	beginning map[uint16]*Session // by our channel, until the peer answers
	linkCount int

	owed         int // deliveries that the application has yet to settle
	heldBytes    int
	partialBytes int
	unsettled    int
	starved      map[*Link]struct{} // those denied credit because too much is held
	quiet        chan struct{}      // non-nil once quiescing
}

func newConn(socket net.Conn, config Config) *Conn {
	c := &Conn{
		config: config.withDefaults(), socket: socket, done: make(chan struct{}), peerFrameSize: minFrameSize,
		sessions: map[uint16]*Session{}, beginning: map[uint16]*Session{},
		blocked: map[*Link]struct{}{}, starved: map[*Link]struct{}{},
	}
	c.in.source, c.progress.L = socket, &c.mu
	return c
}

// NewServer makes the listening end of a connection. Call [Conn.Serve] next.
func NewServer(socket net.Conn, config Config) *Conn {
	c := newConn(socket, config)
	c.distrust = time.AfterFunc(c.config.TrustTimeout, func() {
		c.Close(Errorf(Unauthorized, "the connection presented no valid credential within %v", c.config.TrustTimeout))
	})
	return c
}

// Serve runs the connection until it ends, closes the socket, and returns why
// it ended: [ErrClosed] if all was well.
func (c *Conn) Serve() error {
	c.run(c.greetClient())
	return c.Err()
}

// Connect opens a connection as its client. It owns the socket from now on,
// and ctx bounds only the handshake.
func Connect(ctx context.Context, socket net.Conn, config Config) (*Conn, error) {
	c := newConn(socket, config)
	stop := context.AfterFunc(ctx, func() { c.locked(func() { c.fail(context.Cause(ctx)) }) })
	err := c.greetServer()
	stop()
	if err != nil {
		c.run(err)
		return nil, fmt.Errorf("open an AMQP connection: %w", c.Err())
	}
	go c.run(nil)
	return c, nil
}

// Trust lifts the limits on time and bytes that a server's client starts under.
func (c *Conn) Trust() { c.locked(c.stopDistrust) }

func (c *Conn) stopDistrust() {
	if c.distrust != nil {
		c.distrust.Stop()
		c.distrust = nil
	}
}

// Quiesce prepares for a close that leaves no doubt: later messages are
// ignored, so that their sender knows to try again, and [Link.AwaitDemand]
// fails. The channel is closed once every earlier delivery has been settled.
func (c *Conn) Quiesce() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.quiet == nil {
		c.quiet = make(chan struct{})
		for _, s := range c.sessions {
			for _, l := range s.links {
				l.interrupt()
			}
		}
		c.noteQuiet()
	}
	return c.quiet
}

func (c *Conn) noteQuiet() {
	if c.quiet == nil || c.owed > 0 {
		return
	}
	select {
	case <-c.quiet:
	default:
		close(c.quiet)
	}
}

// Close ends the connection, giving the peer the reason if there is one. What
// was written before still goes out. [Conn.Done] tells when it is over.
func (c *Conn) Close(reason *Error) { c.locked(func() { c.close(reason) }) }

// Done is closed once the socket is closed and the last callback has returned.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil while it has not.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *Conn) close(reason *Error) {
	c.writeClose(reason)
	c.stop(reason.cause(), linger)
}

func (c *Conn) writeClose(reason *Error) {
	if c.opened && c.err == nil {
		c.writeRuns()
		d := c.draft(0, closeCode)
		d.b = c.appendError(d.b, reason)
		c.commit(d, 1)
	}
}

// fail ends a connection whose socket is of no more use.
func (c *Conn) fail(cause error) { c.stop(cause, 0) }

// stop ends every link, and gives the socket a last while to live.
func (c *Conn) stop(cause error, grace time.Duration) {
	if c.err != nil {
		return
	}
	c.err = cause
	_ = c.socket.SetDeadline(time.Now().Add(grace)) // fails only if the socket is closed already
	c.stopDistrust()
	if c.pulse != nil {
		c.pulse.Stop()
	}
	for _, sessions := range [...]map[uint16]*Session{c.sessions, c.beginning} {
		for _, s := range sessions {
			s.stop(cause)
		}
	}
	c.progress.Broadcast()
}

func (c *Conn) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// unlocked makes a callback. Only the reading goroutine removes sessions and
// links, so they are still there afterwards, though they may have stopped.
func (c *Conn) unlocked(do func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	do()
}

// numbers hands out channels or handles, and keeps them small by reusing them.
type numbers struct {
	next, max uint32
	free      []uint32
}

func (n *numbers) take() (number uint32, ok bool) {
	if last := len(n.free) - 1; last >= 0 {
		number, n.free = n.free[last], n.free[:last]
		return number, true
	}
	if n.next > n.max {
		return 0, false
	}
	n.next++
	return n.next - 1, true
}

func (n *numbers) put(number uint32) { n.free = append(n.free, number) }
