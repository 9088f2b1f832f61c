package syphon_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/syphon"
)

func (r *rig) expectDeadLetters(reasons string) {
	r.tb.Helper()
	var got []any
	for _, m := range r.peek(r.away, firstQueue+"/$DeadLetterQueue") {
		if got = append(got, m.ApplicationProperties[message.PropertyDeadLetterReason]); m.ApplicationProperties[message.PropertyDeadLetterDescription] == nil {
			r.tb.Error("a dead letter has no description")
		}
	}
	if fmt.Sprint(got) != reasons {
		r.tb.Errorf("dead letters: %v, want %s", got, reasons)
	}
}

func (r *rig) redrive(o syphon.RedriveOptions, delivered, left int) {
	r.tb.Helper()
	if got := must(must(syphon.New(r.config)).Redrive(r.ctx, o)); got.Delivered != delivered || got.Left != left || (len(got.Reasons) > 0) != (left > 0) {
		r.tb.Errorf("redrive: %+v, want %d delivered and %d left", got, delivered, left)
	}
}

func TestOnlyTheRefusedSendIsRedriven(t *testing.T) {
	t.Parallel()
	r, large := newRig(t, options{}), strings.Repeat("x", 2000)
	p := r.parker("orders")
	p.together(text("a"), text(large), text("b"))
	p.together(text("c"))
	r.update("orders", func(q *admin.QueueProperties) { q.MaxMessageSizeInKilobytes = new(int64(1)) })
	if d := destination(r.drain(), "orders"); d.DeadLetters != 3 || d.DeadLettered != 1 {
		t.Errorf("status: %+v", d)
	}
	r.expect("orders", "a", "b", "c")
	r.expectDeadLetters("[amqp:link:message-size-exceeded]")
	r.redrive(syphon.RedriveOptions{}, 0, 1)

	// A new queue knows no stamps, so it would take the neighbours again.
	must(r.admin.DeleteQueue(r.ctx, "orders", nil))
	must(r.admin.CreateQueue(r.ctx, "orders", nil))
	r.redrive(syphon.RedriveOptions{}, 1, 0)
	r.expect("orders", large)
	r.expectDeadLetters("[]")
}

func TestADeletedDestination(t *testing.T) {
	t.Parallel()
	r, bodies := newRig(t, options{}), numbered("", 600)
	p := r.parker("invoices")
	p.together(scheduled("cancelled", -1000))
	p.oneByOne(bodies...)
	p.together(cancellation(-1000))
	r.parker("orders").oneByOne("a")
	must(r.admin.DeleteQueue(r.ctx, "invoices", nil))
	if d := destination(r.drain(), "invoices"); d.DeadLetters != 602 {
		t.Errorf("status: %+v", d)
	}
	r.expect("orders", "a")
	r.redrive(syphon.RedriveOptions{}, 0, 602)

	must(r.admin.CreateQueue(r.ctx, "invoices", nil))
	r.redrive(syphon.RedriveOptions{Destination: "orders"}, 0, 0)
	r.redrive(syphon.RedriveOptions{Destination: "Invoices"}, 602, 0)
	r.expect("invoices", bodies...)
}

// Sessions take turns to try a waiting destination, some seconds apart. That
// must stop when the cause has gone, even if no message is ever delivered.
func TestAWaitingDestinationThatIsDeletedReleasesEverySession(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	const sessions = 100 // whose turns would outlast the rig
	p := r.parker("invoices")
	for range sessions {
		p.id, p.last = stream.NewID(), 0
		p.post(p.envelope(text("invoice")))
	}
	p.parked.Wait()
	r.setStatus("invoices", admin.EntityStatusSendDisabled)
	s := r.start()
	r.until("it waits", func() bool { d := destination(s, "invoices"); return d.Problem != "" && d.Depth == sessions })
	r.parker("orders").oneByOne("behind them all")
	r.awaitOrders(1)
	must(r.admin.DeleteQueue(r.ctx, "invoices", nil))
	r.until("all are dead letters", func() bool { return destination(s, "invoices").DeadLetters == sessions })
}

