package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/message"
)

func TestEveryMethodOfTheSDKIsHere(t *testing.T) {
	rename := strings.NewReplacer("azservicebus.Sender,", "client.Sender,", "azservicebus.MessageBatch,", "client.MessageBatch,",
		"azservicebus.MessageBatch)", "client.MessageBatch)")
	for sdk, ours := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[*azservicebus.Sender]():       reflect.TypeFor[*client.Sender](),
		reflect.TypeFor[*azservicebus.MessageBatch](): reflect.TypeFor[*client.MessageBatch](),
	} {
		for want := range sdk.Methods() {
			got, ok := ours.MethodByName(want.Name)
			if signature := rename.Replace(want.Type.String()); !ok || got.Type.String() != signature {
				t.Errorf("%v.%s is %v, want %s", ours, want.Name, got.Type, signature)
			}
		}
	}
}

var tomorrow = time.Now().Add(24 * time.Hour).Truncate(time.Second)

// Each map has one entry, because go-amqp writes a map in no fixed order.
func fullMessage() *azservicebus.Message {
	return &azservicebus.Message{
		ApplicationProperties: map[string]any{"total": int32(7)}, Body: []byte("body"),
		ContentType: new("text/plain"), CorrelationID: new("correlation"), MessageID: new("id"), PartitionKey: new("s"),
		ReplyTo: new("reply"), ReplyToSessionID: new("reply session"), ScheduledEnqueueTime: new(time.UnixMilli(1e12)),
		SessionID: new("s"), Subject: new("subject"), TimeToLive: new(time.Hour), To: new("to"),
	}
}

func fullAnnotated(body azservicebus.AMQPAnnotatedMessageBody) *azservicebus.AMQPAnnotatedMessage {
	return &azservicebus.AMQPAnnotatedMessage{
		ApplicationProperties: map[string]any{"at": tomorrow}, Body: body, DeliveryTag: []byte("tag"),
		DeliveryAnnotations: map[any]any{"x-hop": 1}, MessageAnnotations: map[any]any{"x-opt-mine": 2.5}, Footer: map[any]any{"x-sum": "abc"},
		Header: &azservicebus.AMQPAnnotatedMessageHeader{DeliveryCount: 2, Durable: true, FirstAcquirer: true, Priority: 7, TTL: time.Hour},
		Properties: &azservicebus.AMQPAnnotatedMessageProperties{
			AbsoluteExpiryTime: &tomorrow, ContentEncoding: new("gzip"), ContentType: new("a/b"), CorrelationID: uint64(9),
			CreationTime: &tomorrow, GroupID: new("s"), GroupSequence: new(uint32(3)), MessageID: []byte{1, 2}, ReplyTo: new("reply"),
			ReplyToGroupID: new("reply session"), Subject: new("subject"), To: new("to"), UserID: []byte("user"),
		},
	}
}

// A field that a later SDK adds must be added to the client and to these tests.
func TestSamplesSetEveryField(t *testing.T) {
	annotated := fullAnnotated(azservicebus.AMQPAnnotatedMessageBody{Value: 1})
	for _, sample := range []any{*fullMessage(), *annotated, *annotated.Header, *annotated.Properties} {
		for field, value := range reflect.ValueOf(sample).Fields() {
			if field.IsExported() && value.IsZero() {
				t.Errorf("%T.%s is not set", sample, field.Name)
			}
		}
	}
}

type sdkSender[B any] interface {
	SendMessage(context.Context, *azservicebus.Message, *azservicebus.SendMessageOptions) error
	SendAMQPAnnotatedMessage(context.Context, *azservicebus.AMQPAnnotatedMessage, *azservicebus.SendAMQPAnnotatedMessageOptions) error
	NewMessageBatch(context.Context, *azservicebus.MessageBatchOptions) (B, error)
	SendMessageBatch(context.Context, B, *azservicebus.SendMessageBatchOptions) error
}

