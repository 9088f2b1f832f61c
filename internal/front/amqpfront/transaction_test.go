package amqpfront_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// Only the .NET and Java SDKs have transactions, so these tests write their frames.

type transaction struct {
	coordinator *link
	id          string
}

func (c *client) begin() *transaction {
	t := &transaction{coordinator: must(c.attach(amqp.Attach{Target: &amqp.Terminus{Coordinator: true}}))}
	c.b.ok(t.coordinator.Send(&amqp.Message{Body: message.ValueBody(amqp.Control{}.Value())}))
	declared := <-t.coordinator.outcomes
	if t.id = declared.Transaction; declared.Outcome != amqp.Declared {
		c.b.Fatalf("the declare drew %+v", declared)
	}
	return t
}

func (t *transaction) end(fail bool) error {
	return t.coordinator.send(0, message.ValueBody(amqp.Control{Transaction: t.id, Fail: fail}.Value()))
}

func (t *transaction) commit() error { return t.end(false) }

// verdict also checks that the broker answers within the transaction.
func (t *transaction) verdict(l *link) error {
	state := <-l.outcomes
	l.b.equal("the answer's transaction", state.Transaction, t.id)
	l.outcomes <- state
	return l.verdict()
}

func (t *transaction) send(l *link, payload []byte) error {
	l.b.ok(l.Send(&amqp.Message{Transaction: t.id, Body: payload}))
	return t.verdict(l)
}

func (t *transaction) complete(l *link, m arrival) error {
	m.Propose(amqp.State{Outcome: amqp.Accepted, Transaction: t.id})
	return t.verdict(l)
}

func (t *transaction) call(n *node, operation string, arguments ...any) answer {
	n.nextID++
	m := message.Message{Properties: items(n.nextID), Application: items("operation", "com.microsoft:"+operation), Body: message.ValueBody(pairs(arguments...))}
	n.requests.b.ok(t.send(n.requests, m.Append(nil)))
	return n.answer()
}

func via(destination string) codec.Pair {
	return codec.Pair{Key: codec.Symbol("com.microsoft:transfer-destination-address"), Value: destination}
}

// relay has received "in" from q, and within a transaction has completed it and sent "a" and "b" to "out".
func relay(b *broker, out ...setting) (*client, *transaction) {
	b.send(b.queue(), "in")
	b.create(entity.Queue, "out", nil, out...)
	c := b.root()
	t, r, s := c.begin(), c.receiver("q"), c.sender("out")
	b.ok(t.complete(r, r.next()))
	b.ok(t.send(s, encode("a")))
	b.ok(t.send(s, encode("b")))
	b.holds("q", 1)
	b.holds("out", 0)
	return c, t
}

