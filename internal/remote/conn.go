// Package remote is a connection to one broker, on go-amqp.
//
// It keeps go-amqp from ever seeing a caller's context. Against a peer that has
// stopped reading, go-amqp ignores a cancellation until its write times out, and
// a deadline that passes in the middle of a write ends the connection for
// everyone on it. So each call runs on a goroutine of the connection's, the
// caller merely stops waiting, and the way out of a stuck call is to close the
// socket, which this package dials itself.
//
// Its errors carry a [fault.Condition]; a lost link or connection is
// [fault.Detached].
package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/singleflight"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

const (
	defaultTimeout = 10 * time.Second
	// farewell is how long Close waits to write the close frame.
	farewell = 250 * time.Millisecond
	// maxFrameSize also caps the frames that go-amqp writes.
	maxFrameSize = 1 << 20
)

var errClosed = errors.New("the connection was closed")

// Config says how to reach a broker.
type Config struct {
	Connection sas.Connection
	// Tokens, if set, stands in for the connection's key.
	Tokens TokenSource
	// Parking says that the broker is a secondary, and the credential the primary's.
	Parking bool
	// TLS is used unless the connection is plain; nil trusts the system's roots.
	TLS *tls.Config
	// Dial, if set, opens the byte stream, which is used as it is, without TLS.
	Dial func(ctx context.Context) (net.Conn, error)
	// Fallback, if set, lets the connection run over a WebSocket when it must.
	Fallback *Fallback
	// Timeout bounds connecting, attaching and putting a token. A broker that
	// takes longer is abandoned. The default is 10 s.
	Timeout time.Duration
}

// Conn is an open connection. It is safe for concurrent use.
type Conn struct {
	config Config
	socket net.Conn
	amqp   *amqp.Conn

	life  context.Context // ends, with the cause, when the connection does
	end   context.CancelCauseFunc
	tasks sync.WaitGroup

	attaching singleflight.Group

	mu       sync.Mutex
	nodes    map[string]*node
	renewals map[string]*time.Timer
}

// Dial connects. Call [Conn.Authorize] before attaching anything, and
// [Conn.Close] in the end, even if the connection has failed.
func Dial(ctx context.Context, config Config) (*Conn, error) {
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, config.Timeout)
	defer cancel()
	if config.Fallback != nil && config.Dial == nil {
		return config.Fallback.dial(ctx, config)
	}
	return open(ctx, config, config.Socket)
}

func open(ctx context.Context, config Config, dial func(context.Context) (net.Conn, error)) (*Conn, error) {
	socket, err := dial(ctx)
	if err != nil {
		return nil, lost(fmt.Errorf("connect to %s: %w", config.Connection.Host, err))
	}
	conn, err := amqp.NewConn(ctx, socket, &amqp.ConnOptions{
		HostName:     config.Connection.Host,
		SASLType:     amqp.SASLTypeAnonymous(),
		MaxFrameSize: maxFrameSize,
	})
	if err != nil {
		_ = socket.Close()
		return nil, lost(fmt.Errorf("open a connection to %s: %w", config.Connection.Host, err))
	}
	c := &Conn{config: config, socket: socket, amqp: conn, nodes: map[string]*node{}, renewals: map[string]*time.Timer{}}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.tasks.Go(func() {
		<-conn.Done()
		c.Abandon(cmp.Or(conn.Err(), errors.New("the broker closed the connection")))
	})
	return c, nil
}

// Socket opens the byte stream to the broker's AMQP port.
func (config Config) Socket(ctx context.Context) (net.Conn, error) {
	switch address := config.Connection.Address(); {
	case config.Dial != nil:
		return config.Dial(ctx)
	case config.Connection.Plain:
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	default:
		return (&tls.Dialer{Config: config.TLS}).DialContext(ctx, "tcp", address)
	}
}

// Done is closed once the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Abandon closes the socket, which fails every call on the connection with
// cause. It does not block.
func (c *Conn) Abandon(cause error) {
	c.finish(cause)
	hangUp(c.socket)
}

func (c *Conn) finish(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(lost(fmt.Errorf("connection to %s: %w", c.config.Connection.Host, cause)))
	for _, renewal := range c.renewals {
		renewal.Stop()
	}
}

// Close ends the connection, and waits for its goroutines and its links'.
func (c *Conn) Close() {
	c.finish(errClosed)
	impatient := time.AfterFunc(farewell, func() { c.Abandon(errClosed) })
	defer impatient.Stop()
	_ = c.amqp.Close()
	c.tasks.Wait()
}

// spawn runs f on a goroutine that Close waits for, unless it is too late.
func (c *Conn) spawn(f func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return false
	}
	c.tasks.Go(f)
	return true
}

// watchdog abandons the connection unless it is stopped within the timeout.
func (c *Conn) watchdog(what string) *time.Timer {
	return time.AfterFunc(c.config.Timeout, func() {
		c.Abandon(fmt.Errorf("no answer to %s in %v", what, c.config.Timeout))
	})
}

// call runs a go-amqp exchange under the watchdog. If ctx ends first the
// exchange goes on, and discard (which may be nil) gets its result.
func call[T any](ctx context.Context, c *Conn, what string, exchange func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result)
	var none T
	started := c.spawn(func() {
		watchdog := c.watchdog(what)
		value, err := exchange()
		watchdog.Stop()
		select {
		case results <- result{value, c.explain(err)}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(value)
			}
		}
	})
	if !started {
		return none, c.Err()
	}
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// NewSession begins an AMQP session, for links that this package does not
// provide. Pass their errors through [Translate].
func (c *Conn) NewSession(ctx context.Context) (*amqp.Session, error) {
	return call(ctx, c, "begin", func() (*amqp.Session, error) { return c.amqp.NewSession(c.life, nil) }, c.EndSession)
}

// EndSession ends a session and its links, without waiting.
func (c *Conn) EndSession(session *amqp.Session) {
	c.spawn(func() {
		defer c.watchdog("end").Stop()
		_ = session.Close(c.life)
	})
}

// explain is [Translate], but prefers the reason why the connection was ended
// to go-amqp's report of the closed socket.
func (c *Conn) explain(err error) error {
	if err = Translate(err); err != nil && c.Err() != nil && (errors.Is(err, fault.Detached) || errors.Is(err, context.Canceled)) {
		return c.Err()
	}
	return err
}
