package syphon_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/primary"
	"github.com/twinbus/twinbus/syphon"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type options struct{ hostedPrimary, hostedSecondary, embedded bool }

// rig is two real brokers. The primary has the plain queues "orders" and
// "invoices". A syphon reaches each broker through a proxy.
type rig struct {
	tb                 testing.TB
	ctx                context.Context //nolint:containedctx // turns a hang into a failure
	primary, secondary *primary.Broker
	admin              *admin.Client
	home, away         *remote.Conn
	toHome, toAway     *impair.Proxy
	toCatalog          *impair.Proxy // the secondary's own way to the primary
	config             syphon.Config
}

func newRig(tb testing.TB, o options) *rig {
	ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Minute)
	tb.Cleanup(cancel)
	r := &rig{tb: tb, ctx: ctx}
	home := brokertest.Queues("orders", "invoices")
	home.Namespace, home.Stamps = "shop", new(!o.hostedPrimary)
	r.primary = brokertest.Start(tb, home)
	var partner string
	r.toCatalog, partner = r.proxy(r.primary)
	r.secondary = brokertest.Start(tb, primary.Config{
		Namespace: "standby", Stamps: new(!o.hostedSecondary),
		SecondaryFor: []primary.Partner{{Namespace: "shop", Connection: partner, Syphon: &o.embedded}},
	})
	r.admin = brokertest.Admin(tb, r.primary)
	r.home, r.away = r.dial(r.primary.ConnectionString(), ""), r.dial(r.secondary.ConnectionString(), "")
	r.config = syphon.Config{Namespace: "shop", Logger: slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
	r.toHome, r.config.Primary = r.proxy(r.primary)
	r.toAway, r.config.Secondary = r.proxy(r.secondary)
	if o.hostedSecondary {
		r.config.Allow = []string{"order*"}
	}
	return r
}

// dial waits for the key to work, as a primary's does at the secondary only once it has been copied.
func (r *rig) dial(connection, path string) *remote.Conn {
	conn := must(remote.Dial(r.ctx, remote.Config{Connection: must(sas.ParseConnection(connection))}))
	r.tb.Cleanup(conn.Close)
	r.until("the key works", func() bool { _, err := conn.Authorize(r.ctx, path); return err == nil })
	return conn
}

func (r *rig) proxy(broker *primary.Broker) (*impair.Proxy, string) {
	proxy := must(impair.NewProxy(r.ctx, broker.Addr()))
	r.tb.Cleanup(proxy.Close)
	connection := must(sas.ParseConnection(broker.ConnectionString()))
	connection.Host = proxy.Addr()
	return proxy, connection.Reveal()
}

// start runs a syphon until the test ends.
func (r *rig) start() *syphon.Syphon {
	s := must(syphon.New(r.config))
	ctx, stop := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(ctx); err != nil {
			r.tb.Error(err)
		}
	})
	r.tb.Cleanup(func() { stop(); running.Wait() })
	return s
}

func (r *rig) drain() *syphon.Syphon {
	r.tb.Helper()
	s := must(syphon.New(r.config))
	if err := s.Drain(r.ctx); err != nil {
		r.tb.Fatalf("%v: %+v", err, s.Status())
	}
	return s
}

func (r *rig) until(what string, done func() bool) {
	r.tb.Helper()
	for !done() {
		select {
		case <-r.ctx.Done():
			r.tb.Fatal("gave up waiting until", what)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (r *rig) update(queue string, change func(*admin.QueueProperties)) {
	properties := must(r.admin.GetQueue(r.ctx, queue, nil)).QueueProperties
	change(&properties)
	must(r.admin.UpdateQueue(r.ctx, queue, properties, nil))
}

func (r *rig) setStatus(queue string, status admin.EntityStatus) {
	r.update(queue, func(q *admin.QueueProperties) { q.Status = &status })
}

func (r *rig) peek(conn *remote.Conn, address string) (all []*amqp.Message) {
	for from := int64(1); ; from = intake.Sequence(all[len(all)-1]) + 1 {
		page := must(intake.Peek(r.ctx, conn, address, from, 250))
		if all = append(all, page...); len(page) == 0 {
			return all
		}
	}
}

// bodies lists what a queue of the primary's holds.
func (r *rig) bodies(queue string) (bodies []string) {
	for _, m := range r.peek(r.home, queue) {
		bodies = append(bodies, string(m.GetData()))
	}
	return bodies
}

func (r *rig) expect(queue string, want ...string) {
	r.tb.Helper()
	if got := r.bodies(queue); !slices.Equal(got, want) {
		r.tb.Errorf("%s holds %d messages %.20q, want %d: %.20q", queue, len(got), got[:min(len(got), 12)], len(want), want[:min(len(want), 12)])
	}
}

func (r *rig) awaitOrders(n int) {
	r.tb.Helper()
	r.until(fmt.Sprint("orders holds ", n), func() bool { return len(r.bodies("orders")) >= n })
}

// parker is one stream, parking in the first transfer queue.
type parker struct {
	*rig
	link   *remote.Link
	id     stream.ID
	last   uint64
	parked sync.WaitGroup
}

var firstQueue = entity.TransferPath("shop", 0)

func (r *rig) parker(destination string) *parker { return r.parkerOn(r.away, destination) }

func (r *rig) parkerOn(conn *remote.Conn, destination string) *parker {
	p := &parker{rig: r, id: stream.NewID()}
	r.until("the secondary admits "+destination, func() bool {
		p.link, _ = conn.OpenLink(r.ctx, firstQueue, destination)
		return p.link != nil
	})
	return p
}

// envelope makes the stream's next sends, of one message each.
func (p *parker) envelope(messages ...*amqp.Message) *stream.Envelope {
	e := &stream.Envelope{Stamps: stream.Stamps{Stream: p.id}}
	for _, m := range messages {
		p.last++
		e.Stamps.Sends = append(e.Stamps.Sends, stream.Send{Number: p.last, Messages: 1})
		e.Messages = append(e.Messages, must(m.MarshalBinary()))
	}
	return e
}

func (p *parker) post(e *stream.Envelope) {
	p.parked.Add(1)
	p.link.Send(e, nil, func(err error) {
		defer p.parked.Done()
		if err != nil {
			p.tb.Error("park:", err)
		}
	})
}

// together parks messages in one envelope.
func (p *parker) together(messages ...*amqp.Message) {
	p.post(p.envelope(messages...))
	p.parked.Wait()
}

// oneByOne parks each body in an envelope of its own.
func (p *parker) oneByOne(bodies ...string) {
	for _, body := range bodies {
		p.post(p.envelope(text(body)))
	}
	p.parked.Wait()
}

func text(body string) *amqp.Message { return amqp.NewMessage([]byte(body)) }

func numbered(prefix string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(prefix, i))
	}
	return bodies
}

func destination(s *syphon.Syphon, path string) syphon.Destination {
	for _, d := range s.Status().Destinations {
		if d.Path == path {
			return d
		}
	}
	return syphon.Destination{}
}

func (r *rig) client() *azservicebus.Client { return brokertest.Client(r.tb, r.primary) }
