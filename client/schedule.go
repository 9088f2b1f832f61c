package client

import (
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/message"
)

// ScheduleMessages sends messages that become visible at scheduledEnqueueTime,
// and returns a number for each, which [Sender.CancelScheduledMessages] takes.
// It is the message's sequence number or, if the message was parked or is
// already due, a negative handle.
func (s *Sender) ScheduleMessages(ctx context.Context, messages []*azservicebus.Message, scheduledEnqueueTime time.Time, _ *azservicebus.ScheduleMessagesOptions) ([]int64, error) {
	return schedule(ctx, s, messages, fromMessage, scheduledEnqueueTime)
}

// ScheduleAMQPAnnotatedMessages is [Sender.ScheduleMessages] for messages in AMQP's own terms.
func (s *Sender) ScheduleAMQPAnnotatedMessages(ctx context.Context, messages []*azservicebus.AMQPAnnotatedMessage, scheduledEnqueueTime time.Time, _ *azservicebus.ScheduleAMQPAnnotatedMessagesOptions) ([]int64, error) {
	return schedule(ctx, s, messages, fromAnnotated, scheduledEnqueueTime)
}

func schedule[M any](ctx context.Context, s *Sender, messages []M, convert func(M) *amqp.Message, at time.Time) ([]int64, error) {
	encoded := make([][]byte, len(messages))
	for i := range messages {
		m := convert(messages[i])
		if m != nil {
			m.Annotations[message.AnnotationScheduledAt] = at.UTC()
			if m.Properties.MessageID == nil {
				m.Properties.MessageID = newMessageID()
			}
		}
		var err error
		if encoded[i], err = encode(m); err != nil {
			return nil, s.failure(err)
		}
	}
	numbers, err := s.paired.Schedule(ctx, encoded)
	return numbers, s.failure(err)
}

// CancelScheduledMessages cancels by sequence number or handle, and returns
// [ErrNotScheduled] if it is too late for one. During an outage the cancellation
// is parked, and takes effect when it gets home, so it cannot report that.
func (s *Sender) CancelScheduledMessages(ctx context.Context, numbers []int64, _ *azservicebus.CancelScheduledMessagesOptions) error {
	return s.failure(s.paired.CancelScheduled(ctx, numbers))
}
