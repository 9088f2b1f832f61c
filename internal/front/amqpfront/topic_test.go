package amqpfront_test

import (
	"fmt"
	"testing"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
)

func (b *broker) subscribe(name string, rules []filter.Rule, settings ...setting) *sb.Receiver {
	b.create(entity.Subscription, entity.SubscriptionPath("t", name), rules, settings...)
	return must(b.sdk.NewReceiverForSubscription("t", name, nil))
}

func TestTopics(t *testing.T) {
	scenario(t, "each subscription gets what its rules select", func(b *broker) {
		b.create(entity.Topic, "t", nil)
		all := b.subscribe("all", nil)
		none := b.subscribe("none", []filter.Rule{{Name: "r", Filter: filter.Filter{Kind: filter.False}}})
		paid := b.subscribe("paid", []filter.Rule{{Name: "r", Filter: filter.Filter{Kind: filter.Correlation, Label: "paid"}}})
		big := b.subscribe("big", []filter.Rule{{
			Name: "r", Filter: filter.Filter{Kind: filter.SQL, Expression: "total > 100"}, Action: &filter.Action{Expression: "SET big = TRUE"},
		}})
		s := b.sender("t")
		b.ok(s.SendMessage(b.ctx, &sb.Message{Body: []byte("a"), Subject: new("paid"), ApplicationProperties: map[string]any{"total": 5}}, nil))
		b.ok(s.SendMessage(b.ctx, &sb.Message{Body: []byte("b"), ApplicationProperties: map[string]any{"total": 500}}, nil))
		b.expect(none)
		b.ok(paid.CompleteMessage(b.ctx, b.expect(paid, "a")[0], nil))
		b.equal("the action's copy", b.expect(big, "b")[0].ApplicationProperties, "map[RuleName:r big:true total:500]")
		b.equal("another's copy", b.expect(all, "a", "b")[1].ApplicationProperties, "map[total:500]")
	})
	scenario(t, "sessions on a subscription", func(b *broker) {
		b.create(entity.Topic, "t", nil)
		b.subscribe("s", nil, withSessions)
		b.sendTo(b.sender("t"), "cart", "a", "b")
		b.expect(must(b.sdk.AcceptNextSessionForSubscription(b.ctx, "t", "s", nil)), "a", "b")
	})
}

func TestForwarding(t *testing.T) {
	scenario(t, "through four hops", func(b *broker) {
		b.create(entity.Queue, "hop0", nil)
		for i := range 3 {
			b.create(entity.Queue, fmt.Sprint("hop", i+1), nil, func(d *entity.Description) { d.ForwardTo = fmt.Sprint("hop", i) })
		}
		b.create(entity.Topic, "t", nil)
		b.subscribe("s", nil, func(d *entity.Description) { d.ForwardTo = "sb://shop.test/hop3" })
		b.send(b.sender("t"), "a")
		b.expect(b.receiver("hop0"), "a")
		b.holds("hop3", 0)
	})
	scenario(t, "dead letters", func(b *broker) {
		b.create(entity.Queue, "failures", nil)
		b.send(b.queue(func(d *entity.Description) { d.ForwardDeadLettersTo = "failures" }), "a")
		r := b.receiver("q")
		b.ok(r.DeadLetterMessage(b.ctx, b.expect(r, "a")[0], nil))
		b.equal("source", *b.expect(b.receiver("failures"), "a")[0].DeadLetterSource, "q")
	})
}
