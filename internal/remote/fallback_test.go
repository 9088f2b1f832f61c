package remote_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

var (
	refused = impair.Effect{Refuse: true, Reset: true}
	dropped = impair.Effect{HoldInbound: true, HoldOutbound: true}
)

// site reaches a broker through a firewall that has an AMQP port and a web port.
type site struct {
	broker    *primary.Broker
	amqp, web *impair.Proxy
	// config's timeout outlasts the test's patience, so a dial that waits for it fails the test.
	config remote.Config
}

func newSite(t *testing.T, secure bool) *site {
	s := &site{broker: brokertest.Start(t, brokertest.Queues("q"))}
	for _, port := range []**impair.Proxy{&s.amqp, &s.web} {
		*port = must(impair.NewProxy(context.WithoutCancel(t.Context()), s.broker.Addr()))
		t.Cleanup((*port).Close)
	}
	connection := must(sas.ParseConnection(s.broker.ConnectionString()))
	connection.Host, connection.Plain = s.amqp.Addr(), !secure
	s.config = remote.Config{Connection: connection, TLS: s.broker.TLSConfig(), Timeout: time.Hour, Fallback: remote.NewFallback(portOf(s.web.Addr()), false)}
	return s
}

func portOf(address string) int { return int(netip.MustParseAddrPort(address).Port()) }

// send dials, and sends a message that spans several frames.
func (s *site) send(t *testing.T) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	conn, err := remote.Dial(ctx, s.config)
	if ctx.Err() != nil {
		t.Fatalf("the dial hung: %v", err)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	must(conn.Authorize(ctx, "q"))
	return <-start(must(conn.OpenLink(ctx, "q", "")), envelope(0, 1, message.DataBody(make([]byte, 200<<10))))
}

func TestBlockedPortFallsBackToWebSocket(t *testing.T) {
	for name, block := range map[string]impair.Effect{"refused": refused, "dropped": dropped} {
		for _, secure := range []bool{false, true} {
			s := newSite(t, secure)
			s.amqp.Apply(block)
			for range 2 {
				if err := s.send(t); err != nil {
					t.Errorf("%s, TLS %v: %v", name, secure, err)
				}
			}
		}
	}
}

func TestOutageIsReportedWithoutWaitingForTheOtherRoad(t *testing.T) {
	t.Run("after plain AMQP has worked", func(t *testing.T) {
		s := newSite(t, true)
		mendWeb := s.web.Apply(dropped)
		must(0, s.send(t))
		s.amqp.Apply(refused)
		if s.send(t) == nil {
			t.Fatal("sent through a closed firewall")
		}
		mendWeb()
		must(0, s.send(t))
	})
	t.Run("after a WebSocket has worked", func(t *testing.T) {
		s := newSite(t, true)
		s.amqp.Apply(dropped)
		must(0, s.send(t))
		s.web.Apply(refused)
		if s.send(t) == nil {
			t.Fatal("sent through a closed firewall")
		}
	})
	t.Run("at the start, once the other region is reached", func(t *testing.T) {
		s := newSite(t, true)
		s.web.Apply(dropped)
		mend := s.amqp.Apply(refused)
		other := *s
		other.config.Connection.Host = s.broker.Addr()
		must(0, other.send(t))
		if s.send(t) == nil {
			t.Fatal("sent through a closed firewall")
		}
		// The next dial waits for the WebSocket, and still notices the end of the outage.
		time.AfterFunc(50*time.Millisecond, mend)
		must(0, s.send(t))
	})
}

func TestFallbackKeepsToTLS(t *testing.T) {
	s := newSite(t, true)
	s.amqp.Apply(refused)
	s.config.TLS = &tls.Config{ServerName: "other.invalid", RootCAs: s.config.TLS.RootCAs}
	if err := s.send(t); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("with the wrong certificate: %v", err)
	}

	redirect := httptest.NewTLSServer(http.RedirectHandler("http://"+s.web.Addr()+"/$servicebus/websocket", http.StatusTemporaryRedirect))
	defer redirect.Close()
	s.config.TLS = redirect.Client().Transport.(*http.Transport).TLSClientConfig
	s.config.Fallback = remote.NewFallback(portOf(redirect.Listener.Addr().String()), true)
	if err := s.send(t); err == nil || !strings.Contains(err.Error(), "redirects are not followed") {
		t.Errorf("after a redirect to plain HTTP: %v", err)
	}
}

func TestWebSocketGoesThroughTheProxy(t *testing.T) {
	s := newSite(t, true)
	var asked atomic.Value
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.Method + " " + r.Host + " " + r.Header.Get("Proxy-Authorization"))
		far := must(net.Dial("tcp", s.broker.Addr()))
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	defer proxy.Close()
	t.Setenv("HTTPS_PROXY", "http://user:word@"+proxy.Listener.Addr().String())
	t.Setenv("NO_PROXY", "other.invalid")
	// Loopback is never proxied, so the broker goes by a name that only the proxy sees.
	s.config.Connection.Host, s.config.Fallback = "bus.invalid", remote.NewFallback(443, true)
	s.config.TLS.ServerName = cmp.Or(s.config.TLS.ServerName, "localhost")
	must(0, s.send(t))
	if want := "CONNECT bus.invalid:443 Basic dXNlcjp3b3Jk"; asked.Load() != want {
		t.Errorf("the proxy was asked %q, want %q", asked.Load(), want)
	}
}
