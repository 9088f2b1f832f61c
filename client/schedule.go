package client

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	opSchedule      = "com.microsoft:schedule-message"
	opCancel        = "com.microsoft:cancel-scheduled-message"
	sequenceNumbers = "sequence-numbers"
	// shortcutTimeout is for a request that the caller can do without.
	shortcutTimeout = 2 * time.Second
	requestTimeout  = time.Minute
	// cancelsPerMessage keeps a cancellation far below any entity's size limit.
	cancelsPerMessage = 4096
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

// schedule sends the messages in the stream like any others, so that they are
// enqueued once, and then asks for their sequence numbers.
func schedule[M any](ctx context.Context, s *Sender, messages []M, convert func(M) *amqp.Message, at time.Time) ([]int64, error) {
	d := s.destination
	if len(messages) == 0 || len(messages) > stream.MaxMessages {
		return nil, newError(d.path, fault.NotAllowed.Errorf("%d messages to schedule; there must be 1 to %d", len(messages), stream.MaxMessages))
	}
	handles, encoded := make([]int64, len(messages)), make([][]byte, len(messages))
	for i := range messages {
		handles[i] = newHandle()
		m := convert(messages[i])
		if m != nil {
			m.Annotations[message.AnnotationScheduledAt], m.Annotations[stream.AnnotationHandle] = at.UTC(), handles[i]
			if m.Properties.MessageID == nil {
				m.Properties.MessageID = newMessageID()
			}
		}
		var err error
		if encoded[i], err = encode(m); err != nil {
			return nil, newError(d.path, err)
		}
	}
	status, err := s.primaryStatus(ctx)
	if err != nil {
		return nil, err
	}
	if primary := status.Links[failover.Primary]; primary.Stampless && primary.Up && status.Route == Direct {
		return d.scheduleByRequest(ctx, encoded)
	}
	if parked, err := s.send(ctx, encoded); err != nil {
		return nil, err
	} else if parked {
		return handles, nil
	}
	if numbers, err := d.request(ctx, shortcutTimeout, stream.OpResolveHandles, numbersBody(handles)); err == nil && len(numbers) == len(handles) {
		return numbers, nil
	}
	return handles, nil
}

// CancelScheduledMessages cancels by sequence number or handle, and returns
// [ErrNotScheduled] if it is too late for one. During an outage the cancellation
// is parked, and takes effect when it gets home, so it cannot report that.
func (s *Sender) CancelScheduledMessages(ctx context.Context, numbers []int64, _ *azservicebus.CancelScheduledMessagesOptions) error {
	status, err := s.primaryStatus(ctx)
	if err != nil {
		return err
	}
	d, primary := s.destination, status.Links[failover.Primary]
	switch {
	case primary.Stampless && slices.ContainsFunc(numbers, isHandle):
		return newError(d.path, fault.NotImplemented.Errorf("the primary keeps no stamps, so it cannot cancel a message that was scheduled during an outage"))
	case primary.Stampless:
		_, err := d.request(ctx, requestTimeout, opCancel, numbersBody(numbers))
		return err
	case primary.Up && status.Route == Direct:
		// Cancelling twice does no harm, so the stream can take over from a failure.
		if _, err = d.request(ctx, shortcutTimeout, opCancel, numbersBody(numbers)); err == nil || stream.IsVerdict(err) || ctx.Err() != nil {
			return err
		}
	}
	return s.cancelInStream(ctx, numbers)
}

// newHandle returns a random negative number. Its last byte is negative too:
// the stock SDK would cut it to that, and must not cancel another's message.
func newHandle() int64 { return rand.Int64() | math.MinInt64 | 0x80 }

func isHandle(number int64) bool { return number < 0 }

// numbersBody lists numbers in a request. An array is the standard form, but
// go-amqp would cut an array of handles to one byte each.
func numbersBody(numbers []int64) map[string]any {
	if !slices.ContainsFunc(numbers, isHandle) {
		return map[string]any{sequenceNumbers: numbers}
	}
	list := make([]any, len(numbers))
	for i, number := range numbers {
		list[i] = number
	}
	return map[string]any{sequenceNumbers: list}
}

func (s *Sender) cancelInStream(ctx context.Context, numbers []int64) error {
	for chunk := range slices.Chunk(numbers, cancelsPerMessage) {
		var body []byte
		for _, number := range chunk {
			body = binary.BigEndian.AppendUint64(body, uint64(number))
		}
		cancellation := &amqp.Message{Properties: &amqp.MessageProperties{ContentType: new(stream.ContentCancel)}, Data: [][]byte{body}}
		if err := s.sendOne(ctx, cancellation); err != nil {
			return err
		}
	}
	return nil
}

// primaryStatus is the status once the primary has had time to say whether it
// keeps stamps.
func (s *Sender) primaryStatus(ctx context.Context) (failover.Status, error) {
	d := s.destination
	if err := d.awaitContact(ctx, failover.Primary); err != nil {
		return failover.Status{}, newError(d.path, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.closed || d.closed {
		return failover.Status{}, newError(d.path, ErrClosed)
	}
	return d.machine.Status(), nil
}

// scheduleByRequest is for a primary that knows no handles.
func (d *destination) scheduleByRequest(ctx context.Context, messages [][]byte) ([]int64, error) {
	entries := make([]any, len(messages))
	for i, encoded := range messages {
		m, entry := message.View(encoded), map[string]any{"message": encoded}
		id, _ := m.Text(message.ID)
		entry["message-id"] = string(id)
		if session, ok := m.Text(message.SessionID); ok {
			entry["session-id"] = string(session)
		}
		if key, ok := m.Annotations.Get(message.AnnotationPartitionKey).Text(); ok {
			entry["partition-key"] = string(key)
		}
		entries[i] = entry
	}
	return d.request(ctx, requestTimeout, opSchedule, map[string]any{"messages": entries})
}

// request runs a management operation on the primary, once.
func (d *destination) request(ctx context.Context, timeout time.Duration, operation string, body map[string]any) ([]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := d.client.regions[failover.Primary].connection(ctx)
	if err == nil && !d.status().Links[failover.Primary].Up {
		_, err = conn.Authorize(ctx, d.path) // opening the link has not done it
	}
	if err != nil {
		return nil, newError(d.path, err)
	}
	reply, err := conn.Request(ctx, d.path, operation, body)
	if err != nil {
		if !stream.IsVerdict(err) {
			err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
		}
		return nil, newError(d.path, err)
	}
	numbers, _ := reply.Body[sequenceNumbers].([]int64)
	return numbers, nil
}
