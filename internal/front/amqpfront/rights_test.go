package amqpfront_test

import (
	"context"
	"testing"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	goamqp "github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

func token(path string, life time.Duration) string {
	return string(sas.Sign("sb://shop.test/"+path, "root", "root"+secretSuffix, time.Now().Add(life)))
}

func TestRights(t *testing.T) {
	scenario(t, "each operation needs its right", func(b *broker) {
		b.send(b.queue(), "a", "b", "c")
		for _, tc := range []struct {
			name                string
			client              *sb.Client
			maySend, mayReceive bool
		}{
			{"send key", b.client("send"), true, false},
			{"listen key", b.client("listen"), false, true},
			{"unknown key", b.client("stranger"), false, false},
			{"wrong secret", b.connect("SharedAccessKeyName=root;SharedAccessKey=guess"), false, false},
			{"token for the queue", b.connect("SharedAccessSignature=" + token("q", time.Hour)), true, true},
			{"token for another", b.connect("SharedAccessSignature=" + token("q2", time.Hour)), false, false},
			{"expired token", b.connect("SharedAccessSignature=" + token("q", -time.Hour)), false, false},
		} {
			b.Log(tc.name)
			judge := func(allowed bool, err error) {
				b.Helper()
				if allowed {
					b.ok(err)
				} else {
					b.refused(err, fault.Unauthorized)
				}
			}
			s, r := must(tc.client.NewSender("q", nil)), must(tc.client.NewReceiverForQueue("q", nil))
			judge(tc.maySend, s.SendMessage(b.ctx, text("m"), nil))
			_, err := s.ScheduleMessages(b.ctx, []*sb.Message{text("m")}, time.Now().Add(time.Hour), nil)
			judge(tc.maySend, err)
			_, err = r.ReceiveMessages(b.ctx, 1, nil)
			judge(tc.mayReceive, err)
			_, err = r.PeekMessages(b.ctx, 1, nil)
			judge(tc.mayReceive, err)
		}
	})
	scenario(t, "$cbs takes one link, and reports a missing entity", func(b *broker) {
		c := b.anonymous("ANONYMOUS")
		cbs := c.node("$cbs")
		_, err := c.attach(amqp.Attach{Target: &amqp.Terminus{Address: "$cbs"}})
		b.refused(err, fault.NotAllowed)
		cbs.ask([]any{"operation", "put-token", "name", "sb://shop.test/nowhere"}, token("", time.Hour))
		b.equal("status", cbs.answer().status, 404)
	})
	scenario(t, "a wrong password", func(b *broker) {
		if _, err := goamqp.NewConn(b.ctx, b.dial(), &goamqp.ConnOptions{SASLType: goamqp.SASLTypePlain("root", "guess")}); err == nil {
			b.Error("signed in")
		}
	})
	scenario(t, "a stranger learns nothing, and is soon dropped", func(b *broker) {
		b.queue()
		c := b.anonymous("EXTERNAL")
		for _, path := range []string{"q", "nowhere"} {
			_, err := c.attach(amqp.Attach{Target: &amqp.Terminus{Address: path}})
			b.refused(err, fault.Unauthorized)
			b.equal("peek", c.node(path+"/$management").call("peek-message", "from-sequence-number", int64(1), "message-count", int32(1)).status, 401)
		}
		<-c.conn.Done()
		b.refused(c.conn.Err(), fault.Unauthorized)
	})
}

func TestLinksEndWithTheirGround(t *testing.T) {
	for _, tc := range []struct {
		name   string
		change func(b *broker)
		want   fault.Condition
	}{
		{"the key is deleted", func(b *broker) { b.ok(b.operator.DeleteKey(b.ctx, "temp")) }, fault.Unauthorized},
		{"the secret is replaced", func(b *broker) {
			b.ok(b.operator.PutKey(b.ctx, sas.Key{Name: "temp", Primary: sas.NewSecret(), Rights: sas.AllRights}))
		}, fault.Unauthorized},
		{"the queue is deleted", func(b *broker) { b.ok(b.operator.Delete(b.ctx, "q")) }, fault.NotFound},
	} {
		scenario(t, tc.name, func(b *broker) {
			b.queue()
			b.ok(b.operator.PutKey(b.ctx, key("temp", sas.AllRights)))
			c := b.raw(amqp.Plain("temp", "temp"+secretSuffix))
			idle, waiting := c.receiver("q"), c.receiver("q")
			waiting.Grant(1, false)
			sender := c.sender("q")
			tc.change(b)
			for _, l := range []*link{idle, waiting, sender} {
				b.refused(l.ended(), tc.want)
			}
		})
	}
	scenario(t, "a disabled queue ends its receivers, and rejects sends", func(b *broker) {
		b.queue()
		c := b.root()
		r, s := c.receiver("q"), c.sender("q")
		b.update("q", func(d *entity.Description) { d.Status = entity.Disabled })
		b.refused(r.ended(), fault.Disabled)
		b.refused(s.send(0, encode("a")), fault.Disabled)
	})
	scenario(t, "a connection is closed once its PLAIN key has been revoked for a while", func(b *broker) {
		b.ok(b.operator.PutKey(b.ctx, key("temp", sas.AllRights)))
		revoked, other := b.raw(amqp.Plain("temp", "temp"+secretSuffix)), b.root()
		b.ok(b.operator.DeleteKey(b.ctx, "temp"))
		start := time.Now()
		select {
		case <-revoked.conn.Done():
		case <-time.After(time.Minute):
		}
		b.refused(revoked.conn.Err(), amqp.ConnectionForced)
		b.equal("grace", time.Since(start).Round(time.Second), 20*time.Second)
		b.ok(other.conn.Err())
	})
	scenario(t, "a token expires, unless it is renewed", func(b *broker) {
		b.queue()
		c, start := b.anonymous("ANONYMOUS"), time.Now()
		c.putToken("q", time.Minute)
		links := []*link{c.sender("q"), c.receiver("q")}
		time.Sleep(50 * time.Second)
		c.putToken("q", time.Minute)
		for _, l := range links {
			b.refused(l.ended(), fault.Unauthorized)
			b.equal("life", time.Since(start).Round(time.Second), 110*time.Second)
		}
		<-c.conn.Done()
		b.refused(c.conn.Err(), amqp.ConnectionForced)
	})
}

func TestShutdown(t *testing.T) {
	scenario(t, "every send that was kept is acknowledged, and nothing is sat out", func(b *broker) {
		b.queue()
		b.create(entity.Queue, "sessions", nil, withSessions)
		c := b.root()
		go func() { _, _ = c.attach(sessionAttach("sessions", nil)) }()
		c.receiver("sessions/$DeadLetterQueue").Grant(1, false)
		sender := c.sender("q")
		go func() {
			for sender.Send(&amqp.Message{Body: encode("m")}) == nil {
			}
		}()
		<-sender.outcomes
		acknowledged, counted := 1, make(chan struct{})
		go func() {
			defer close(counted)
			for state := range sender.outcomes {
				if state.Outcome == amqp.Accepted {
					acknowledged++
				}
			}
		}()
		start := time.Now()
		b.front.Shutdown(b.ctx)
		<-counted
		b.equal("time taken", time.Since(start), "0s")
		b.refused(context.Cause(sender.Context()), amqp.ConnectionForced)
		b.holds("q", acknowledged)
		if _, err := amqp.Connect(b.ctx, b.dial(), amqp.Config{}); err == nil {
			b.Error("connected after the shutdown")
		}
	})
}
