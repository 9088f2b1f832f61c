package amqpfront_test

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

func TestSendAndReceive(t *testing.T) {
	scenario(t, "a message arrives as it was sent, with the broker's facts", func(b *broker) {
		sent := &sb.Message{
			Body: []byte("order"), MessageID: new("id"), Subject: new("subject"), To: new("to"), ReplyTo: new("reply"),
			CorrelationID: new("correlation"), ContentType: new("text/plain"), PartitionKey: new("key"), TimeToLive: new(time.Hour),
			ApplicationProperties: map[string]any{"text": "é", "int8": int8(-1), "uint64": uint64(1 << 63), "float": 1.5, "bool": true},
		}
		now := time.Now()
		b.ok(b.queue().SendMessage(b.ctx, sent, nil))
		r := b.receiver("Q")
		m := b.expect(r, "order")[0]
		if got := m.Message(); !reflect.DeepEqual(got, sent) {
			b.Errorf("got %+v, want %+v", got, sent)
		}
		b.equal("facts", []any{*m.SequenceNumber, m.DeliveryCount, m.EnqueuedTime.Sub(now), m.LockedUntil.Sub(now), m.ExpiresAt.Sub(now)},
			"[1 1 0s 1m0s 1h0m0s]")
		b.ok(r.CompleteMessage(b.ctx, m, nil))
		b.holds("q", 0)
	})
	scenario(t, "receive-and-delete", func(b *broker) {
		b.send(b.queue(), "a", "b", "c")
		b.expect(must(b.sdk.NewReceiverForQueue("q", &sb.ReceiverOptions{ReceiveMode: sb.ReceiveModeReceiveAndDelete})), "a", "b")
		b.holds("q", 1)
	})
	scenario(t, "a batch is kept whole or refused whole", func(b *broker) {
		s := b.queue()
		sendBatch := func(messages ...*sb.Message) error {
			batch := must(s.NewMessageBatch(b.ctx, nil))
			for _, m := range messages {
				b.ok(batch.AddMessage(m, nil))
			}
			return s.SendMessageBatch(b.ctx, batch, nil)
		}
		b.refused(sendBatch(text("good"), &sb.Message{MessageID: new(strings.Repeat("x", 129))}), fault.NotAllowed)
		b.ok(sendBatch(text("a"), text("b")))
		b.holds("q", 2)
		b.expect(b.receiver("q"), "a", "b")
	})
	scenario(t, "a message of 100 MB", func(b *broker) {
		s := b.queue(func(d *entity.Description) { d.MaxMessageKB = 100 << 10 })
		body := bytes.Repeat([]byte("0123456"), (100<<20-1<<10)/7)
		b.ok(s.SendMessage(b.ctx, &sb.Message{Body: body}, nil))
		if m := must(b.receiver("q").ReceiveMessages(b.ctx, 1, nil))[0]; !bytes.Equal(m.Body, body) {
			b.Errorf("%d of %d bytes came back, or they differ", len(m.Body), len(body))
		}
	})
	scenario(t, "messages that the SDK hands back unseen are not counted as delivered", func(b *broker) {
		s, r := b.queue(), b.receiver("q")
		b.expect(r) // leaves credit standing
		b.send(s, "a")
		time.Sleep(time.Second)
		b.equal("delivery count", b.expect(r, "a")[0].DeliveryCount, 1)
	})
	scenario(t, "duplicates are accepted and dropped within the window", func(b *broker) {
		s := b.queue(func(d *entity.Description) { d.DetectDuplicates, d.DuplicateWindow = true, entity.Minute })
		for _, body := range []string{"first", "repeat", "later"} {
			b.ok(s.SendMessage(b.ctx, &sb.Message{Body: []byte(body), MessageID: new("same")}, nil))
			time.Sleep(40 * time.Second)
		}
		b.expect(b.receiver("q"), "first", "later")
	})
	scenario(t, "peek pages through and changes nothing", func(b *broker) {
		b.send(b.queue(), "a", "b", "c")
		r := b.receiver("q")
		for _, want := range []string{"[a b]", "[c]", "[]"} {
			b.equal("peeked", bodiesOf(must(r.PeekMessages(b.ctx, 2, nil))), want)
		}
		b.expect(r, "a", "b", "c")
	})
}

func TestTime(t *testing.T) {
	scenario(t, "a scheduled message appears on time, and a cancelled one never", func(b *broker) {
		s, r := b.queue(), b.receiver("q")
		numbers := must(s.ScheduleMessages(b.ctx, []*sb.Message{text("kept"), text("cancelled")}, time.Now().Add(time.Minute), nil))
		b.ok(s.SendMessage(b.ctx, &sb.Message{Body: []byte("annotated"), ScheduledEnqueueTime: new(time.Now().Add(61 * time.Second))}, nil))
		b.ok(s.CancelScheduledMessages(b.ctx, numbers[1:], nil))
		b.equal("state", must(r.PeekMessages(b.ctx, 1, nil))[0].State, sb.MessageStateScheduled)
		b.expect(b.receiver("q"))
		time.Sleep(61 * time.Second)
		b.expect(r, "kept", "annotated")
		b.holds("q", 2)
	})
	scenario(t, "an expired message is dead-lettered", func(b *broker) {
		s := b.queue(func(d *entity.Description) { d.TimeToLive, d.DeadLetterOnExpiry = entity.Minute, true })
		b.send(s, "stale")
		time.Sleep(2 * time.Minute)
		b.expect(b.receiver("q"))
		b.equal("reason", *b.expect(b.deadLetters(), "stale")[0].DeadLetterReason, "TTLExpiredException")
	})
	scenario(t, "an idle queue deletes itself", func(b *broker) {
		b.send(b.queue(func(d *entity.Description) { d.AutoDeleteOnIdle = 5 * entity.Minute }), "a")
		time.Sleep(10 * time.Minute)
		b.refused(b.sender("q").SendMessage(b.ctx, text("b"), nil), fault.NotFound)
	})
}

func TestRefusedSends(t *testing.T) {
	scenario(t, "an unknown queue", func(b *broker) {
		b.refused(b.sender("nowhere").SendMessage(b.ctx, text("a"), nil), fault.NotFound)
		_, err := b.receiver("nowhere").ReceiveMessages(b.ctx, 1, nil)
		b.refused(err, fault.NotFound)
	})
	scenario(t, "a full queue loses nothing, and takes more once drained", func(b *broker) {
		s, body := b.queue(func(d *entity.Description) { d.MaxSizeMB = 1 }), strings.Repeat("x", 250<<10)
		b.send(s, body, body, body, body)
		b.refused(s.SendMessage(b.ctx, text(body), nil), fault.QuotaExceeded)
		b.holds("q", 4)
		r := b.receiver("q")
		b.ok(r.CompleteMessage(b.ctx, b.expect(r, body)[0], nil))
		b.send(s, body)
	})
	scenario(t, "a status forbids one direction", func(b *broker) {
		b.send(b.queue(), "a")
		b.update("q", func(d *entity.Description) { d.Status = entity.SendDisabled })
		b.refused(b.sender("q").SendMessage(b.ctx, text("b"), nil), fault.Disabled)
		b.expect(b.receiver("q"), "a")
		b.update("q", func(d *entity.Description) { d.Status = entity.ReceiveDisabled })
		b.send(b.sender("q"), "c")
		_, err := b.receiver("q").ReceiveMessages(b.ctx, 1, nil)
		b.refused(err, fault.Disabled)
	})
}
