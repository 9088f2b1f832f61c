package listener

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const (
	webSocketPath = "/$servicebus/websocket"
	// answerTimeout allows for a long poll.
	answerTimeout = 5 * time.Minute
)

type connKey struct{}

func (l *Listener) newWebServer() *http.Server {
	return &http.Server{
		Handler:           http.HandlerFunc(l.serveHTTP),
		ReadHeaderTimeout: greetingTimeout,
		WriteTimeout:      answerTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    128 << 10, // a message's properties may travel as headers
		ErrorLog:          slog.NewLogLogger(l.config.Logger.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		DisableGeneralOptionsHandler: true, // every request must reach serveHTTP, which counts them
	}
}

func (l *Listener) serveHTTP(w http.ResponseWriter, r *http.Request) {
	conn := r.Context().Value(connKey{}).(*sniffed)
	r = r.WithContext(conn.headers.Next(r.Context()))
	if r.ContentLength != 0 {
		r.Body = pace(w, r.Body)
	}
	// net/http cannot see the TLS under a sniffed connection.
	if conn.tls != nil {
		state := conn.tls.ConnectionState()
		r.TLS = &state
	}
	switch {
	case r.TLS == nil && !l.config.AllowPlain:
		w.Header().Set("Connection", "close")
		http.Error(w, tlsRequired, http.StatusForbidden)
	case strings.EqualFold(strings.TrimSuffix(r.URL.Path, "/"), webSocketPath):
		conn.headers.Stop()
		l.serveWebSocket(w, r)
	case l.config.HTTP == nil:
		http.NotFound(w, r)
	default:
		l.config.HTTP.ServeHTTP(w, r)
	}
}

func (l *Listener) serveWebSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		Subprotocols: []string{"AMQPWSB10", "amqp"},
		// Any page may connect: rights come from a token sent inside, never from a cookie.
		InsecureSkipVerify: true,
	})
	if err != nil {
		return // Accept has answered
	}
	l.config.AMQP(websocket.NetConn(context.WithoutCancel(r.Context()), socket, websocket.MessageBinary))
}

// handoff is the [net.Listener] through which sniffed connections reach the HTTP server.
type handoff struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newHandoff(addr net.Addr) *handoff {
	return &handoff{addr: addr, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handoff) give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		_ = conn.Close()
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *handoff) Addr() net.Addr { return h.addr }
