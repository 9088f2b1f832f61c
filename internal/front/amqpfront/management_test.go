package amqpfront_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

// operations are those that take arguments.
var operations = []string{
	"renew-lock", "peek-message", "schedule-message", "cancel-scheduled-message", "receive-by-sequence-number",
	"update-disposition", "batch-delete-messages", "renew-session-lock", "get-session-state", "set-session-state",
	"get-message-sessions", "add-rule", "remove-rule", "enumerate-rules", stream.OpResolveHandles, stream.OpSyncCatalog,
}

func entries(a answer, key string) (maps []codec.Map) {
	list, _ := a.body.Get(key).([]any)
	for _, entry := range list {
		maps = append(maps, entry.(codec.Map))
	}
	return maps
}

func TestManagement(t *testing.T) {
	scenario(t, "rules", func(b *broker) {
		b.create(entity.Topic, "t", nil)
		r := b.subscribe("s", nil)
		m := b.raw(amqp.Plain("listen", "listen"+secretSuffix)).node("t/Subscriptions/s/$management")
		add := func(name string, description ...any) any {
			return m.call("add-rule", "rule-name", name, "rule-description", pairs(description...)).status
		}
		b.equal("statuses", []any{
			m.call("remove-rule", "rule-name", "$Default").status,
			add("a", "sql-filter", pairs("expression", "total IS NULL"), "sql-rule-action", pairs("expression", "SET seen = 1")),
			add("b", "sql-filter", nil, "correlation-filter", pairs("label", "paid", "to", nil, "properties", pairs("n", int32(1)))),
			add("c", "sql-filter", pairs("expression", "1=0"), "sql-rule-action", pairs("expression", nil)),
			add("c", "sql-filter", pairs("expression", "1=1")),
			add("d", "sql-filter", pairs("expression", "total >")),
			add("e"),
			m.call("remove-rule", "rule-name", "f").status,
		}, "[200 200 200 200 409 400 400 404]")
		var listed []string
		for _, entry := range entries(m.call("enumerate-rules", "skip", int32(0), "top", int32(1<<31-1)), "rules") {
			rule := entry.Get("rule-description").(codec.Described)
			fields := rule.Value.([]any)
			selects, acts := fields[0].(codec.Described), fields[1].(codec.Described)
			listed = append(listed, fmt.Sprintf("%x %s %x%v %x%v", rule.Descriptor, fields[2], selects.Descriptor, selects.Value, acts.Descriptor, acts.Value))
		}
		b.equal("rules", strings.Join(listed, "\n"), `13700000004 a 1370000006[total IS NULL 20] 13700000006[SET seen = 1 20]
13700000004 b 1370000009[<nil> <nil> <nil> <nil> paid <nil> <nil> <nil> [{n 1}]] 13700000005[]
13700000004 c 1370000008[] 13700000005[]`)
		b.send(b.sender("t"), "m")
		b.equal("properties", b.expect(r, "m")[0].ApplicationProperties, "map[RuleName:a seen:1]")
	})
	scenario(t, "peek without bodies, and delete in bulk", func(b *broker) {
		s, m := b.queue(), b.root().node("q/$management")
		b.send(s, "a", "b", "c")
		cutoff := time.Now().Add(time.Second)
		time.Sleep(2 * time.Second)
		b.send(s, "newer")
		peeked := entries(m.call("peek-message", "from-sequence-number", int64(1), "message-count", int32(1), "omit-message-body", true), "messages")
		bare := must(message.Parse(peeked[0].Get("message").([]byte)))
		b.equal("body", bare.Data(), "[[]]")
		for _, want := range []int{2, 1, 0} {
			b.equal("deleted", m.call("batch-delete-messages", "message-count", int32(2), "enqueued-time-utc", cutoff).body.Get("message-count"), want)
		}
		b.expect(b.receiver("q"), "newer")
	})
	scenario(t, "a deferred message has its lock token in the map too", func(b *broker) {
		b.send(b.queue(), "a")
		r, m := b.receiver("q"), b.root().node("q/$management")
		b.ok(r.DeferMessage(b.ctx, b.expect(r, "a")[0], nil))
		found := entries(m.call("receive-by-sequence-number", "sequence-numbers", []any{int32(1)}, "receiver-settle-mode", uint8(1)), "messages")
		b.equal("status", m.call("update-disposition", "lock-tokens", codec.Array{found[0].Get("lock-token")}, "disposition-status", "completed").status, 200)
		b.holds("q", 0)
	})
	scenario(t, "bad requests", func(b *broker) {
		b.queue()
		c := b.root()
		m := c.node("q/$management")
		for _, operation := range operations {
			b.equal(operation+" with no arguments", m.call(operation).status, 400)
		}
		b.equal("an unknown operation", m.call("make-coffee").status, 501)
		b.equal("a negative count", m.call("peek-message", "from-sequence-number", int64(1), "message-count", int32(-1)).status, 400)
		b.equal("tokens of the wrong type", m.call("renew-lock", "lock-tokens", codec.Array{"x"}).status, 400)
		b.equal("a message that is not one", m.call("schedule-message", "messages", []any{pairs("message", []byte("?"))}).status, 400)
		b.refused(m.requests.send(0, []byte("?")), fault.NotAllowed)
		b.refused(c.sender("other/$management").send(0, message.ValueBody(nil)), fault.NotAllowed) // no link to answer on
	})
	scenario(t, "requests whose answers are never collected are bounded", func(b *broker) {
		b.queue()
		c := b.root()
		for limit, m := range map[int]*node{4096: c.node("q/$management"), 16: b.anonymous("").node("$cbs")} {
			for range limit {
				b.ok(m.requests.send(0, message.ValueBody(nil)))
			}
			b.refused(m.requests.send(0, message.ValueBody(nil)), fault.Busy)
		}
		b.ok(c.sender("q").send(0, encode("a")))
	})
}

