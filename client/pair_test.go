package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
	"github.com/twinbus/twinbus/syphon"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	primaryName = "shop-eu"
	// patience is how long a test waits for what should take a moment.
	patience = 30 * time.Second
)

var (
	dead      = impair.Effect{Reset: true, Refuse: true}
	reset     = impair.Effect{Reset: true}
	blackHole = impair.Effect{HoldInbound: true, HoldOutbound: true}
	noAcks    = impair.Effect{HoldOutbound: true}
)

// pair is two real brokers and a real syphon. Every connection from the client,
// and from the secondary's region to the primary, passes a proxy that can fail.
type pair struct {
	t                      testing.TB
	primary, secondary     *primary.Broker
	syphon                 *syphon.Syphon
	toPrimary, toSecondary *impair.Proxy
	home                   *impair.Proxy
	clients                []*client.Client
	reader                 *remote.Conn
	// The client's connection strings.
	primaryString, secondaryString sas.Connection

	mu     sync.Mutex
	events []client.Event
}

// setup changes the brokers' configs.
type setup func(first, second *primary.Config)

func stamps(first, second bool) setup {
	return func(a, b *primary.Config) { a.Stamps, b.Stamps = &first, &second }
}

func newPair(t testing.TB, setups ...setup) *pair {
	t.Helper()
	first := primary.Config{Namespace: primaryName, Entities: primary.Entities{
		Queues: []primary.Queue{
			{Name: "orders"}, {Name: "other"}, {Name: "sessions", RequiresSession: true},
			{Name: "small", MaxSizeMB: 1}, {Name: "off", Status: "SendDisabled"},
		},
		Topics: []primary.Topic{{Name: "events", Subscriptions: []primary.Subscription{{Name: "audit"}}}},
	}}
	second := primary.Config{Namespace: "shop-us", TransferQueues: primary.TransferQueues{Count: 2}}
	for _, change := range setups {
		change(&first, &second)
	}
	p := &pair{t: t, primary: brokertest.Start(t, first)}
	p.home = proxy(t, p.primary)
	homeString := through(p.home, p.primary).Reveal()
	second.SecondaryFor = append(second.SecondaryFor, primary.Partner{Namespace: primaryName, Connection: homeString, Syphon: new(false)})
	p.secondary = brokertest.Start(t, second)
	p.toPrimary, p.toSecondary = proxy(t, p.primary), proxy(t, p.secondary)
	p.primaryString, p.secondaryString = through(p.toPrimary, p.primary), through(p.toSecondary, p.primary)
	if first.Stamps != nil {
		p.secondaryString = through(p.toSecondary, p.secondary) // hosted namespaces share no keys
	}

	p.syphon = must(syphon.New(syphon.Config{
		Namespace: primaryName, Primary: homeString, Secondary: p.secondary.ConnectionString(),
		Allow: []string{"*"}, TransferQueues: 2, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}))
	var running sync.WaitGroup
	running.Go(func() { _ = p.syphon.Run(t.Context()) })
	t.Cleanup(running.Wait)

	p.reader = dial(t, p.primary.ConnectionString())
	return p
}

func parse(connection string) sas.Connection { return must(sas.ParseConnection(connection)) }

func dial(t testing.TB, connection string) *remote.Conn {
	conn := must(remote.Dial(t.Context(), remote.Config{Connection: parse(connection)}))
	t.Cleanup(conn.Close)
	must(conn.Authorize(t.Context(), ""))
	return conn
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func proxy(t testing.TB, to *primary.Broker) *impair.Proxy {
	p := must(impair.NewProxy(context.WithoutCancel(t.Context()), to.Addr()))
	t.Cleanup(p.Close)
	return p
}

// through is a connection string for a proxy, with a broker's root key.
func through(p *impair.Proxy, keyOf *primary.Broker) sas.Connection {
	connection := parse(keyOf.ConnectionString())
	connection.Host = p.Addr()
	return connection
}

// client fails back quickly, and is slow to think a loaded machine late.
func (p *pair) client(changes ...func(*client.Options)) *client.Client {
	options := client.Options{
		HoldDown: 10 * time.Millisecond, LateAfter: 5 * time.Second, TransferQueues: 2,
		OnStateChange: func(e client.Event) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.events = append(p.events, e)
		},
	}
	for _, change := range changes {
		change(&options)
	}
	c := must(client.New(p.primaryString.Reveal(), p.secondaryString.Reveal(), &options))
	p.clients = append(p.clients, c)
	p.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = c.Close(ctx) // tests that care have looked at their sends
	})
	return c
}

