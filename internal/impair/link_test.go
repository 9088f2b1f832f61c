package impair

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func onLink(t *testing.T, test func(t *testing.T, l *Link, client, server net.Conn)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l := NewLink()
		defer l.Close()
		client, accepted := net.Pipe()
		test(t, l, client, l.Wrap(accepted))
	})
}

// transit is how long n bytes take to cross, or -1 if they do not in a minute.
func transit(t *testing.T, from, to net.Conn, n int) time.Duration {
	t.Helper()
	began := time.Now()
	go func() { _, _ = from.Write(make([]byte, n)) }()
	_ = to.SetReadDeadline(began.Add(time.Minute))
	switch _, err := io.ReadFull(to, make([]byte, n)); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return -1
	case err != nil:
		t.Fatal(err)
	}
	return time.Since(began)
}

func TestEffects(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		name    string
		effects []Effect
		in, out time.Duration
	}{
		{"healthy", nil, 0, 0},
		{"delay is split between the directions", []Effect{{Delay: 80 * ms}}, 40 * ms, 40 * ms},
		{"delays add up", []Effect{{Delay: 80 * ms}, {Delay: 20 * ms}}, 50 * ms, 50 * ms},
		{"the narrowest bandwidth wins", []Effect{{Bandwidth: 50_000}, {Bandwidth: 1e6}}, 2000 * ms, 2000 * ms},
		{"inbound black hole", []Effect{{HoldInbound: true}}, -1, 0},
		{"outbound black hole", []Effect{{HoldOutbound: true}}, 0, -1},
		{"two-way black hole", []Effect{{HoldInbound: true}, {HoldOutbound: true}}, -1, -1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			onLink(t, func(t *testing.T, l *Link, client, server net.Conn) {
				for _, e := range tc.effects {
					l.Apply(e)
				}
				if in, out := transit(t, client, server, 100_000), transit(t, server, client, 100_000); in != tc.in || out != tc.out {
					t.Errorf("took %v in and %v out, want %v and %v", in, out, tc.in, tc.out)
				}
			})
		})
	}
}

func TestHeldBytesArriveAfterTheirSenderHasGone(t *testing.T) {
	onLink(t, func(t *testing.T, l *Link, client, server net.Conn) {
		synctest.Wait()
		time.AfterFunc(time.Hour, l.Apply(Effect{HoldInbound: true, HoldOutbound: true}))
		began := time.Now()
		_, _ = client.Write([]byte("late"))
		_ = client.Close()
		if got, _ := io.ReadAll(server); string(got) != "late" || time.Since(began) != time.Hour {
			t.Errorf("got %q after %v", got, time.Since(began))
		}
	})
}

func TestRefusalLastsUntilItEnds(t *testing.T) {
	onLink(t, func(t *testing.T, l *Link, older, olderServer net.Conn) {
		end := l.Apply(Effect{Refuse: true})
		refused, accepted := net.Pipe()
		l.Wrap(accepted)
		if _, err := refused.Read(make([]byte, 1)); err == nil {
			t.Error("a new connection was let through")
		}
		end()
		newer, accepted := net.Pipe()
		if transit(t, older, olderServer, 1) != 0 || transit(t, newer, l.Wrap(accepted), 1) != 0 {
			t.Error("another connection was harmed")
		}
	})
}

func TestProxyResetsRealSockets(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	p, err := NewProxy(t.Context(), listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	client, err := new(net.Dialer).DialContext(t.Context(), "tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if transit(t, client, server, 1<<20) < 0 {
		t.Fatal("nothing crossed the proxy")
	}
	p.Apply(Effect{Reset: true})
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read: %v, want a reset", err)
	}
}

func TestADelayHoldsNothingOnceItHasEnded(t *testing.T) {
	onLink(t, func(t *testing.T, l *Link, client, server net.Conn) {
		time.AfterFunc(time.Second, l.Apply(Effect{Delay: 5 * time.Minute}))
		if took := transit(t, client, server, 100_000); took != time.Second {
			t.Errorf("took %v, want the second that the delay lasted", took)
		}
	})
}
