package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	const good = "Endpoint=sb://127.0.0.1:1;SharedAccessKeyName=n;SharedAccessKey=hunter2"
	for _, tc := range []struct {
		primary, secondary string
		options            client.Options
		want               string
	}{
		{"SharedAccessKey=hunter2", good, client.Options{}, "primary: the connection string has no Endpoint"},
		{good, "", client.Options{}, "secondary: the connection string has no Endpoint"},
		{good, "Endpoint=sb://host", client.Options{}, "secondary: the connection string needs SharedAccessKeyName"},
		{good, good, client.Options{HoldDown: -1}, "HoldDown is negative"},
	} {
		if _, err := client.New(tc.primary, tc.secondary, &tc.options); err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no secret", err, tc.want)
		}
	}
}

func TestWindowBoundsAsynchronousSends(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	s := p.sender(p.client(func(o *client.Options) { o.Window = 4 << 10 }), "orders")
	end := p.toPrimary.Apply(blackHole)
	for _, body := range []string{"a", "b", "c", "d"} {
		must(s.SendMessageAsync(t.Context(), text(body)))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := s.SendMessageAsync(ctx, text("no room")); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a fifth send gave %v, want it to wait out its context", err)
	}
	end()
	large := strings.Repeat("x", 8<<10)
	must(s.SendMessageAsync(t.Context(), text(large)))
	check(t, s.Close(t.Context()))
	p.awaitBodies("orders", "a", "b", "c", "d", large)
}

func TestSendersOfOneEntityShareTheirOrder(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client()
	first := p.sender(c, "orders")
	check(t, p.syphon.Pause(t.Context()))
	c.ForceFailover()
	p.awaitEvent(client.FailedOver, client.ErrForced)
	send(t, first, text("parked"))
	check(t, first.Close(t.Context()))
	if err := first.SendMessage(t.Context(), text("late"), nil); !errors.Is(err, client.ErrClosed) {
		t.Errorf("a closed sender gave %v", err)
	}
	c.ReleaseFailover()
	send(t, must(c.NewSender("/Orders", nil)), text("behind it"))
	p.syphon.Resume()
	p.awaitRoute(c, "orders", client.Direct)
	p.awaitBodies("orders", "parked", "behind it")
}

func TestIdleDestinationGoesOnlyOnceItsBacklogIsHome(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(func(o *client.Options) { o.SetLinger(time.Millisecond) })
	awaitDestinations := func(want int) {
		t.Helper()
		eventually(t, func() error {
			if got := c.State().Destinations; len(got) != want {
				return fmt.Errorf("want %d destinations, have %+v", want, got)
			}
			return nil
		})
	}
	parked, idle := p.sender(c, "orders"), p.sender(c, "other")
	check(t, p.syphon.Pause(t.Context()))
	end := p.outage(dead)
	send(t, parked, text("a"))
	end()
	check(t, errors.Join(parked.Close(t.Context()), idle.Close(t.Context())))
	awaitDestinations(1)
	p.awaitRoute(c, "orders", client.Parked)
	p.syphon.Resume()
	awaitDestinations(0)
	send(t, must(c.NewSender("orders", nil)), text("b"))
	p.awaitBodies("orders", "a", "b")
}

func TestPrimaryNameIsNotGuessedAmongSeveral(t *testing.T) {
	t.Parallel()
	p := newPair(t, func(_, second *primary.Config) {
		other := brokertest.Start(t, primary.Config{Namespace: "shop-asia"})
		second.SecondaryFor = []primary.Partner{{Namespace: "shop-asia", Connection: other.ConnectionString(), Syphon: new(false)}}
	})
	p.secondaryString = through(p.toSecondary, p.secondary)
	p.sender(p.client(), "orders") // the primary tells its name
	end := p.outage(dead)
	c := p.client()
	must(c.NewSender("orders", nil))
	p.await(c, "orders", "advice", func(d client.DestinationState) bool {
		return strings.Contains(fmt.Sprint(d.StandbyErr), "set Options.Namespace")
	})
	send(t, must(p.client(func(o *client.Options) { o.Namespace = primaryName }).NewSender("orders", nil)), text("a"))
	end()
	p.awaitBodies("orders", "a")
}

func TestPrimaryOfAnotherNameTakesNothing(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(func(o *client.Options) { o.Namespace = "shop-asia" })
	err := must(c.NewSender("orders", nil)).SendMessage(t.Context(), text("astray"), nil)
	if !strings.Contains(fmt.Sprint(err), `its primary serves "`+primaryName) {
		t.Errorf("got %v", err)
	}
	p.awaitBodies("orders")
}

