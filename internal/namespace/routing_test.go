package namespace_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/stream"
)

const dlq = "/$DeadLetterQueue"

func sqlRule(name, expression, action string) filter.Rule {
	rule := filter.Rule{Name: name, Filter: filter.Filter{Kind: filter.SQL, Expression: expression}}
	if action != "" {
		rule.Action = &filter.Action{Expression: action}
	}
	return rule
}

func (b *broker) subscribe(topic, name string, rules []filter.Rule, settings ...setting) string {
	b.Helper()
	path := entity.SubscriptionPath(topic, name)
	b.create(entity.Subscription, path, rules, settings...)
	return path
}

func oneMB(d *entity.Description) { d.MaxSizeMB = 1 }

func TestABodyIsStoredOnceForAllSubscriptions(t *testing.T) {
	scenario(t, func(b *broker) {
		b.create(entity.Topic, "t", nil, oneMB)
		for i := range 20 {
			b.subscribe("t", fmt.Sprint("s", i), nil)
		}
		for range 4 {
			b.send("t", strings.Repeat("x", 200_000), with)
		}
		if b.restart(); b.info("t").Bytes > 810_000 || b.info("t/Subscriptions/s19").Active != 4 {
			b.Errorf("the topic counts %d bytes for 800,000", b.info("t").Bytes)
		}
	})
}

func TestAnActionChangesOnlyItsOwnCopy(t *testing.T) {
	scenario(t, func(b *broker) {
		b.create(entity.Topic, "t", nil)
		plain := b.subscribe("t", "plain", nil)
		acted := b.subscribe("t", "acted", []filter.Rule{sqlRule("a", "n > 1", ""), sqlRule("b", "n > 2", ""), sqlRule("c", "n > 2", "SET n = n * 10")})
		b.send("t", "m", with.SetProperty("n", int64(3)))
		b.crash()
		for path, want := range map[string][]string{plain: {"n=3 rule="}, acted: {"n=3 rule=", "n=30 rule=c"}} {
			var got []string
			for _, d := range b.peek(path) {
				properties := received(d).Application
				got = append(got, fmt.Sprintf("n=%d rule=%s", properties.Get("n").Decode(), text(properties.Get("RuleName"))))
			}
			if slices.Sort(got); !slices.Equal(got, want) { // the copies of one message have no order
				b.Errorf("%s has %q, want %q", path, got, want)
			}
		}
	})
}

func TestAFilterThatFailsFollowsTheSubscriptionsSetting(t *testing.T) {
	scenario(t, func(b *broker) {
		b.create(entity.Topic, "t", nil)
		rules := []filter.Rule{sqlRule("r", "10 / n > 1", "")}
		keeps := b.subscribe("t", "keeps", rules)
		drops := b.subscribe("t", "drops", rules, func(d *entity.Description) { d.DeadLetterOnFilterError = false })
		b.send("t", "zero", with.SetProperty("n", int64(0)))
		b.send("t", "two", with.SetProperty("n", int64(2)))
		b.holds(keeps, "two")
		b.holds(keeps+dlq, "zero:FilterException")
		b.holds(drops, "two")
		b.holds(drops+dlq, "")
	})
}

func TestForwardingStopsAfterFourHops(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q0")
		for i := 1; i <= 5; i++ {
			b.queue(fmt.Sprint("q", i), forwardTo(fmt.Sprint("sb://host/q", i-1)))
		}
		b.send("q4", "four", with)
		b.send("q5", "five", with)
		b.holds("q0", "four")
		b.holds("q1"+dlq, "five:MaxTransferHopCountExceeded")
		_, err := b.op.OpenReceiver(entity.ParseAddress("q1"), namespace.PeekLock)
		b.refused(err, fault.NotAllowed)
	})
}

func TestWhatATargetRefusesIsDeadLetteredAtTheSource(t *testing.T) {
	for reason, spoil := range map[string]func(*broker){
		"MessagingEntityNotFound": func(b *broker) { b.must(b.op.Delete(b.Context(), "to")) },
		"MessagingEntityDisabled": func(b *broker) { b.update("to", status(entity.SendDisabled)) },
		"MessageSizeExceeded":     func(b *broker) { b.update("to", func(d *entity.Description) { d.MaxMessageKB = 1 }) },
		"QuotaExceeded": func(b *broker) {
			for b.try("to", 0, encode(strings.Repeat("f", 100_000), with)) == nil {
			}
		},
	} {
		t.Run(reason, func(t *testing.T) {
			scenario(t, func(b *broker) {
				b.queue("to", oneMB)
				b.queue("from", forwardTo("to"))
				spoil(b)
				b.send("from", strings.Repeat("m", 100_000), with)
				b.holds("from"+dlq, strings.Repeat("m", 20)+":"+reason)
			})
		})
	}
}

