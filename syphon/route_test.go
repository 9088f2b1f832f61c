package syphon_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/internal/verbatim"
	"github.com/twinbus/twinbus/primary"
	"github.com/twinbus/twinbus/syphon"
)

// routeRig routes from "out" at a region, which is the rig's secondary, to "orders" at its primary.
type routeRig struct {
	*rig
	route  syphon.RouteConfig
	region *admin.Client
}

func newRouteRig(tb testing.TB, source primary.Queue, hosted bool) *routeRig {
	ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Minute)
	tb.Cleanup(cancel)
	source.Name = "out"
	r := &routeRig{rig: &rig{tb: tb, ctx: ctx, primary: brokertest.Start(tb, brokertest.Queues("orders"))}}
	r.secondary = brokertest.Start(tb, primary.Config{Namespace: "region", Stamps: new(!hosted), Entities: primary.Entities{
		Queues: []primary.Queue{source},
		Topics: []primary.Topic{{Name: "events", Subscriptions: []primary.Subscription{{Name: "backend"}}}},
	}})
	r.admin, r.region = brokertest.Admin(tb, r.primary), brokertest.Admin(tb, r.secondary)
	r.home, r.away = r.dial(r.primary.ConnectionString(), ""), r.dial(r.secondary.ConnectionString(), "")
	r.route = syphon.RouteConfig{
		Name: "gather", From: syphon.End{Entity: "out"}, To: syphon.End{Entity: "orders"}, Secret: "0123456789abcdef",
		Logger: slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	r.toHome, r.route.To.Connection = r.proxy(r.primary)
	r.toAway, r.route.From.Connection = r.proxy(r.secondary)
	return r
}

func (r *routeRig) post(path string, messages ...[]byte) {
	link := must(r.away.OpenLink(r.ctx, path, ""))
	defer link.Close()
	var answers sync.WaitGroup
	defer answers.Wait()
	for lot := range slices.Chunk(messages, max(min(500, (200<<10)/len(messages[0])), 1)) {
		e := &stream.Envelope{Stamps: stream.Stamps{Stream: stream.NewID(), Sends: []stream.Send{{Number: 1, Messages: len(lot)}}}, Messages: lot}
		answers.Add(1)
		link.Send(e, nil, func(err error) {
			defer answers.Done()
			if err != nil {
				r.tb.Error("post:", err)
			}
		})
	}
}

// spread encodes bodies, dealing them out among some sessions.
func spread(sessions int, bodies ...string) (messages [][]byte) {
	for i, body := range bodies {
		m := text(body)
		if sessions > 0 {
			m.Properties = &amqp.MessageProperties{GroupID: new(fmt.Sprint("s", i%sessions))}
		}
		messages = append(messages, must(m.MarshalBinary()))
	}
	return messages
}

func (r *routeRig) run() (_ *syphon.Route, stop func()) {
	route := must(syphon.NewRoute(r.route))
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() { route.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	r.tb.Cleanup(stop)
	return route, stop
}

func (r *routeRig) drainRoute() syphon.RouteStatus {
	r.tb.Helper()
	route := must(syphon.NewRoute(r.route))
	if err := route.Drain(r.ctx); err != nil {
		r.tb.Fatalf("%v: %+v", err, route.Status())
	}
	return route.Status()
}

// expectSessions checks that "orders" holds what spread made, once and in each session's order.
func (r *routeRig) expectSessions(sessions int, want []string) {
	r.tb.Helper()
	got, next := r.peek(r.home, "orders"), map[string]int{}
	for i := range sessions {
		next[fmt.Sprint("s", i)] = i
	}
	for _, m := range got {
		session := *m.Properties.GroupID
		if i := next[session]; i >= len(want) || want[i] != string(m.GetData()) {
			r.tb.Fatalf("session %s has %q in place of message %d", session, m.GetData(), i)
		}
		next[session] += sessions
	}
	if len(got) != len(want) {
		r.tb.Errorf("%d messages arrived, want %d", len(got), len(want))
	}
}

func TestRouteKeepsOrderAcrossBlocks(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{}, false)
	r.route.From.Entity = "events/subscriptions/backend"
	want := numbered("m", 9000)
	r.post("events", spread(0, want...)...)
	r.drainRoute()
	r.expect("orders", want...)
}

func TestSeveralSyphonsShareARouteThroughBrokenConnections(t *testing.T) {
	t.Parallel()
	for _, hosted := range []bool{false, true} {
		r := newRouteRig(t, primary.Queue{RequiresSession: true}, hosted)
		const sessions = 200
		want := numbered("m", 3000)
		r.post("out", spread(sessions, want...)...)
		r.route.Rate = 2000
		first, _ := r.run()
		second, _ := r.run()
		moved := func() int64 { return first.Status().Moved + second.Status().Moved }
		for _, broken := range []*impair.Proxy{r.toHome, r.toAway, r.toHome, r.toAway} {
			before := moved()
			r.until("more have moved", func() bool { return moved() >= min(before+100, int64(len(want))) })
			broken.Apply(impair.Effect{Reset: true})()
		}
		r.route.Rate = 0
		r.drainRoute()
		r.expectSessions(sessions, want)
	}
}

