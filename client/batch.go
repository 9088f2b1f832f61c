package client

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// standardMaxSend is the limit on a batch while no broker has given its own.
	standardMaxSend = 256 << 10
	// What a data section adds to its content, with a one-byte and a four-byte length.
	shortSection, longSection = 5, 8
)

// MessageBatch is messages that are enqueued together or not at all. It stands
// in for [azservicebus.MessageBatch], which cannot be read from outside the SDK.
type MessageBatch struct {
	maxBytes uint64

	mu       sync.Mutex
	messages [][]byte
	size     uint64
}

// NewMessageBatch makes an empty batch, as large as the entity allows unless
// options say otherwise.
func (s *Sender) NewMessageBatch(ctx context.Context, options *azservicebus.MessageBatchOptions) (*MessageBatch, error) {
	if options != nil && options.MaxBytes != 0 {
		return &MessageBatch{maxBytes: options.MaxBytes}, nil
	}
	limit, err := s.paired.MaxSend(ctx)
	if err != nil {
		return nil, s.failure(err)
	}
	return &MessageBatch{maxBytes: uint64(cmp.Or(limit, standardMaxSend))}, nil
}

// AddMessage adds a message, or returns [azservicebus.ErrMessageTooLarge] if
// there is no room for it.
func (b *MessageBatch) AddMessage(message *azservicebus.Message, _ *azservicebus.AddMessageOptions) error {
	return b.add(fromMessage(message))
}

// AddAMQPAnnotatedMessage is [MessageBatch.AddMessage] for a message in AMQP's own terms.
func (b *MessageBatch) AddAMQPAnnotatedMessage(message *azservicebus.AMQPAnnotatedMessage, _ *azservicebus.AddAMQPAnnotatedMessageOptions) error {
	return b.add(fromAnnotated(message))
}

// add counts bytes as the SDK does, so that the same messages fit.
func (b *MessageBatch) add(m *amqp.Message) error {
	if m != nil && (m.Properties.MessageID == nil || m.Properties.MessageID == "") {
		m.Properties.MessageID = newMessageID()
	}
	encoded, err := encode(m)
	if err != nil {
		return err
	}
	size := len(encoded) + shortSection
	if len(encoded) > math.MaxUint8 {
		size = len(encoded) + longSection
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.messages) == 0 {
		// The SDK's envelope repeats all of its first message but the body.
		m.Data, m.Value, m.Sequence = nil, nil, nil
		head, _ := encode(m) // a part of what has just been encoded
		size += len(head)
	}
	if b.size+uint64(size) > b.maxBytes || len(b.messages) == stream.MaxMessages {
		return azservicebus.ErrMessageTooLarge
	}
	b.messages, b.size = append(b.messages, encoded), b.size+uint64(size)
	return nil
}

// NumBytes is the batch's size.
func (b *MessageBatch) NumBytes() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size
}

// NumMessages is the number of messages in the batch.
func (b *MessageBatch) NumMessages() int32 { return int32(len(b.snapshot())) }

func (b *MessageBatch) snapshot() [][]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clip(b.messages)
}
