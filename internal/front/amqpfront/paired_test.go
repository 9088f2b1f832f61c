package amqpfront_test

import (
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/stream"
)

func TestPairedSends(t *testing.T) {
	scenario(t, "a sender that asks is told that stamps are kept", func(b *broker) {
		b.queue()
		c := b.anonymous("ANONYMOUS")
		b.equal("namespace", c.node("$cbs").putToken("q", time.Hour).properties.Get(stream.TokenNamespace).Decode(), "shop")
		b.equal("unasked", c.sender("q").Peer().Properties.Get(stream.LinkStamps), nil)
		s := c.sender("q", codec.Pair{Key: codec.Symbol(stream.LinkStamps), Value: true})
		answer := s.Peer()
		b.equal("answer", []any{answer.Properties.Get(stream.LinkStamps), answer.Properties.Get(stream.LinkMaxSend), answer.MaxMessageSize > 256<<10},
			"[true 262144 true]")
		id := stream.NewID()
		send := func(number, after uint64) error {
			stamps := stream.Stamps{Stream: id, After: after, Sends: []stream.Send{{Number: number, Messages: 1}}}
			envelope := message.Message{Application: items(stream.PropertyStamps, stamps.Append(nil)), Body: message.DataBody(encode("a"))}
			return s.send(message.BatchFormat, envelope.Append(nil))
		}
		b.refused(send(2, 1), fault.OutOfTurn)
		b.ok(send(1, 0))
		b.ok(send(1, 0))
		b.holds("q", 1)
	})
	scenario(t, "a handle resolves to its sequence number", func(b *broker) {
		b.queue()
		c := b.root()
		scheduled := message.Message{Body: encode("a"), Annotations: items(
			codec.Symbol(message.AnnotationScheduledAt), time.Now().Add(time.Hour), codec.Symbol(stream.AnnotationHandle), int64(-7))}
		b.ok(c.sender("q").send(0, scheduled.Append(nil)))
		resolved := c.node("q/$management").call(stream.OpResolveHandles, "sequence-numbers", codec.Array{int64(-7), int64(-8)})
		b.equal("numbers", resolved.body.Get("sequence-numbers"), "[1 -8]")
	})
	scenario(t, "a long poll for the catalog holds up neither other links nor a shutdown", func(b *broker) {
		b.queue()
		c := b.root()
		m := c.node("$management")
		catalog, _ := m.call(stream.OpSyncCatalog, "partner", "standby", "version", "").body.Get("catalog").([]byte)
		version := must(namespace.ParseCatalog(catalog)).Version
		poll := func() {
			m.ask([]any{"operation", stream.OpSyncCatalog, "com.microsoft:server-timeout", uint32(9000)}, pairs("partner", "standby", "version", version))
		}
		start := time.Now()
		poll()
		b.ok(c.sender("q").send(0, encode("a")))
		b.equal("peek", c.node("q/$management").call("peek-message", "from-sequence-number", int64(1), "message-count", int32(1)).status, 200)
		b.equal("time for the others", time.Since(start), "0s")
		b.equal("poll", []any{m.answer().status, time.Since(start)}, "[204 9s]")
		m.replies.Grant(1, false)
		poll()
		b.front.Shutdown(b.ctx)
		b.equal("time with the shutdown", time.Since(start), "9s")
	})
}