func TestRedeliveryIsDroppedButARemadeSourceIsNot(t *testing.T) {
	t.Parallel()
	for _, hosted := range []bool{false, true} {
		r := newRouteRig(t, primary.Queue{LockDuration: time.Second}, hosted)
		r.post("out", spread(0, "first life")...)
		r.setStatus("orders", admin.EntityStatusSendDisabled)
		route, stop := r.run()
		r.until("the message waits", func() bool { return strings.Contains(route.Status().DestinationProblem, "disabled") })
		end := r.toAway.Apply(impair.Effect{HoldInbound: true}) // so the completion is lost
		r.setStatus("orders", admin.EntityStatusActive)
		r.until("it has moved", func() bool { return route.Status().Moved > 0 })
		mend := r.toAway.Apply(impair.Effect{Reset: true, Refuse: true})
		r.until("the source is lost", func() bool { return route.Status().SourceProblem != "" })
		end()
		mend()
		stop()
		if status := r.drainRoute(); status.Moved+route.Status().Moved < 2 {
			t.Errorf("the message was not sent a second time: %+v", status)
		}

		must(r.region.DeleteQueue(r.ctx, "out", nil))
		must(r.region.CreateQueue(r.ctx, "out", nil))
		r.post("out", spread(0, "second life")...)
		r.drainRoute()
		r.expect("orders", "first life", "second life")
	}
}

func TestRouteWaitsOutAMissingDestinationWithoutSpendingDeliveries(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{LockDuration: 2 * time.Second, MaxDeliveryCount: 1}, false)
	r.post("out", spread(0, "a", "b")...)
	must(r.admin.DeleteQueue(r.ctx, "orders", nil))
	route, stop := r.run()
	r.until("the queue is missed", func() bool { return strings.Contains(route.Status().DestinationProblem, "could not be found") })
	must(r.admin.CreateQueue(r.ctx, "orders", &admin.CreateQueueOptions{Properties: &admin.QueueProperties{Status: new(admin.EntityStatusSendDisabled)}}))
	r.until("the messages are held", func() bool { return strings.Contains(route.Status().DestinationProblem, "disabled") })
	held := route.Status().Oldest
	r.until("their locks would have run out", func() bool { return route.Status().Oldest > held+3*time.Second })
	stop()
	r.setStatus("orders", admin.EntityStatusActive)
	r.drainRoute()
	r.expect("orders", "a", "b")
}

func TestRouteDeadLettersWhatCanNeverBeDelivered(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{MaxMessageKB: 1024}, false)
	later := text("later")
	later.Annotations = amqp.Annotations{message.AnnotationScheduledAt: time.Now().Add(time.Hour)}
	largest := strings.Repeat("y", 256<<10-100) // it fits only without what the source adds
	r.post("out", must(later.MarshalBinary()))
	for _, body := range []string{"before", strings.Repeat("x", 300<<10), largest, "after"} {
		r.post("out", spread(0, body)...)
	}
	if status := r.drainRoute(); status.Moved != 3 || status.DeadLettered != 1 || status.Inactive != 1 {
		t.Errorf("%+v", status)
	}
	r.expect("orders", "before", largest, "after")
	dead := r.peek(r.away, "out/$DeadLetterQueue")
	if len(dead) != 1 || dead[0].ApplicationProperties["DeadLetterReason"] != "amqp:link:message-size-exceeded" {
		t.Errorf("%d dead letters", len(dead))
	}
}

func TestRoutedMessageIsUnchanged(t *testing.T) {
	t.Parallel()
	for _, life := range []time.Duration{0, time.Hour, 100 * 24 * time.Hour} {
		r := newRouteRig(t, primary.Queue{}, false)
		// go-amqp can neither read a char or a decimal, nor write a symbol back.
		char, decimal := codec.Raw{0x73, 0, 0, 0, 'x'}, codec.Raw{0x74, 1, 2, 3, 4}
		edits := message.Edits("").SetField(message.ID, "id").SetField(message.ReplyToSessionID, "back").
			SetProperty("char", char).SetProperty("decimal", decimal).SetAnnotation("x-own", codec.Symbol("s"))
		expires := time.Now().Add(life)
		if life > 0 {
			edits = edits.SetTimeToLive(life.Milliseconds()).SetField(message.CreationTime, time.Now()).SetField(message.ExpiryTime, expires)
		}
		sent := (&message.Message{Body: message.ValueBody([]any{codec.Symbol("s"), char})}).Edited(edits)
		r.post("out", sent.Append(nil))
		r.drainRoute()

		conn := must(verbatim.Dial(r.ctx, must(sas.ParseConnection(r.primary.ConnectionString())), nil, "orders"))
		receiver := must(conn.Open(r.ctx))
		receiver.Grant(1)
		<-receiver.Ready()
		arrived, _ := receiver.Take()
		got := must(message.Parse(arrived[0].Encoded))
		receiver.Close()
		conn.Close()
		if !bytes.Equal(got.Body, sent.Body) || !bytes.Equal(got.Application, sent.Application) || !bytes.HasSuffix(got.Annotations, sent.Annotations) ||
			!bytes.Equal(got.Field(message.ID), sent.Field(message.ID)) || !bytes.Equal(got.Field(message.ReplyToSessionID), sent.Field(message.ReplyToSessionID)) {
			t.Errorf("got %+v, sent %+v", got, sent)
		}
		at, _ := got.Field(message.ExpiryTime).Timestamp()
		if gotExpiry := time.UnixMilli(at); life == 0 && gotExpiry.Year() != 9999 || life > 0 && gotExpiry.Sub(expires).Abs() > time.Minute {
			t.Errorf("with a life of %v it expires at %v", life, gotExpiry)
		}
	}
}