func TestTransactions(t *testing.T) {
	scenario(t, "a commit does everything", func(b *broker) {
		_, t := relay(b)
		b.ok(t.commit())
		b.holds("q", 0)
		b.expect(b.receiver("out"), "a", "b")
		b.refused(t.commit(), fault.NoSuchTransaction)
	})
	for name, end := range map[string]func(*broker, *client, *transaction){
		"a rollback":            func(b *broker, _ *client, t *transaction) { b.ok(t.end(true)) },
		"the coordinator's end": func(_ *broker, _ *client, t *transaction) { t.coordinator.Detach(nil) },
		"a lost connection":     func(_ *broker, c *client, _ *transaction) { c.conn.Close(nil) },
		"an expired lock": func(b *broker, _ *client, t *transaction) {
			time.Sleep(61 * time.Second)
			b.refused(t.commit(), fault.RolledBack)
		},
		"a timeout": func(b *broker, c *client, t *transaction) {
			s := c.sender("out")
			time.Sleep(121 * time.Second)
			b.refused(t.send(s, encode("late")), fault.TransactionTimeout)
			b.refused(t.commit(), fault.TransactionTimeout)
		},
		"a destination disabled meanwhile": func(b *broker, _ *client, t *transaction) {
			b.update("out", func(d *entity.Description) { d.Status = entity.SendDisabled })
			b.refused(t.commit(), fault.RolledBack)
		},
		"a refusal that the client ignores": func(b *broker, c *client, t *transaction) {
			b.refused(t.send(c.sender("out"), []byte("not AMQP")), fault.NotAllowed)
			b.refused(t.commit(), fault.RolledBack)
		},
		"an oversized message that the client ignores": func(b *broker, c *client, t *transaction) {
			b.refused(t.send(c.sender("out"), encode(strings.Repeat("x", 300_000))), fault.TooLarge)
			b.refused(t.commit(), fault.RolledBack)
		},
		"a second source": func(b *broker, c *client, t *transaction) {
			b.create(entity.Queue, "other", nil)
			b.send(b.sender("other"), "x")
			r := c.receiver("other")
			b.refused(t.complete(r, r.next()), fault.NotAllowed)
			b.refused(t.commit(), fault.RolledBack)
		},
		"the 101st message": func(b *broker, c *client, t *transaction) {
			s := c.sender("out")
			for range 98 {
				b.ok(t.send(s, encode("more")))
			}
			b.refused(t.send(s, encode("too many")), fault.QuotaExceeded)
			b.refused(t.commit(), fault.RolledBack)
		},
	} {
		scenario(t, name+" leaves everything undone", func(b *broker) {
			c, t := relay(b)
			end(b, c, t)
			time.Sleep(61 * time.Second)
			b.holds("out", 0)
			b.expect(b.receiver("q"), "in")
		})
	}
	scenario(t, "sends that fit one by one but not together are all refused", func(b *broker) {
		c, t := relay(b, func(d *entity.Description) { d.MaxSizeMB = 1 })
		s := c.sender("out")
		for range 5 {
			b.ok(t.send(s, encode(strings.Repeat("x", 250_000))))
		}
		b.refused(t.commit(), fault.RolledBack)
		b.holds("out", 0)
		b.equal("delivery count", b.expect(b.receiver("q"), "in")[0].DeliveryCount, 1)
	})
	scenario(t, "an id is no good on another connection", func(b *broker) {
		_, t := relay(b)
		b.refused(t.send(b.root().sender("out"), encode("c")), fault.NoSuchTransaction)
	})
	scenario(t, "a stranger cannot declare", func(b *broker) {
		coordinator := must(b.anonymous("").attach(amqp.Attach{Target: &amqp.Terminus{Coordinator: true}}))
		b.refused(coordinator.send(0, message.ValueBody(amqp.Control{}.Value())), fault.Unauthorized)
		b.refused(coordinator.send(0, encode("neither")), amqp.DecodeError)
	})
}

func TestTransactionsOfAGenericClient(t *testing.T) {
	scenario(t, "a rolled-back delivery can be settled again", func(b *broker) {
		b.send(b.queue(), "a")
		c := b.root()
		r := must(c.attach(amqp.Attach{Role: amqp.Receiver, Source: &amqp.Terminus{Address: "q"}}))
		m, first, second := r.next(), c.begin(), c.begin()
		m.Propose(amqp.State{Outcome: amqp.Accepted, Transaction: first.id})
		b.ok(first.end(true))
		b.holds("q", 1)
		m.Propose(amqp.State{Outcome: amqp.Accepted, Transaction: second.id})
		b.ok(second.commit())
		b.ok(r.verdict())
		b.holds("q", 0)
	})
	scenario(t, "one that it has let go of returns to the queue", func(b *broker) {
		b.send(b.queue(), "a")
		c := b.root()
		m, t := must(c.attach(amqp.Attach{Role: amqp.Receiver, Source: &amqp.Terminus{Address: "q"}})).next(), c.begin()
		m.Settle(amqp.State{Outcome: amqp.Accepted, Transaction: t.id})
		b.ok(t.end(true))
		start := time.Now()
		b.expect(b.receiver("q"), "a")
		if wait := time.Since(start); wait >= time.Minute {
			b.Errorf("it came back only after %v", wait)
		}
	})
}

