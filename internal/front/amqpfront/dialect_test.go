package amqpfront_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

func TestJavaScriptFrames(t *testing.T) {
	scenario(t, "no SASL, and replies routed by link name", func(b *broker) {
		b.queue()
		c := b.anonymous("")
		replies := must(c.attach(amqp.Attach{Name: "cbs-reply", Role: amqp.Receiver, Source: &amqp.Terminus{Address: "$cbs"}}))
		c.receiver("$cbs") // would get the answer if the name were ignored
		(&node{requests: c.sender("$cbs"), replies: replies, replyTo: "cbs-reply"}).putToken("q", time.Hour)
		answer := c.sender("q").Peer()
		b.equal("limits", []any{answer.MaxMessageSize, answer.Properties.Get("com.microsoft:max-message-batch-size")}, "[262144 262144]")
	})
	scenario(t, "empty sections, a batch, and a drain", func(b *broker) {
		b.queue()
		c := b.root()
		sections := items(codec.Described{Descriptor: uint64(0x70), Value: []any{}}, codec.Described{Descriptor: uint64(0x72), Value: codec.Map{}},
			codec.Described{Descriptor: uint64(0x73), Value: []any{}})
		member := message.DataBody(append(sections, encode("a")...))
		b.ok(c.sender("q").send(message.BatchFormat, append(member, member...)))
		r, start := c.receiver("q"), time.Now()
		for _, want := range []int{2, 0} {
			r.Grant(10, true)
			<-r.drained
			b.equal("messages before the drain's answer", len(r.messages), want)
			for range want {
				m := <-r.messages
				b.equal("body", string(m.Data()[0]), "a")
			}
		}
		b.equal("time to drain", time.Since(start), "0s")
	})
	scenario(t, "a bare session filter is answered bare", func(b *broker) {
		b.sendTo(b.queue(withSessions), "cart", "a")
		c := b.root()
		r := must(c.attach(sessionAttach("q", nil)))
		if id := r.Peer().Source.Filter.Get(sessionFilter); id != "cart" {
			b.Errorf("the filter holds %#v", id)
		}
		if ticks := r.Peer().Properties.Get("com.microsoft:locked-until-utc"); ticks != int64(630822816600000000) { // 2000-01-01T00:01:00Z
			b.Errorf("locked until %#v", ticks)
		}
		m := c.node("q/$management")
		b.equal("renewal", m.call("renew-session-lock", "session-id", "cart").status, 200)
		b.equal("another's state", m.call("get-session-state", "session-id", "other").status, 410)
		b.equal("from another connection", b.root().node("q/$management").call("get-session-state", "session-id", "cart").status, 410)

		start := time.Now()
		_, err := c.attach(sessionAttach("q", nil, codec.Pair{Key: codec.Symbol("com.microsoft:timeout"), Value: uint32(5000)}))
		b.refused(err, fault.Timeout)
		b.equal("wait", time.Since(start), "5s")
		b.refused(r.ended(), fault.SessionLockLost)
	})
	scenario(t, "a dead letter with null reasons", func(b *broker) {
		b.send(b.queue(), "a")
		r := b.root().receiver("q")
		r.next().Propose(amqp.State{Outcome: amqp.Rejected, Error: &amqp.Error{
			Condition: "com.microsoft:dead-letter", Info: pairs("DeadLetterReason", nil, "DeadLetterErrorDescription", nil, "note", "x"),
		}})
		b.ok(r.verdict())
		b.equal("properties", b.expect(b.deadLetters(), "a")[0].ApplicationProperties, "map[note:x]")
	})
}