func eager(o *client.Options) { o.LateAfter = 100 * time.Millisecond }

// sender returns once the links to both regions are up.
func (p *pair) sender(c *client.Client, path string) *client.Sender {
	p.t.Helper()
	s := must(c.NewSender(path, nil))
	p.await(c, path, "both links up", func(d client.DestinationState) bool { return d.Primary.Up && d.Secondary.Up })
	return s
}

// cutOff fails the clients' road to the primary. A reset takes a moment, so it
// waits for that.
func (p *pair) cutOff(effect impair.Effect) (end func()) {
	end = p.toPrimary.Apply(effect)
	for _, c := range p.clients {
		for _, d := range c.State().Destinations {
			p.await(c, d.Path, "the primary down", func(d client.DestinationState) bool { return !d.Primary.Up || !effect.Reset })
		}
	}
	return end
}

// outage fails the primary's whole region.
func (p *pair) outage(effect impair.Effect) (end func()) {
	endHome, endDirect := p.home.Apply(effect), p.cutOff(effect)
	return func() {
		endDirect()
		endHome()
	}
}

func eventually(t testing.TB, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 50*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

func stateOf(c *client.Client, path string) client.DestinationState {
	destinations := c.State().Destinations
	return destinations[slices.IndexFunc(destinations, func(d client.DestinationState) bool { return d.Path == path })]
}

func (p *pair) await(c *client.Client, path, what string, holds func(client.DestinationState) bool) {
	p.t.Helper()
	eventually(p.t, func() error {
		if state := stateOf(c, path); !holds(state) {
			return fmt.Errorf("want %s, have %+v", what, state)
		}
		return nil
	})
}

func (p *pair) awaitRoute(c *client.Client, path string, route client.Route) {
	p.t.Helper()
	p.await(c, path, route.String(), func(d client.DestinationState) bool { return d.Route == route })
}

func (p *pair) awaitEvent(kind client.EventKind, cause error) {
	p.t.Helper()
	eventually(p.t, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !slices.ContainsFunc(p.events, func(e client.Event) bool { return e.Kind == kind && (cause == nil || errors.Is(e.Cause, cause)) }) {
			return fmt.Errorf("no event %q (%v) in %v", kind, cause, p.events) //nolint:errorlint // the cause may be nil
		}
		return nil
	})
}

// stored lists what the primary holds at path, in order.
func (p *pair) stored(path string) (messages []*amqp.Message) {
	p.t.Helper()
	for from := int64(1); ; from = intake.Sequence(messages[len(messages)-1]) + 1 {
		page, err := intake.Peek(p.t.Context(), p.reader, path, from, 250)
		check(p.t, err)
		if messages = append(messages, page...); len(page) == 0 {
			return messages
		}
	}
}

func (p *pair) bodies(path string) (bodies []string) {
	p.t.Helper()
	for _, m := range p.stored(path) {
		bodies = append(bodies, string(m.GetData()))
	}
	return bodies
}

func (p *pair) awaitBodies(path string, want ...string) {
	p.t.Helper()
	eventually(p.t, func() error {
		if got := p.bodies(path); !slices.Equal(got, want) {
			return fmt.Errorf("%s holds %.40q, want %.40q", path, got, want)
		}
		return nil
	})
}

func text(body string) *azservicebus.Message { return &azservicebus.Message{Body: []byte(body)} }

func inSession(body string) *azservicebus.Message {
	return &azservicebus.Message{Body: []byte(body), SessionID: new("s")}
}

func send(t testing.TB, s *client.Sender, messages ...*azservicebus.Message) {
	t.Helper()
	for _, m := range messages {
		check(t, s.SendMessage(t.Context(), m, nil))
	}
}
