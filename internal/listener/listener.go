// Package listener serves every protocol on one port. A port in a Service Bus
// connection string applies to messaging and administration alike, so it tells
// AMQP, HTTP and TLS apart by their first bytes, and looks again inside TLS.
package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/headercase"
)

const (
	// acceptPause follows a failed accept, most often for want of descriptors.
	acceptPause = 100 * time.Millisecond
	// closeGrace is how long Close lets HTTP requests finish.
	closeGrace = 2 * time.Second
)

// Config says where to listen, and who serves each protocol.
type Config struct {
	Address string
	// TLS may be nil, if AllowPlain is set.
	TLS *tls.Config
	// AllowPlain admits clients that do not use TLS. Without it they are told why not.
	AllowPlain bool
	// AMQP serves one connection, direct or over WebSocket, and owns it from
	// then on: closing the listener neither ends it nor waits for it.
	AMQP   func(net.Conn)
	HTTP   http.Handler
	Logger *slog.Logger
}

// Listener is an open port.
type Listener struct {
	config  Config
	port    net.Listener
	web     *http.Server
	handoff *handoff

	closing context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Listen opens the port and starts to serve it.
func Listen(config Config) (*Listener, error) {
	if config.TLS == nil && !config.AllowPlain {
		return nil, fmt.Errorf("listen on %s: TLS is required, and there is no certificate", config.Address)
	}
	if config.TLS != nil {
		config.TLS = config.TLS.Clone()
		config.TLS.NextProtos = nil // HTTP/2 is not among the protocols that we can tell apart
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	port, err := new(net.ListenConfig).Listen(context.Background(), "tcp", config.Address)
	if err != nil {
		return nil, fmt.Errorf("open the port: %w", err)
	}
	l := &Listener{config: config, port: port, handoff: newHandoff(port.Addr())}
	l.closing, l.stop = context.WithCancel(context.Background())
	l.web = l.newWebServer()
	l.workers.Go(func() { _ = l.web.Serve(l.handoff) }) // it fails only by being closed
	l.workers.Go(l.accept)
	return l, nil
}

// Addr returns the address that the port is bound to.
func (l *Listener) Addr() net.Addr { return l.port.Addr() }

// Close closes the port, and every connection that has not gone to [Config.AMQP].
func (l *Listener) Close() error {
	l.stop()
	err := l.port.Close()
	grace, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if l.web.Shutdown(grace) != nil {
		err = errors.Join(err, l.web.Close())
	}
	l.workers.Wait()
	return err
}

func (l *Listener) accept() {
	for {
		socket, err := l.port.Accept()
		if err == nil {
			l.workers.Add(1)
			go l.serve(socket)
			continue
		}
		if l.closing.Err() != nil {
			return
		}
		l.config.Logger.Warn("cannot accept a connection", "address", l.Addr(), "error", err)
		time.Sleep(acceptPause)
	}
}

func (l *Listener) serve(socket net.Conn) {
	amqpConn := l.route(socket)
	l.workers.Done()
	if amqpConn != nil {
		l.config.AMQP(amqpConn)
	}
}

// route deals with a new connection, unless it is for [Config.AMQP]: that one it returns.
func (l *Listener) route(socket net.Conn) net.Conn {
	defer context.AfterFunc(l.closing, func() { _ = socket.Close() })()
	conn, err := l.sniff(socket)
	switch {
	case err != nil:
		l.config.Logger.Debug("dropped a connection", "from", socket.RemoteAddr(), "error", err)
		_ = socket.Close()
	case !conn.isAMQP:
		conn.headers = new(headercase.Watcher)
		l.handoff.give(conn)
	case conn.tls == nil && !l.config.AllowPlain:
		refuseAMQP(conn)
	default:
		return conn
	}
	return nil
}
