package syphon_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/syphon"
)

func TestDrainsInOrderWhicheverSideIsHosted(t *testing.T) {
	for _, o := range []options{{}, {hostedPrimary: true}, {hostedSecondary: true}, {hostedPrimary: true, hostedSecondary: true}} {
		t.Run(fmt.Sprintf("%+v", o), func(t *testing.T) {
			t.Parallel()
			r, bodies := newRig(t, o), numbered("", 1500)
			p := r.parker("orders")
			p.oneByOne(bodies...)
			p.post(&stream.Envelope{Stamps: stream.Stamps{Stream: p.id, Sends: []stream.Send{{Number: p.last + 1}}}}) // a marker
			p.parked.Wait()
			if d := destination(r.drain(), "orders"); d.Delivered != 1500 || d.Depth != 0 || d.DeadLetters != 0 {
				t.Errorf("status: %+v", d)
			}
			r.expect("orders", bodies...)
		})
	}
}

func TestOverlappingEnvelopesAreEnqueuedOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	p := r.parker("orders")
	p.together(text("a"), text("b"))
	p.last = 1
	p.together(text("b"), text("c"))
	r.drain()
	r.expect("orders", "a", "b", "c")
}

func TestSeveralSyphonsOnBreakingConnections(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	const streams, each = 12, 400
	for i := range streams {
		r.parker("orders").oneByOne(numbered(fmt.Sprint(i, ":"), each)...)
	}
	r.config.Rate = 1500
	r.toHome.Apply(impair.Effect{Delay: 20 * time.Millisecond})
	syphons := []*syphon.Syphon{r.start(), r.start(), r.start()}
	for i, proxy := range []*impair.Proxy{r.toHome, r.toAway, r.toHome, r.toAway, r.toHome} {
		r.until("more has been sent", func() bool {
			var sent int64
			for _, s := range syphons {
				sent += destination(s, "orders").Delivered
			}
			return sent > int64(i+1)*streams*each/8
		})
		proxy.Apply(impair.Effect{Reset: true})()
	}
	r.config.Rate = 0
	r.drain()
	got := r.bodies("orders")
	for i := range streams {
		prefix := fmt.Sprint(i, ":")
		own := slices.DeleteFunc(slices.Clone(got), func(body string) bool { return !strings.HasPrefix(body, prefix) })
		if !slices.Equal(own, numbered(prefix, each)) {
			t.Errorf("stream %d arrived as %v", i, own)
		}
	}
}

func TestKeepsWhatThePrimaryHasNotAcknowledged(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.config.Patience = 500 * time.Millisecond
	s, p := r.start(), r.parker("orders")
	p.oneByOne("a")
	r.awaitOrders(1)
	heal := r.toHome.Apply(impair.Effect{HoldOutbound: true})
	p.oneByOne("b")
	r.until("the syphon notices the silence", func() bool { return s.Status().PrimaryProblem != "" })
	if parked := r.peek(r.away, firstQueue); len(parked) == 0 || !strings.HasSuffix(string(parked[len(parked)-1].GetData()), "b") {
		t.Errorf("b left the transfer queue, which holds %d", len(parked))
	}
	heal()
	r.until("the transfer queue is empty", func() bool { return len(r.peek(r.away, firstQueue)) == 0 })
	r.expect("orders", "a", "b")
}

func TestNoticesASilentSecondary(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.config.Patience = 200 * time.Millisecond
	s := r.start()
	r.until("it connects", func() bool { return s.Status().PrimaryProblem == "" })
	heal := r.toAway.Apply(impair.Effect{HoldInbound: true, HoldOutbound: true})
	r.until("it notices", func() bool { return s.Status().SecondaryProblem != "" })
	r.parker("orders").oneByOne("a")
	heal()
	r.awaitOrders(1)
}

func TestADisabledDestinationHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	const stuck = 300 // several times the sessions that a syphon moves at once
	p := r.parker("invoices")
	for range stuck {
		p.id, p.last = stream.NewID(), 0
		p.post(p.envelope(text("invoice")))
	}
	p.parked.Wait()
	r.setStatus("invoices", admin.EntityStatusSendDisabled)
	s := r.start()
	r.until("the status shows it", func() bool {
		d := destination(s, "invoices")
		return d.Problem != "" && d.Depth == stuck && d.OldestSeconds > 0 && d.DrainSeconds == nil
	})
	for i := range 5 {
		r.parker("orders").oneByOne("order")
		r.awaitOrders(i + 1)
	}
	r.expect("invoices")
	r.setStatus("invoices", admin.EntityStatusActive)
	r.until("the invoices are home", func() bool { return destination(s, "invoices").Depth == 0 })
	r.expect("invoices", slices.Repeat([]string{"invoice"}, stuck)...)
}