func TestDotNetFrames(t *testing.T) {
	scenario(t, "MSSBCBS, a leading slash, and a rejection with no error", func(b *broker) {
		b.queue()
		c := b.anonymous("MSSBCBS")
		c.putToken("", time.Hour)
		b.ok(c.sender("/q").send(0, encode("a")))
		r := c.receiver("/q")
		r.next().Propose(amqp.State{Outcome: amqp.Rejected})
		b.ok(r.verdict())
		b.expect(b.deadLetters(), "a")
	})
	scenario(t, "the delivery tag is the lock token as a GUID", func(b *broker) {
		b.send(b.queue(), "a")
		c := b.root()
		g := c.receiver("/q").next().Tag
		lock := codec.UUID{g[3], g[2], g[1], g[0], g[5], g[4], g[7], g[6]}
		copy(lock[8:], g[8:])
		m := c.node("q/$management")
		renewed, _ := m.call("renew-lock", "lock-tokens", codec.Array{lock}).body.Get("expirations").(codec.Array)
		b.equal("expirations", renewed, []any{time.Now().Add(time.Minute).UTC()})
		lost := m.call("renew-lock", "lock-tokens", codec.Array{codec.UUID{1}})
		if condition := lost.properties.Get("errorCondition").Decode(); lost.status != int32(410) || condition != codec.Symbol(fault.LockLost) {
			b.Errorf("an unknown token drew %#v and %#v", lost.status, condition)
		}
	})
}

func TestPythonFrames(t *testing.T) {
	scenario(t, "a whole URI is echoed, and a failed delivery is an abandon", func(b *broker) {
		b.send(b.queue(), "a")
		r := b.root().receiver("amqps://shop.test/q")
		b.equal("source", r.Peer().Source.Address, "amqps://shop.test/q")
		r.next().Propose(amqp.State{Outcome: amqp.Modified, Failed: true})
		b.ok(r.verdict())
		b.equal("delivery count", b.expect(b.receiver("q"), "a")[0].DeliveryCount, 2)
	})
}

func TestGenericClient(t *testing.T) {
	scenario(t, "PLAIN, settling first, and its own rejections", func(b *broker) {
		b.queue()
		session := b.plain("root")
		s, r := must(session.NewSender(b.ctx, "q", nil)), must(session.NewReceiver(b.ctx, "q", nil))
		b.ok(errors.Join(s.Send(b.ctx, goamqp.NewMessage([]byte("good")), nil), s.Send(b.ctx, goamqp.NewMessage([]byte("bad")), nil)))
		b.ok(r.AcceptMessage(b.ctx, must(r.Receive(b.ctx, nil))))
		b.ok(r.RejectMessage(b.ctx, must(r.Receive(b.ctx, nil)), &goamqp.Error{Condition: "shop:invalid", Description: "no total"}))
		m := b.expect(b.deadLetters(), "bad")[0]
		b.equal("reason", *m.DeadLetterReason+": "+*m.DeadLetterErrorDescription, "shop:invalid: no total")
		b.holds("q", 1)
	})
	scenario(t, "a bad message is rejected and the link goes on", func(b *broker) {
		b.queue()
		s := b.root().sender("q")
		b.refused(s.send(0, encode(strings.Repeat("x", 1<<20))), fault.TooLarge)
		b.refused(s.send(0, []byte("not AMQP")), fault.NotAllowed)
		b.ok(s.send(0, encode("a")))
		b.holds("q", 1)
	})
	scenario(t, "a sender that expects no answer is detached when a send fails", func(b *broker) {
		b.queue(withSessions)
		s := must(b.root().attach(amqp.Attach{SendMode: amqp.SendSettled, Target: &amqp.Terminus{Address: "q"}}))
		b.ok(s.Send(&amqp.Message{Body: encode("no session")}))
		b.refused(s.ended(), fault.NotAllowed)
	})
	scenario(t, "a link with no address", func(b *broker) {
		_, err := b.root().attach(amqp.Attach{Role: amqp.Receiver})
		b.refused(err, fault.NotAllowed)
	})
	scenario(t, "a malformed frame ends only its own connection", func(b *broker) {
		s := b.queue()
		b.send(s, "before")
		socket := b.dial()
		conn := must(amqp.Connect(b.ctx, socket, amqp.Config{}))
		must(socket.Write([]byte("\xff\xff\xff\xff\x02\x00\x00\x00")))
		<-conn.Done()
		b.refused(conn.Err(), amqp.FramingError)
		b.send(s, "after")
	})
}