// A dead letter's lock lasts 30 s, so one that waited for the limit could never be removed.
func TestARedriveUnderARateLimitRemovesWhatItDelivers(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	p := r.parker("orders")
	for range 3 {
		p.together(slices.Repeat([]*amqp.Message{text("order")}, 200)...)
	}
	must(r.admin.DeleteQueue(r.ctx, "orders", nil))
	s := r.drain()
	must(r.admin.CreateQueue(r.ctx, "orders", nil))
	s.SetRate(1)
	ctx, interrupt := context.WithCancel(r.ctx)
	var redriving sync.WaitGroup
	redriving.Go(func() { _, _ = s.Redrive(ctx, syphon.RedriveOptions{}) })
	defer redriving.Wait()
	defer interrupt()
	r.until("a dead letter is gone", func() bool { return len(r.peek(r.away, firstQueue+"/$DeadLetterQueue")) < 3 })
	if got := len(r.bodies("orders")); got != 200 {
		t.Errorf("%d messages were sent, want the 200 of one envelope", got)
	}
}

func TestWhatARevokedKeyParked(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	key := must(sas.ParseConnection(r.secondary.ConnectionString()))
	key.KeyName, key.Key = "till", sas.NewSecret()
	r.update("orders", func(q *admin.QueueProperties) {
		q.AuthorizationRules = []admin.AuthorizationRule{{
			KeyName: &key.KeyName, PrimaryKey: new(string(key.Key)), SecondaryKey: new(string(sas.NewSecret())),
			AccessRights: []admin.AccessRight{admin.AccessRightSend},
		}}
	})
	p := r.parkerOn(r.dial(key.Reveal(), "orders"), "orders")
	p.oneByOne("before")
	r.toCatalog.Apply(impair.Effect{Reset: true, Refuse: true})
	time.Sleep(5 * time.Millisecond) // times are kept to the millisecond
	r.update("orders", func(q *admin.QueueProperties) { q.AuthorizationRules = nil })
	time.Sleep(5 * time.Millisecond)
	p.oneByOne("after")

	r.drain()
	r.expect("orders", "before")
	r.expectDeadLetters("[twinbus:key-revoked]")
	r.redrive(syphon.RedriveOptions{}, 0, 1)
	r.redrive(syphon.RedriveOptions{TrustRevoked: true}, 1, 0)
	r.expect("orders", "before", "after")
}

func TestAHostedSecondaryNeedsAnAllowList(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{hostedSecondary: true})
	r.parker("invoices").oneByOne("forged")
	r.parker("orders").oneByOne("a")
	r.drain()
	r.expect("orders", "a")
	r.expect("invoices")
	r.expectDeadLetters("[twinbus:not-on-allow-list]")
	r.redrive(syphon.RedriveOptions{}, 0, 1)

	r.config.Allow = nil
	if err := must(syphon.New(r.config)).Run(r.ctx); !errors.Is(err, syphon.ErrNeedsAllowList) {
		t.Errorf("with no list: %v", err)
	}
}

func TestParkedMessagesThatNoClientOfOursWrote(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{hostedSecondary: true})
	r.config.Allow = []string{"*", "*/*"}
	sender := must(must(r.away.NewSession(r.ctx)).NewSender(r.ctx, firstQueue, &amqp.SenderOptions{Properties: map[string]any{stream.PropertyPath: "orders"}}))
	encoded := func(body string) [][]byte { return [][]byte{must(text(body).MarshalBinary())} }
	twoSends := (&stream.Stamps{Stream: stream.NewID(), Sends: []stream.Send{{Number: 1, Messages: 2}}}).Append(nil)
	for _, m := range []*amqp.Message{
		{Data: encoded("unstamped"), ApplicationProperties: map[string]any{stream.PropertyPath: "orders"}},
		{Data: encoded("elsewhere"), ApplicationProperties: map[string]any{stream.PropertyPath: "invoices"}},
		{Data: encoded("bad stamps"), ApplicationProperties: map[string]any{stream.PropertyPath: "orders", stream.PropertyStamps: "x"}},
		{Data: encoded("too few"), ApplicationProperties: map[string]any{stream.PropertyPath: "orders", stream.PropertyStamps: twoSends}},
		{Data: encoded("last"), ApplicationProperties: map[string]any{stream.PropertyPath: "orders"}},
	} {
		m.Properties = &amqp.MessageProperties{GroupID: new("one session")}
		if err := sender.Send(r.ctx, m, nil); err != nil {
			t.Fatal(err)
		}
	}
	r.drain()
	r.expect("orders", "unstamped", "last")
	r.expect("invoices", "elsewhere")
	r.expectDeadLetters("[twinbus:malformed twinbus:malformed]")
}