// TestAnyArgumentsAreAnswered gives every operation edge values, of the right type and the wrong.
func TestAnyArgumentsAreAnswered(t *testing.T) {
	scenario(t, "seed 1", func(b *broker) {
		b.sendTo(b.queue(withSessions), "s", "a", "b")
		b.create(entity.Topic, "t", nil)
		b.subscribe("s", nil)
		b.send(b.sender("t"), "a", "b")
		c := b.root()
		must(c.attach(sessionAttach("q", "s"))).next()
		var nodes []*node
		for _, path := range []string{"", "q", "q/$DeadLetterQueue", "t", "t/$DeadLetterQueue", "t/Subscriptions/s", "nowhere", "x/x-servicebus-transfer/0"} {
			nodes = append(nodes, c.node(path+"/$management"))
		}
		numbers := []any{int64(0), int32(1), int64(-1), int64(math.MaxInt64), int64(math.MinInt64), uint32(math.MaxInt32)}
		times := []any{time.UnixMilli(0), time.UnixMilli(math.MaxInt64), time.UnixMilli(math.MinInt64), time.Now()}
		texts := []any{"", "s", "completed", "suspended", "defered", strings.Repeat("é", 300)}
		choices := pairs(
			"from-sequence-number", numbers, "message-count", numbers, "receiver-settle-mode", numbers, "skip", numbers, "top", numbers,
			"enqueued-time-utc", times, "last-updated-time", times,
			"session-id", texts, "disposition-status", texts, "deadletter-reason", texts, "rule-name", texts, "partner", texts, "version", texts,
			"sequence-numbers", []any{codec.Array{}, numbers, codec.Array{int64(1), int64(1)}},
			"lock-tokens", []any{codec.Array{}, codec.Array{codec.UUID{}, codec.UUID{255, 255}}},
			"messages", []any{[]any{}, []any{pairs("message", []byte{})}, []any{pairs("message", encode("m"))}},
			"session-state", []any{[]byte{1}},
			"properties-to-modify", []any{pairs(int32(1), nil, "k", numbers)},
			"rule-description", []any{pairs("correlation-filter", pairs("properties", pairs("k", numbers))), pairs("sql-filter", pairs("expression", ""))},
		)
		random := rand.New(rand.NewPCG(1, 1))
		for range 4000 {
			var arguments []any
			for _, choice := range choices {
				if random.IntN(10) == 0 {
					choice.Value = choices[random.IntN(len(choices))].Value
				}
				if values := choice.Value.([]any); random.IntN(10) > 0 {
					arguments = append(arguments, choice.Key, values[random.IntN(len(values))])
				}
			}
			operation := operations[random.IntN(len(operations))]
			if a := nodes[random.IntN(len(nodes))].call(operation, arguments...); a.status == int32(500) {
				b.Fatalf("%s %v: %v", operation, arguments, a.properties.Get("statusDescription").Decode())
			}
		}
	})
}
