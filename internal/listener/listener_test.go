package listener_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/internal/listener"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const amqpHeader = "AMQP\x00\x01\x00\x00"

// port echoes AMQP, and answers HTTP with whether it saw TLS.
type port struct {
	*listener.Listener
	trust *tls.Config
	web   *http.Client
}

func open(t *testing.T, withTLS, allowPlain bool) port {
	t.Helper()
	donor := httptest.NewUnstartedServer(nil)
	donor.EnableHTTP2 = true
	donor.StartTLS()
	donor.Close()
	p := port{trust: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}}
	p.trust.RootCAs.AddCert(donor.Certificate())
	p.web = &http.Client{Transport: &http.Transport{TLSClientConfig: p.trust.Clone(), ForceAttemptHTTP2: true}}
	config := listener.Config{
		Address: "127.0.0.1:0", AllowPlain: allowPlain,
		AMQP: func(conn net.Conn) {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		},
		HTTP: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "tls=", r.TLS != nil) }),
	}
	if withTLS {
		config.TLS = donor.TLS
	}
	var err error
	if p.Listener, err = listener.Listen(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.web.CloseIdleConnections()
		_ = p.Close()
	})
	return p
}

func (p port) dial(t *testing.T) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return conn
}

func (p port) get(t *testing.T, scheme, header string) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, scheme+"://"+p.Addr().String()+"/q", nil)
	request.Header.Set("X-Test", header)
	response, err := p.web.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

// expectEcho writes a byte at a time, as a slow network might deliver them.
func expectEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	for i := range len(amqpHeader) {
		if _, err := io.WriteString(conn, amqpHeader[i:i+1]); err != nil {
			t.Fatal(err)
		}
	}
	got := make([]byte, len(amqpHeader))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != amqpHeader {
		t.Fatalf("read %q, %v", got, err)
	}
}

func TestOnePortServesEverything(t *testing.T) {
	p := open(t, true, true)
	p.dial(t) // a silent client holds up nobody
	expectEcho(t, p.dial(t))
	expectEcho(t, tls.Client(p.dial(t), p.trust))
	for scheme, want := range map[string]string{"http": "200 tls=false", "https": "200 tls=true"} {
		if got := p.get(t, scheme, ""); got != want {
			t.Errorf("%s: got %q, want %q", scheme, got, want)
		}
	}
	for _, tc := range []struct{ scheme, path, protocol string }{
		{"ws", "/$servicebus/websocket/", "amqp"},
		{"wss", "/$servicebus/websocket", "AMQPWSB10"},
		{"wss", "/%24servicebus/websocket", "amqp"},
	} {
		socket, _, err := websocket.Dial(t.Context(), tc.scheme+"://"+p.Addr().String()+tc.path, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
			HTTPClient: p.web, Subprotocols: []string{tc.protocol}, HTTPHeader: http.Header{"Origin": {"https://shop.example"}},
		})
		if err != nil || socket.Subprotocol() != tc.protocol {
			t.Fatalf("%+v: %v", tc, err)
		}
		expectEcho(t, websocket.NetConn(t.Context(), socket, websocket.MessageBinary))
		_ = socket.CloseNow()
	}
}

func TestPlainClientsAreToldToUseTLS(t *testing.T) {
	p := open(t, true, false)
	expectEcho(t, tls.Client(p.dial(t), p.trust))
	if got := p.get(t, "http", ""); !strings.HasPrefix(got, "403 this port requires TLS") {
		t.Errorf("HTTP: %q", got)
	}
	if _, _, err := websocket.Dial(t.Context(), "ws://"+p.Addr().String()+"/$servicebus/websocket", &websocket.DialOptions{HTTPClient: p.web}); err == nil { //nolint:bodyclose // Dial closes it
		t.Error("a plain WebSocket was served")
	}
	if _, err := goamqp.NewConn(t.Context(), p.dial(t), &goamqp.ConnOptions{SASLType: goamqp.SASLTypePlain("key", "secret")}); err == nil {
		t.Error("a secret was taken in the clear")
	}
	conn, err := goamqp.NewConn(t.Context(), p.dial(t), &goamqp.ConnOptions{SASLType: goamqp.SASLTypeAnonymous()})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	session, err := conn.NewSession(t.Context(), nil)
	if err == nil {
		_, err = session.NewSender(t.Context(), "$cbs", nil)
	}
	if err == nil || !strings.Contains(err.Error(), "requires TLS") {
		t.Errorf("AMQP: %v", err)
	}
}

func TestBadClientsHarmNoOthers(t *testing.T) {
	p := open(t, false, true)
	if err := tls.Client(p.dial(t), p.trust).HandshakeContext(t.Context()); err == nil {
		t.Error("TLS succeeded with no certificate")
	}
	conn := p.dial(t)
	_, _ = io.WriteString(conn, "\x00\x01\x02\x03\r\n\r\n")
	if got, _ := io.ReadAll(conn); !strings.HasPrefix(string(got), "HTTP/1.1 400") {
		t.Errorf("noise drew %q", got)
	}
	if got := p.get(t, "http", strings.Repeat("x", 140<<10)); !strings.HasPrefix(got, "431") {
		t.Errorf("a huge header drew %q", got)
	}
	expectEcho(t, p.dial(t))
}

func TestCloseLeavesAMQPToItsOwner(t *testing.T) {
	p := open(t, false, true)
	silent, talking := p.dial(t), p.dial(t)
	expectEcho(t, talking)
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := silent.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the silent connection: %v", err)
	}
	expectEcho(t, talking)
}

func TestListenRefusesAPortThatNobodyCouldUse(t *testing.T) {
	if _, err := listener.Listen(listener.Config{Address: "127.0.0.1:0"}); err == nil {
		t.Error("listening with neither TLS nor plain")
	}
}
