package amqpfront_test

import (
	"testing"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

// TestSettlement plays each outcome over both roads: the link's disposition,
// and the management request that the SDK sends when it has only a lock token.
func TestSettlement(t *testing.T) {
	changes := map[string]any{"tried": int64(1)}
	for road, asHeld := range map[string]func(*sb.ReceivedMessage) *sb.ReceivedMessage{
		"by link":  func(m *sb.ReceivedMessage) *sb.ReceivedMessage { return m },
		"by token": func(m *sb.ReceivedMessage) *sb.ReceivedMessage { return &sb.ReceivedMessage{LockToken: m.LockToken} },
	} {
		play := func(name string, settle func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage)) {
			scenario(t, name+" "+road, func(b *broker) {
				b.send(b.queue(), "a")
				r := b.receiver("q")
				settle(b, r, asHeld(b.expect(r, "a")[0]))
			})
		}
		play("complete", func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage) {
			b.ok(r.CompleteMessage(b.ctx, m, nil))
			b.holds("q", 0)
		})
		play("abandon", func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage) {
			b.ok(r.AbandonMessage(b.ctx, m, &sb.AbandonMessageOptions{PropertiesToModify: changes}))
			m = b.expect(r, "a")[0]
			b.equal("count and properties", []any{m.DeliveryCount, m.ApplicationProperties}, []any{2, changes})
		})
		play("defer", func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage) {
			b.ok(r.DeferMessage(b.ctx, m, &sb.DeferMessageOptions{PropertiesToModify: changes}))
			b.expect(r)
			m = must(r.ReceiveDeferredMessages(b.ctx, []int64{1}, nil))[0]
			b.equal("state and properties", []any{m.State, m.ApplicationProperties}, []any{sb.MessageStateDeferred, changes})
			b.ok(r.CompleteMessage(b.ctx, m, nil))
			if _, err := r.ReceiveDeferredMessages(b.ctx, []int64{1}, nil); err == nil {
				b.Error("received a deferred message after completing it")
			}
		})
		play("dead-letter", func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage) {
			b.ok(r.DeadLetterMessage(b.ctx, m, &sb.DeadLetterOptions{Reason: new("why"), ErrorDescription: new("how"), PropertiesToModify: changes}))
			b.expect(r)
			m = b.expect(b.deadLetters(), "a")[0]
			b.equal("dead letter", []any{*m.DeadLetterReason, *m.DeadLetterErrorDescription, m.ApplicationProperties["tried"]}, "[why how 1]")
		})
		play("a lost lock", func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage) {
			time.Sleep(61 * time.Second)
			b.refused(r.CompleteMessage(b.ctx, m, nil), fault.LockLost)
			b.equal("delivery count", b.expect(r, "a")[0].DeliveryCount, 2)
		})
		play("a renewed lock", func(b *broker, r *sb.Receiver, m *sb.ReceivedMessage) {
			time.Sleep(50 * time.Second)
			b.ok(r.RenewMessageLock(b.ctx, m, nil))
			b.equal("lock", time.Until(*m.LockedUntil), time.Minute)
			time.Sleep(50 * time.Second)
			b.ok(r.CompleteMessage(b.ctx, m, nil))
		})
	}
	scenario(t, "a lock outlives its link", func(b *broker) {
		b.send(b.queue(), "a")
		first, second := b.receiver("q"), b.receiver("q")
		m := b.expect(first, "a")[0]
		b.ok(first.Close(b.ctx))
		b.expect(second)
		b.ok(second.CompleteMessage(b.ctx, m, nil))
		b.holds("q", 0)
	})
	scenario(t, "too many deliveries", func(b *broker) {
		b.send(b.queue(func(d *entity.Description) { d.MaxDeliveryCount = 2 }), "a")
		r := b.receiver("q")
		for range 2 {
			b.ok(r.AbandonMessage(b.ctx, b.expect(r, "a")[0], nil))
		}
		b.expect(r)
		b.equal("reason", *b.expect(b.deadLetters(), "a")[0].DeadLetterReason, "MaxDeliveryCountExceeded")
	})
}