// sendSamples sends the same messages through the SDK's sender or the client's.
func sendSamples[B interface {
	AddMessage(*azservicebus.Message, *azservicebus.AddMessageOptions) error
	AddAMQPAnnotatedMessage(*azservicebus.AMQPAnnotatedMessage, *azservicebus.AddAMQPAnnotatedMessageOptions) error
	NumBytes() uint64
}](t *testing.T, s sdkSender[B]) (batchBytes uint64) {
	t.Helper()
	ctx := t.Context()
	check(t, s.SendMessage(ctx, fullMessage(), nil))
	check(t, s.SendMessage(ctx, &azservicebus.Message{MessageID: new("empty")}, nil))
	check(t, s.SendMessage(ctx, &azservicebus.Message{MessageID: new("large"), Body: bytes.Repeat([]byte{7}, 200<<10)}, nil))
	batch := must(s.NewMessageBatch(ctx, nil))
	check(t, batch.AddMessage(fullMessage(), nil))
	for _, body := range []azservicebus.AMQPAnnotatedMessageBody{
		{Data: [][]byte{{1}, {2}}}, {Value: "value"}, {Sequence: [][]any{{"a", int64(1)}, {true}}},
	} {
		check(t, s.SendAMQPAnnotatedMessage(ctx, fullAnnotated(body), nil))
		check(t, batch.AddAMQPAnnotatedMessage(fullAnnotated(body), nil))
	}
	check(t, s.SendMessageBatch(ctx, batch, nil))
	return batch.NumBytes()
}

const samples = 10

// senderBytes is the sender's part of each stored message, byte for byte.
func (p *pair) senderBytes(path string) (messages []string) {
	reply := must(p.reader.Request(p.t.Context(), path, "com.microsoft:peek-message",
		map[string]any{"from-sequence-number": int64(1), "message-count": int32(250)}))
	entries, _ := reply.Body["messages"].([]any)
	for _, entry := range entries {
		m := must(message.Parse(entry.(map[string]any)["message"].([]byte)))
		parts := [][]byte{m.Header.Next(), m.Header.Next(), m.Application, m.Body}
		for _, name := range []string{"x-opt-mine", message.AnnotationPartitionKey, message.AnnotationScheduledAt} {
			parts = append(parts, m.Annotations.Get(name))
		}
		count := 0
		for range m.Annotations.Pairs() {
			count++
		}
		for field := range message.ReplyToSessionID + 1 {
			if field != message.ExpiryTime && field != message.CreationTime { // the broker sets these
				parts = append(parts, m.Field(field))
			}
		}
		messages = append(messages, fmt.Sprintf("%x, %d annotations", parts, count))
	}
	return messages
}

func TestDirectAndReroutedMessagesEqualTheSDKs(t *testing.T) {
	eachKindOfPair(t, func(t *testing.T, p *pair, c *client.Client) {
		wantBytes := sendSamples(t, must(brokertest.Client(t, p.primary).NewSender("other", nil)))
		s := p.sender(c, "orders")
		if got := sendSamples(t, s); got != wantBytes {
			t.Errorf("the batch takes %d bytes, and the SDK's %d", got, wantBytes)
		}
		c.ForceFailover()
		p.awaitRoute(c, "orders", client.Parked)
		sendSamples(t, s)
		eventually(t, func() error {
			if n := len(p.stored("orders")); n != 2*samples {
				return fmt.Errorf("%d messages are home, want %d", n, 2*samples)
			}
			return nil
		})
		want := p.senderBytes("other")
		for i, got := range p.senderBytes("orders") {
			if got != want[i%samples] {
				t.Errorf("message %d differs:\n got %.600s\nwant %.600s", i, got, want[i%samples])
			}
		}
	})
}

func TestBatchIsBoundedAndAtomic(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	s := p.sender(p.client(), "sessions")
	batch := must(s.NewMessageBatch(t.Context(), nil))
	check(t, s.SendMessageBatch(t.Context(), batch, nil))
	var err error
	for err == nil {
		err = batch.AddMessage(inSession(strings.Repeat("x", 1000)), nil)
	}
	if err != azservicebus.ErrMessageTooLarge || batch.NumBytes() > 256<<10 || batch.NumBytes() < 254<<10 { //nolint:errorlint // the SDK returns it bare
		t.Fatalf("the batch stopped at %d bytes with %v", batch.NumBytes(), err)
	}
	check(t, s.SendMessageBatch(t.Context(), batch, nil))

	spoilt := must(s.NewMessageBatch(t.Context(), &azservicebus.MessageBatchOptions{MaxBytes: 1000}))
	check(t, errors.Join(spoilt.AddMessage(inSession("good"), nil), spoilt.AddMessage(text("no session"), nil)))
	if err := s.SendMessageBatch(t.Context(), spoilt, nil); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("a batch with a bad message gave %v", err)
	}
	if got := len(p.stored("sessions")); got != int(batch.NumMessages()) {
		t.Errorf("%d messages were enqueued, want the first batch's %d", got, batch.NumMessages())
	}
}
