package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"

	"github.com/coder/websocket"
	"golang.org/x/net/http/httpproxy"
)

// dialWebSocket opens a byte stream to the broker at address, through the proxy
// that the environment names, if any. TLS runs from end to end.
func dialWebSocket(ctx context.Context, config Config, address string) (net.Conn, error) {
	target := url.URL{Scheme: "https", Host: address, Path: "/$servicebus/websocket"}
	if config.Connection.Plain {
		target.Scheme = "http"
	}
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	transport := &http.Transport{
		Proxy:           func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
		TLSClientConfig: config.TLS.Clone(),
	}
	if config.TLS != nil {
		transport.TLSClientConfig.NextProtos = nil // the upgrade needs HTTP/1.1
	}
	defer transport.CloseIdleConnections() // which also ends a dial that ctx gave up on

	var socket net.Conn
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { socket = got.Conn }})
	upgraded, _, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{ //nolint:bodyclose // the library closes it
		Subprotocols: []string{"AMQPWSB10", "amqp"},
		HTTPClient: &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error {
			return errors.New("redirects are not followed, as one could lead out of TLS")
		}},
	})
	if err != nil {
		return nil, err
	}
	return webSocket{websocket.NetConn(context.Background(), upgraded, websocket.MessageBinary), socket}, nil
}

// webSocket closes at once. The library would wait for the peer's goodbye.
type webSocket struct {
	net.Conn
	socket net.Conn
}

func (w webSocket) Close() error {
	hangUp(w.socket)
	return w.Conn.Close()
}

// hangUp closes a socket without blocking, as closing TLS would, to write an alert.
func hangUp(socket net.Conn) {
	for secure, ok := socket.(*tls.Conn); ok; secure, ok = socket.(*tls.Conn) {
		socket = secure.NetConn()
	}
	_ = socket.Close()
}