func TestCloseGivesUpWhenItsContextEnds(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client()
	s := p.sender(c, "orders")
	p.toPrimary.Apply(blackHole)
	p.toSecondary.Apply(blackHole)
	// Enough to fill the socket, so that go-amqp is stuck in a write.
	var last *client.Receipt
	for range 70 {
		last = must(s.SendMessageAsync(t.Context(), text(strings.Repeat("x", 200<<10))))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	start := time.Now()
	if err := c.Close(ctx); !errors.Is(err, client.ErrOutcomeUnknown) || time.Since(start) > patience/2 {
		t.Errorf("Close gave %v after %v, want it to report the sends that it gave up", err, time.Since(start))
	}
	if last.Wait(t.Context()) == nil {
		t.Error("a send that nobody answered was acknowledged")
	}
	if _, err := c.NewSender("orders", nil); !errors.Is(err, client.ErrClosed) {
		t.Errorf("a closed client gave %v", err)
	}
	check(t, c.Close(t.Context()))
}

// signer stands in for an identity provider, with tokens that the broker takes.
type signer struct {
	key    sas.Connection
	issued atomic.Int32
}

func (s *signer) GetToken(_ context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if len(options.Scopes) != 1 || options.Scopes[0] != "https://servicebus.azure.net//.default" {
		return azcore.AccessToken{}, fmt.Errorf("unexpected scopes %v", options.Scopes)
	}
	s.issued.Add(1)
	expires := time.Now().Add(3 * time.Second).Truncate(time.Second)
	return azcore.AccessToken{Token: string(s.key.Token("", expires)), ExpiresOn: expires}, nil
}

func TestTokenCredentialIsRenewedOverTLS(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	credential, trust := &signer{key: p.primaryString}, p.primary.TLSConfig()
	c := must(client.New(p.primary.Addr(), "Endpoint=sb://"+p.secondary.Addr()+";UseDevelopmentEmulator=true",
		&client.Options{Credential: credential, TLSConfig: trust, LateAfter: patience}))
	defer c.Close(t.Context())
	s := p.sender(c, "orders")
	send(t, s, text("direct"))
	atFirst := credential.issued.Load()
	time.Sleep(3100 * time.Millisecond) // the first tokens' whole life
	if renewed := credential.issued.Load() - atFirst; renewed < 3 {
		t.Errorf("%d renewals, want the queue's token in both regions and the transfer queue's", renewed)
	}
	send(t, s, text("renewed"))
	c.ForceFailover()
	p.awaitRoute(c, "orders", client.Parked)
	send(t, s, text("parked"))
	p.awaitBodies("orders", "direct", "renewed", "parked")
}

func TestCanaryFindsFaultsBeforeAnOutage(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	registry := prometheus.NewPedanticRegistry()
	c := p.client(func(o *client.Options) { o.CanaryEvery, o.Registerer = 300*time.Millisecond, registry })
	s := p.sender(c, "sessions")
	standby := func(c *client.Client, want client.Standby, cause error) {
		t.Helper()
		p.await(c, "sessions", want.String(), func(d client.DestinationState) bool { return d.Standby == want && errors.Is(d.StandbyErr, cause) })
	}
	standby(c, client.Healthy, nil)
	send(t, s, inSession("a"))

	check(t, p.syphon.Pause(t.Context()))
	proved := stateOf(c, "sessions").StandbyProved
	p.await(c, "sessions", "a test that began after the pause to fail", func(d client.DestinationState) bool {
		return d.Standby == client.Failing && time.Since(proved) > time.Second
	})
	p.awaitEvent(client.StandbyFailing, client.ErrStalled)
	send(t, s, inSession("b"))
	check(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP twinbus_client_sends_total Sends that have finished, by outcome.
# TYPE twinbus_client_sends_total counter
twinbus_client_sends_total{outcome="direct",path="sessions"} 2
twinbus_client_sends_total{outcome="failed",path="sessions"} 0
twinbus_client_sends_total{outcome="parked",path="sessions"} 0
twinbus_client_sends_total{outcome="unknown",path="sessions"} 0
# HELP twinbus_client_standby_failing 1 while the standby path is known not to work.
# TYPE twinbus_client_standby_failing gauge
twinbus_client_standby_failing{path="sessions"} 1
`), "twinbus_client_sends_total", "twinbus_client_standby_failing"))
	p.syphon.Resume()
	standby(c, client.Healthy, nil)
	check(t, c.Close(t.Context()))
	if n := must(testutil.GatherAndCount(registry)); n != 0 {
		t.Errorf("%d series outlived the client", n)
	}

	p.secondaryString.Key = "wrong"
	c = p.client()
	send(t, must(c.NewSender("sessions", nil)), inSession("c"))
	standby(c, client.Failing, client.ErrUnauthorized)
	p.awaitBodies("sessions", "a", "b", "c")
}

// It does not run in parallel, so that the counts are its own.
func TestFailoverCyclesLeakNothing(t *testing.T) {
	p := newPair(t)
	c := p.client(func(o *client.Options) { o.HoldDown = time.Nanosecond })
	s := p.sender(c, "orders")
	var want []string
	cycle := func(n int) {
		for range n {
			c.ForceFailover()
			p.awaitRoute(c, "orders", client.Parked)
			want = append(want, fmt.Sprint(len(want)), fmt.Sprint(len(want)+1))
			send(t, s, text(want[len(want)-2]))
			p.toPrimary.Apply(reset)()
			c.ReleaseFailover()
			p.awaitRoute(c, "orders", client.Direct)
			send(t, s, text(want[len(want)-1]))
		}
	}
	cycle(20)
	goroutines, files, heap := usage()
	cycle(500)
	eventually(t, func() error {
		g, f, h := usage()
		if g > goroutines+20 || f > files+10 || h > heap+(2<<20) {
			return fmt.Errorf("goroutines %d to %d, open files %d to %d, heap %d to %d bytes", goroutines, g, files, f, heap, h)
		}
		return nil
	})
	p.awaitBodies("orders", want...)
}

func usage() (goroutines, files int, heap uint64) {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	open, _ := os.ReadDir("/dev/fd") // none on Windows
	return runtime.NumGoroutine(), len(open), stats.HeapAlloc
}