// partitioned is a way to the region on which its sequence numbers look like those of
// a partitioned entity, with gaps: message n is in partition n % 16.
func (r *routeRig) partitioned() (connection string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var pumps sync.WaitGroup
	r.tb.Cleanup(func() { _ = listener.Close(); pumps.Wait() })
	label := codec.AppendLong(codec.AppendSymbol(nil, "x-opt-sequence-number"), 0)
	label = label[:len(label)-8]
	pumps.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far := must(net.Dial("tcp", r.secondary.Addr()))
			pumps.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
			pumps.Go(func() {
				defer near.Close()
				for frames := bufio.NewReader(far); ; {
					head, err := frames.Peek(8)
					if err != nil {
						return
					}
					frame := make([]byte, 8)
					if !bytes.HasPrefix(head, []byte("AMQP")) {
						frame = make([]byte, binary.BigEndian.Uint32(head))
					}
					_, _ = io.ReadFull(frames, frame) // the next Peek fails too
					if _, number, found := bytes.Cut(frame, label); found {
						n := binary.BigEndian.Uint64(number)
						binary.BigEndian.PutUint64(number, n%16<<48|n/16*70)
					}
					_, _ = near.Write(frame)
				}
			})
		}
	})
	parsed := must(sas.ParseConnection(r.secondary.ConnectionString()))
	parsed.Host = listener.Addr().String()
	return parsed.Reveal()
}

func TestRouteKeepsEachPartitionsOrder(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{}, false)
	r.route.From.Connection = r.partitioned()
	want := numbered("m", 4000)
	r.post("out", spread(16, want...)...)
	r.drainRoute()
	r.expectSessions(16, want)
}

func TestRouteToADestinationWithoutStamps(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{}, true)
	want := numbered("m", 100)
	r.away, r.home = r.home, r.away // this route runs the other way
	r.route.From, r.route.To = r.route.To, r.route.From
	r.post("orders", spread(0, want...)...)
	r.drainRoute()
	r.expect("out", want...)
}

func TestRouteNeedsOnlyListenAndSendOnItsEntities(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{}, false)
	narrow := func(client *admin.Client, e *syphon.End, right admin.AccessRight) {
		connection := must(sas.ParseConnection(e.Connection))
		connection.KeyName, connection.Key, connection.EntityPath = "route", sas.NewSecret(), e.Entity
		properties := must(client.GetQueue(r.ctx, e.Entity, nil)).QueueProperties
		properties.AuthorizationRules = []admin.AuthorizationRule{{
			KeyName: &connection.KeyName, PrimaryKey: new(string(connection.Key)), SecondaryKey: new(string(sas.NewSecret())), AccessRights: []admin.AccessRight{right},
		}}
		must(client.UpdateQueue(r.ctx, e.Entity, properties, nil))
		*e = syphon.End{Connection: connection.Reveal()}
	}
	narrow(r.region, &r.route.From, admin.AccessRightListen)
	narrow(r.admin, &r.route.To, admin.AccessRightSend)
	r.post("out", spread(0, "a")...)
	r.drainRoute()
	r.expect("orders", "a")
}

func BenchmarkRoute(b *testing.B) {
	for _, size := range []int{100, 64 << 10} {
		for _, sessions := range []int{0, 10, 5000} {
			b.Run(fmt.Sprintf("%dB/%d sessions", size, sessions), func(b *testing.B) {
				r := newRouteRig(b, primary.Queue{RequiresSession: sessions > 0}, false)
				r.route.From.Connection, r.route.To.Connection = r.secondary.ConnectionString(), r.primary.ConnectionString()
				n := min(b.N, (512<<20)/size)
				r.post("out", spread(sessions, slices.Repeat([]string{strings.Repeat("x", size)}, n)...)...)
				began := time.Now()
				r.drainRoute()
				b.ReportMetric(float64(n)/time.Since(began).Seconds(), "messages/s")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