func TestAFullDestinationWaitsAndKeepsItsOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.update("orders", func(q *admin.QueueProperties) { q.MaxSizeInMegabytes = new(int32(1)) })
	var bodies []string
	for i := range 40 { // a small one must not slip past a large one that did not fit
		bodies = append(bodies, fmt.Sprint(i, strings.Repeat(".", i%2*100_000)))
	}
	r.parker("orders").oneByOne(bodies...)
	s := r.start()
	r.until("it is full", func() bool { return destination(s, "orders").Problem != "" })
	r.update("orders", func(q *admin.QueueProperties) { q.MaxSizeInMegabytes = new(int32(1024)) })
	r.awaitOrders(len(bodies))
	r.expect("orders", bodies...)
}

func scheduled(body string, handle int64) *amqp.Message {
	m := text(body)
	m.Annotations = amqp.Annotations{message.AnnotationScheduledAt: time.Now().Add(-time.Minute), stream.AnnotationHandle: handle}
	return m
}

func cancellation(handle int64) *amqp.Message {
	m := amqp.NewMessage(binary.BigEndian.AppendUint64(nil, uint64(handle)))
	m.Properties = &amqp.MessageProperties{ContentType: new(stream.ContentCancel)}
	return m
}

func TestACancellationBeatsItsOverdueMessage(t *testing.T) {
	for _, o := range []options{{}, {hostedPrimary: true}} {
		t.Run(fmt.Sprintf("%+v", o), func(t *testing.T) {
			t.Parallel()
			r, between := newRig(t, o), numbered("", 1000)
			p := r.parker("orders")
			p.together(scheduled("cancelled", -1000), scheduled("kept", -2000))
			p.oneByOne(between...)
			p.together(cancellation(-1000))
			if d := destination(r.drain(), "orders"); d.DeadLetters != 0 {
				t.Errorf("status: %+v", d)
			}
			r.expect("orders", append([]string{"kept"}, between...)...)
		})
	}
}

func TestTimeParkedCountsAgainstAMessagesLife(t *testing.T) {
	for _, o := range []options{{}, {hostedPrimary: true}} {
		t.Run(fmt.Sprintf("%+v", o), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, o)
			p, brief, lasting := r.parker("orders"), text("brief"), text("lasting")
			brief.Header, lasting.Header = &amqp.MessageHeader{TTL: time.Second}, &amqp.MessageHeader{TTL: time.Hour}
			p.oneByOne("first")
			p.together(brief)
			time.Sleep(brief.Header.TTL + 10*time.Millisecond) // the passing of real time is the point
			p.together(lasting)
			r.drain()
			receiver := must(r.client().NewReceiverForQueue("orders", nil))
			var got []string
			for !slices.Contains(got, "lasting") {
				got = append(got, string(must(receiver.ReceiveMessages(r.ctx, 1, nil))[0].Body))
			}
			if fmt.Sprint(got) != "[first lasting]" {
				t.Errorf("received %v", got)
			}
		})
	}
}

func TestAStreamIsNotClosedBeforeItsParcelsAreSettled(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	p := r.parker("orders")
	last := p.envelope(text("a"), text("b"))
	last.Stamps.Close = true
	p.post(last)
	p.parked.Wait()

	// The delay leaves time to cut the secondary off between the primary's commit and its answer.
	prompt := r.toHome.Apply(impair.Effect{Delay: 400 * time.Millisecond})
	s := r.start()
	r.awaitOrders(2)
	r.toAway.Apply(impair.Effect{Reset: true})()
	r.until("the answer is in", func() bool { return destination(s, "orders").Delivered >= 2 })
	prompt()
	r.drain()
	r.expect("orders", "a", "b")
}

func TestALargeMessageOverASlowLink(t *testing.T) {
	t.Parallel()
	r, large := newRig(t, options{}), strings.Repeat("x", 250_000)
	r.parker("orders").oneByOne(large)
	// It needs longer for each leg than the syphon's patience, and than it lingers on a quiet session.
	r.config.Patience = 300 * time.Millisecond
	r.toAway.Apply(impair.Effect{Bandwidth: 200_000})
	r.toHome.Apply(impair.Effect{Bandwidth: 500_000})
	r.drain()
	r.expect("orders", large)
}

type meteredConn struct {
	net.Conn
	read *atomic.Int64
}