func TestManagementWithinATransaction(t *testing.T) {
	for _, fail := range []bool{false, true} {
		scenario(t, map[bool]string{false: "commit", true: "rollback"}[fail], func(b *broker) {
			b.sendTo(b.queue(withSessions), "cart", "a")
			b.create(entity.Queue, "later", nil)
			c := b.root()
			g := must(c.attach(sessionAttach("q", "cart"))).next().Tag
			lock := codec.UUID{g[3], g[2], g[1], g[0], g[5], g[4], g[7], g[6]}
			copy(lock[8:], g[8:])
			t, q, later := c.begin(), c.node("q/$management"), c.node("later/$management")
			m := message.Message{Annotations: items(codec.Symbol(message.AnnotationScheduledAt), time.Now().Add(time.Hour)), Body: encode("s")}
			entry := pairs("message", m.Append(nil))
			handles := t.call(later, "schedule-message", "messages", []any{entry, entry}).body.Get("sequence-numbers").(codec.Array)
			for _, a := range []answer{
				t.call(later, "cancel-scheduled-message", "sequence-numbers", handles[:1]),
				t.call(q, "update-disposition", "lock-tokens", codec.Array{lock}, "disposition-status", "completed"),
				t.call(q, "set-session-state", "session-id", "cart", "session-state", []byte("paid")),
			} {
				b.equal("status", a.status, 200)
			}
			b.ok(t.end(fail))
			state, _ := q.call("get-session-state", "session-id", "cart").body.Get("session-state").([]byte)
			if fail {
				b.equal("state", len(state), 0)
				b.holds("q", 1)
				b.holds("later", 0)
				return
			}
			b.equal("state", string(state), "paid")
			b.holds("q", 0)
			b.holds("later", 1)
			b.equal("cancel by handle", later.call("cancel-scheduled-message", "sequence-numbers", handles[1:]).status, 200)
			b.holds("later", 0)
		})
	}
}

func TestACommitThatDoesNotWait(t *testing.T) {
	scenario(t, "it includes the requests before it", func(b *broker) {
		b.queue()
		c := b.root()
		q := c.node("q/$management")
		m := message.Message{Annotations: items(codec.Symbol(message.AnnotationScheduledAt), time.Now().Add(time.Hour)), Body: encode("s")}
		request := message.Message{
			Application: items("operation", "com.microsoft:schedule-message"),
			Body:        message.ValueBody(pairs("messages", []any{pairs("message", m.Append(nil))})),
		}
		t := c.begin()
		q.replies.Grant(50, false)
		for range 50 {
			b.ok(q.requests.Send(&amqp.Message{Transaction: t.id, Body: request.Append(nil)}))
		}
		b.ok(t.commit())
		b.holds("q", 50)
	})
}

func TestSendVia(t *testing.T) {
	scenario(t, "the message never shows on the way", func(b *broker) {
		c, t := relay(b)
		s := c.sender("q", via("out"))
		b.equal("echo", s.Peer().Properties.Get("com.microsoft:transfer-destination-address"), "out")
		b.ok(s.send(0, encode("alone")))
		b.ok(t.send(s, encode("c")))
		b.ok(t.commit())
		b.holds("q", 0)
		b.expect(b.receiver("out"), "alone", "a", "b", "c")
	})
	scenario(t, "a disabled destination dead-letters it on the way", func(b *broker) {
		b.create(entity.Topic, "t", nil)
		b.create(entity.Queue, "out", nil, func(d *entity.Description) { d.Status = entity.Disabled })
		c := b.root()
		b.ok(c.sender("t", via("out")).send(0, encode("a")))
		m := c.receiver("t/$Transfer/$DeadLetterQueue").next()
		b.equal("dead letter", []any{string(m.Data()[0]), m.Application.Get("DeadLetterReason").Decode()}, "[a MessagingEntityDisabled]")
	})
	scenario(t, "both ends need the right", func(b *broker) {
		b.queue()
		b.create(entity.Queue, "out", nil)
		for _, path := range []string{"q", "out"} {
			c := b.anonymous("")
			c.putToken(path, time.Hour)
			_, err := c.attach(amqp.Attach{Target: &amqp.Terminus{Address: "q"}, Properties: codec.Map{via("out")}})
			b.refused(err, fault.Unauthorized)
		}
	})
}