func TestABacklogIsForwardedInOrder(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("to", sessions)
		b.queue("from")
		const backlog = 4500 // more than one command moves
		var messages [][]byte
		for i := range backlog {
			messages = append(messages, encode(fmt.Sprint(i), inSession("s")))
		}
		b.must(b.try("from", message.BatchFormat, envelope(nil, with, messages...)))
		b.update("from", forwardTo("to"))
		b.send("from", fmt.Sprint(backlog), inSession("s"))
		b.restart()
		pass(time.Second)
		got := b.take(b.accept("to", "s"), 2*backlog)
		for i, d := range got {
			b.expect([]message.Delivery{d}, fmt.Sprint(i))
		}
		if len(got) != backlog+1 || b.info("from").Bytes != 0 {
			b.Errorf("%d messages arrived, and %d bytes stayed", len(got), b.info("from").Bytes)
		}
	})
}

func TestDeadLettersAreForwarded(t *testing.T) {
	scenario(t, func(b *broker) {
		b.create(entity.Topic, "errors", nil)
		expired := b.subscribe("errors", "expired", []filter.Rule{sqlRule("r", "DeadLetterReason = 'TTLExpiredException'", "")})
		b.queue("q", func(d *entity.Description) { d.DeadLetterOnExpiry = true })
		b.send("q", "before", with.SetTimeToLive(1000))
		pass(time.Second)
		b.update("q", func(d *entity.Description) { d.ForwardDeadLettersTo = "errors" })
		b.send("q", "after", with.SetTimeToLive(1000))
		pass(5 * time.Second)
		b.crash()
		b.holds(expired, "before:TTLExpiredException after:TTLExpiredException")
		if source := text(received(b.peek(expired)[1]).Annotations.Get(message.AnnotationDeadLetterSource)); source != "q" {
			b.Errorf("the dead letter's source is %q", source)
		}
		b.update("errors", status(entity.Disabled))
		b.send("q", "refused", with.SetTimeToLive(1000))
		pass(time.Second)
		b.holds("q"+dlq, "refused:TTLExpiredException")
	})
}

func TestALoopOfForwardedDeadLettersEnds(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("a")
		b.queue("b", forwardTo("a"), func(d *entity.Description) { d.ForwardDeadLettersTo = "a" })
		b.update("a", func(d *entity.Description) { d.ForwardTo, d.ForwardDeadLettersTo = "b", "b" })
		b.send("a", "m", with)
		b.expect(append(b.peek("a"+dlq), b.peek("b"+dlq)...), "m:MaxTransferHopCountExceeded")
	})
}

func TestASubscriptionWithABadRuleIsNotCreated(t *testing.T) {
	scenario(t, func(b *broker) {
		b.create(entity.Topic, "t", nil)
		_, err := b.op.Create(b.Context(), entity.New(entity.Subscription, "t/Subscriptions/s"), []filter.Rule{sqlRule("r", "1=1", ""), sqlRule("R", "1=1", "")})
		b.refused(err, fault.AlreadyExists)
		if counts := b.info("t").Counts; counts != (entity.Counts{}) {
			b.Errorf("the topic has %+v", counts)
		}
		b.send("t", "m", with)
	})
}

// Empty messages pass any limit on size, and each still takes memory in every subscription.
func TestABatchCannotMultiplyWithoutBound(t *testing.T) {
	scenario(t, func(b *broker) {
		empty := func(n int) []byte { return envelope(nil, with, make([][]byte, n)...) }
		b.queue("q")
		b.refused(b.try("q", message.BatchFormat, empty(stream.MaxMessages+1)), fault.TooLarge)
		_, err := b.node("q").Schedule(b.Context(), make([][]byte, stream.MaxMessages+1))
		b.refused(err, fault.TooLarge)
		b.create(entity.Topic, "t", nil)
		for i := range 200 {
			b.create(entity.Subscription, entity.SubscriptionPath("t", fmt.Sprint(i)), []filter.Rule{})
		}
		b.must(b.try("t", message.BatchFormat, empty(50_000)))
		b.refused(b.try("t", message.BatchFormat, empty(50_001)), fault.TooLarge)
	})
}

func TestHopsAreCountedAcrossARestart(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("end")
		b.queue("q0")
		for i := 1; i <= 4; i++ {
			b.queue(fmt.Sprint("q", i), forwardTo(fmt.Sprint("q", i-1)))
		}
		b.send("q4", "m", with)
		b.restart()
		b.update("q0", forwardTo("end"))
		pass(0)
		b.holds("q0"+dlq, "m:MaxTransferHopCountExceeded")
	})
}

func TestAForwardedMessageStartsAfresh(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("target")
		b.queue("q")
		b.send("q", "m", with)
		r := b.receiver("q")
		b.must(settle(r, b.take(r, 1)[0], namespace.Abandon, with))
		b.must(settle(r, b.take(r, 1)[0], namespace.Defer, with))
		b.update("q", forwardTo("target"))
		pass(0)
		got := b.take(b.receiver("target"), 1)
		if b.expect(got, "m"); got[0].Failures != 0 {
			b.Errorf("it arrived with %d failed deliveries", got[0].Failures)
		}
	})
}