func (c meteredConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.read.Add(int64(n))
	return n, err
}

// Credit is in parcels, so what small ones earn could let gigabytes of large ones into memory.
func TestSmallParcelsDoNotLetInAllTheLargeOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	const small, large, size = 600, 400, 250_000
	p := r.parker("orders")
	p.oneByOne(numbered("", small)...)
	p.oneByOne(slices.Repeat([]string{strings.Repeat("x", size)}, large)...)
	var read atomic.Int64
	r.toAway.Apply(impair.Effect{Bandwidth: 40e6})
	r.config.Rate = 150
	r.config.DialSecondary = func(ctx context.Context) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.toAway.Addr())
		return meteredConn{conn, &read}, err
	}
	s := r.start()
	r.until("the small ones are nearly home", func() bool { return destination(s, "orders").Delivered >= small-50 })
	if got := read.Load(); got > large*size*2/3 {
		t.Errorf("it fetched %d bytes before it could send any of them", got)
	}
	s.SetRate(0)
	r.until("all are home", func() bool { return destination(s, "orders").Delivered >= small+large })
}

func TestMoreSessionsThanSlotsTakeTurns(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	p := r.parker("invoices")
	for range 80 {
		p.id, p.last = stream.NewID(), 0
		p.oneByOne(numbered("", 100)...)
	}
	r.parker("orders").oneByOne("last in line")
	r.config.Rate = 200 // at which the others would take 40 s
	s := r.start()
	r.awaitOrders(1)
	if sent := destination(s, "invoices").Delivered; sent > 4000 {
		t.Errorf("it waited for %d others", sent)
	}
}

func TestRateLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	var messages []*amqp.Message
	for _, body := range numbered("", 2000) {
		messages = append(messages, text(body))
	}
	r.parker("orders").together(messages...)
	r.config.Rate = 200
	began, s := time.Now(), r.start()
	r.awaitOrders(100)
	if got, most := len(r.bodies("orders")), int(200*time.Since(began).Seconds())+20; got > most {
		t.Errorf("%d messages were sent, limit %d", got, most)
	}
	s.SetRate(0)
	r.awaitOrders(2000)
}

func TestRaisingTheRateLimitEndsALongWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	p := r.parker("orders")
	e := p.envelope(slices.Repeat([]*amqp.Message{text("order")}, 1001)...)
	e.Stamps.Sends = []stream.Send{{Number: 1, Messages: 1}, {Number: 2, Messages: 1000}} // the batch waits for 1,000 s
	p.post(e)
	r.config.Rate = 1
	s := r.start()
	r.awaitOrders(1)
	s.SetRate(10_000)
	r.awaitOrders(1001)
}

func TestEstimatesTheTimeToDrain(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.parker("orders").oneByOne(numbered("", 5000)...)
	r.config.Rate = 100
	s := r.start()
	var d syphon.Destination
	r.until("there is an estimate", func() bool { d = destination(s, "orders"); return d.Depth > 0 && d.DrainSeconds != nil })
	// A loaded machine can only be slower than the limit.
	if *d.DrainSeconds < 30 {
		t.Errorf("%d messages at 100 a second will take %v s", d.Depth, *d.DrainSeconds)
	}
}

func TestDrainFailsWhileMessagesAreStuck(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.parker("orders").oneByOne("a")
	r.setStatus("orders", admin.EntityStatusDisabled)
	ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
	defer cancel()
	if err := must(syphon.New(r.config)).Drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestSendsNothingToTheWrongNamespace(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.parker("orders").oneByOne("a")
	r.config.Primary = r.config.Secondary
	s := r.start()
	r.until("it says why", func() bool {
		return strings.Contains(s.Status().PrimaryProblem, `serves namespace "standby", not "shop"`)
	})
	if parked := r.peek(r.away, firstQueue); len(parked) != 1 {
		t.Errorf("the transfer queue holds %d", len(parked))
	}
}

// BenchmarkDrain times messages of 1 KiB that were parked one by one.
func BenchmarkDrain(b *testing.B) {
	for _, streams := range []int{1, 16} {
		b.Run(fmt.Sprint(streams, " streams"), func(b *testing.B) {
			r := newRig(b, options{})
			r.config.Primary, r.config.Secondary = r.primary.ConnectionString(), r.secondary.ConnectionString()
			for range streams {
				r.parker("orders").oneByOne(slices.Repeat([]string{strings.Repeat("x", 1024)}, b.N/streams)...)
			}
			b.ResetTimer()
			r.drain()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
		})
	}
}
