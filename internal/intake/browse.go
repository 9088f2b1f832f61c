package intake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
)

// Peek reads up to count messages from a sequence number on, and locks none.
func Peek(ctx context.Context, conn *remote.Conn, address string, from int64, count int) ([]*amqp.Message, error) {
	return peeked(conn.Request(ctx, address, "com.microsoft:peek-message", peekRequest(from, count)))
}

func peekRequest(from int64, count int) map[string]any {
	return map[string]any{"from-sequence-number": from, "message-count": int32(count)}
}

func peeked(reply remote.Reply, err error) ([]*amqp.Message, error) {
	if errors.Is(err, fault.MessageNotFound) {
		return nil, nil
	}
	entries, _ := reply.Body["messages"].([]any)
	messages := make([]*amqp.Message, len(entries))
	for i, entry := range entries {
		fields, _ := entry.(map[string]any)
		encoded, _ := fields["message"].([]byte)
		messages[i] = new(amqp.Message)
		if err := messages[i].UnmarshalBinary(encoded); err != nil {
			return nil, fmt.Errorf("decode a peeked message: %w", err)
		}
	}
	return messages, err
}

// Sessions lists an entity's sessions that have messages or state.
func Sessions(ctx context.Context, conn *remote.Conn, address string) (ids []string, err error) {
	const page, everySession = 1000, 253402300800000 // the year 10000, as the SDKs put it
	for {
		reply, err := conn.Request(ctx, address, "com.microsoft:get-message-sessions", map[string]any{
			"last-updated-time": time.UnixMilli(everySession), "skip": int32(len(ids)), "top": int32(page),
		})
		more, _ := reply.Body["sessions-ids"].([]string)
		// A broker may give fewer than it was asked for, though never fewer than the SDKs' 100.
		if ids = append(ids, more...); err != nil || len(more) < 100 {
			return ids, err
		}
	}
}

// Token is the lock token of a message from [Receiver.Take].
func Token(m *amqp.Message) (token amqp.UUID) {
	copy(token[:], m.DeliveryTag)
	// The tag is in .NET's byte order, whose first three groups are little-endian.
	slices.Reverse(token[:4])
	slices.Reverse(token[4:6])
	slices.Reverse(token[6:8])
	return token
}

// Sequence is the broker's number for a message.
func Sequence(m *amqp.Message) int64 {
	sequence, _ := m.Annotations["x-opt-sequence-number"].(int64)
	return sequence
}

// EnqueuedAt is when the broker took a message.
func EnqueuedAt(m *amqp.Message) time.Time {
	at, _ := m.Annotations["x-opt-enqueued-time"].(time.Time)
	return at
}
