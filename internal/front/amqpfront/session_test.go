package amqpfront_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

func (b *broker) sendTo(s *sb.Sender, session string, bodies ...string) {
	b.Helper()
	for _, body := range bodies {
		b.ok(s.SendMessage(b.ctx, &sb.Message{Body: []byte(body), SessionID: &session}, nil))
	}
}

func (b *broker) session(id string) *sb.SessionReceiver {
	return must(b.sdk.AcceptSessionForQueue(b.ctx, "q", id, nil))
}

func TestSessions(t *testing.T) {
	scenario(t, "a session has one holder, who sees only its messages", func(b *broker) {
		s := b.queue(withSessions)
		b.sendTo(s, "other", "x")
		b.sendTo(s, "", "a", "b")
		r := b.session("")
		b.equal("lock", time.Until(r.LockedUntil()), time.Minute)
		b.equal("peeked", bodiesOf(must(r.PeekMessages(b.ctx, 9, nil))), "[a b]")
		b.expect(r, "a", "b")
		_, err := b.client("root").AcceptSessionForQueue(b.ctx, "q", "", nil)
		b.refused(err, fault.SessionHeld)
		b.ok(r.Close(b.ctx))
		b.equal("count after an orderly close", b.expect(b.session(""), "a", "b")[0].DeliveryCount, 1)
	})
	scenario(t, "the wait for the next session holds up nothing else", func(b *broker) {
		s, accepted := b.queue(withSessions), make(chan *sb.SessionReceiver)
		go func() { accepted <- must(b.sdk.AcceptNextSessionForQueue(b.ctx, "q", nil)) }()
		time.Sleep(30 * time.Second)
		b.sendTo(s, "late", "a")
		r := <-accepted
		b.equal("session", r.SessionID(), "late")
		b.expect(r, "a")
	})
	scenario(t, "no session comes", func(b *broker) {
		b.queue(withSessions)
		start := time.Now()
		_, err := b.sdk.AcceptNextSessionForQueue(context.WithoutCancel(b.ctx), "q", nil)
		b.refused(err, fault.Timeout)
		b.equal("wait", time.Since(start), 65*time.Second)
	})
	scenario(t, "state", func(b *broker) {
		b.queue(withSessions)
		for _, state := range [][]byte{[]byte("paid"), nil} {
			r := b.session("s")
			b.ok(r.SetSessionState(b.ctx, state, nil))
			b.ok(r.Close(b.ctx))
			r = b.session("s")
			b.equal("state", fmt.Sprintf("%#v", must(r.GetSessionState(b.ctx, nil))), fmt.Sprintf("%#v", state))
			b.ok(r.Close(b.ctx))
		}
	})
	scenario(t, "a lock lasts while it is renewed", func(b *broker) {
		b.sendTo(b.queue(withSessions), "s", "a")
		r := b.session("s")
		m := b.expect(r, "a")[0]
		for range 3 {
			time.Sleep(50 * time.Second)
			b.ok(r.RenewSessionLock(b.ctx, nil))
			b.equal("lock", time.Until(r.LockedUntil()), time.Minute)
		}
		time.Sleep(61 * time.Second)
		next := must(b.client("root").AcceptNextSessionForQueue(b.ctx, "q", nil))
		b.equal("count after expiry", b.expect(next, "a")[0].DeliveryCount, 2)
		if r.CompleteMessage(b.ctx, m, nil) == nil || r.SetSessionState(b.ctx, []byte("stale"), nil) == nil {
			b.Error("the former holder could still act")
		}
		b.holds("q", 1)
	})
	scenario(t, "deferral", func(b *broker) {
		b.sendTo(b.queue(withSessions), "s", "a")
		r := b.session("s")
		b.ok(r.DeferMessage(b.ctx, b.expect(r, "a")[0], nil))
		b.ok(r.CompleteMessage(b.ctx, must(r.ReceiveDeferredMessages(b.ctx, []int64{1}, nil))[0], nil))
		b.holds("q", 0)
	})
	scenario(t, "listing", func(b *broker) {
		list := func(after *time.Time) (ids []string) {
			for pages := b.sdk.NewListSessionsForQueuePager("q", &sb.ListSessionsOptions{SessionStateUpdatedAfter: after}); pages.More(); {
				ids = append(ids, must(pages.NextPage(b.ctx)).Sessions...)
			}
			return slices.Sorted(slices.Values(ids))
		}
		s, start := b.queue(withSessions), time.Now()
		b.equal("sessions", list(nil), "[]")
		var want []string
		for i := range 150 {
			want = append(want, fmt.Sprintf("%03d", i))
			b.sendTo(s, want[i], "m")
		}
		time.Sleep(time.Second)
		b.ok(b.session("stateful").SetSessionState(b.ctx, []byte("x"), nil))
		b.equal("sessions", list(nil), append(want, "stateful"))
		b.equal("updated sessions", list(&start), "[stateful]")
	})
	scenario(t, "sessions are all or nothing", func(b *broker) {
		b.refused(b.queue(withSessions).SendMessage(b.ctx, text("a"), nil), fault.NotAllowed)
		_, err := b.receiver("q").ReceiveMessages(b.ctx, 1, nil)
		b.refused(err, fault.NotAllowed)
		b.create(entity.Queue, "plain", nil)
		_, err = b.sdk.AcceptSessionForQueue(b.ctx, "plain", "s", nil)
		b.refused(err, fault.NotAllowed)
	})
}
