package paired

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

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

// Schedule sends well-formed messages that carry their time, and returns a
// sequence number or a handle for each. They go in the stream like any others,
// so that they are enqueued once, and their numbers are asked for afterwards.
func (s *Sender) Schedule(ctx context.Context, messages [][]byte) ([]int64, error) {
	if len(messages) == 0 || len(messages) > stream.MaxMessages {
		return nil, fault.NotAllowed.Errorf("%d messages to schedule; there must be 1 to %d", len(messages), stream.MaxMessages)
	}
	handles, encoded := make([]int64, len(messages)), make([][]byte, len(messages))
	for i := range messages {
		handles[i] = stream.NewHandle()
		m := message.View(messages[i])
		m = m.Edited(message.Edits("").SetAnnotation(stream.AnnotationHandle, handles[i]))
		encoded[i] = m.Append(nil)
	}
	status, err := s.primaryStatus(ctx)
	if err != nil {
		return nil, err
	}
	if primary := status.Links[failover.Primary]; primary.Stampless && primary.Up && status.Route == failover.Direct {
		return s.scheduleByRequest(ctx, encoded)
	}
	if outcome, err := s.Send(ctx, encoded); err != nil {
		return nil, err
	} else if outcome == SentParked {
		return handles, nil
	}
	if numbers, err := s.request(ctx, shortcutTimeout, stream.OpResolveHandles, numbersBody(handles)); err == nil && len(numbers) == len(handles) {
		return numbers, nil
	}
	return handles, nil
}

// CancelScheduled cancels by sequence number or handle. During an outage the
// cancellation is parked, and so cannot report that it came too late.
func (s *Sender) CancelScheduled(ctx context.Context, numbers []int64) error {
	status, err := s.primaryStatus(ctx)
	if err != nil {
		return err
	}
	primary := status.Links[failover.Primary]
	switch {
	case primary.Stampless && slices.ContainsFunc(numbers, isHandle):
		return fault.NotImplemented.Errorf("the primary keeps no stamps, so it cannot cancel a message that was scheduled during an outage")
	case primary.Stampless:
		_, err := s.request(ctx, requestTimeout, opCancel, numbersBody(numbers))
		return err
	case primary.Up && status.Route == failover.Direct:
		// Cancelling twice does no harm, so the stream can take over from a failure.
		if _, err = s.request(ctx, shortcutTimeout, opCancel, numbersBody(numbers)); err == nil || stream.IsVerdict(err) || ctx.Err() != nil {
			return err
		}
	}
	return s.cancelInStream(ctx, numbers)
}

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
		encoded, err := cancellation.MarshalBinary()
		if err == nil {
			_, err = s.Send(ctx, [][]byte{encoded})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// primaryStatus is the status once the primary has had time to say whether it
// keeps stamps.
func (s *Sender) primaryStatus(ctx context.Context) (failover.Status, error) {
	if err := s.awaitContact(ctx, failover.Primary); err != nil {
		return failover.Status{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released || s.closed {
		return failover.Status{}, ErrClosed
	}
	return s.machine.Status(), nil
}

// scheduleByRequest is for a primary that knows no handles.
func (s *Sender) scheduleByRequest(ctx context.Context, messages [][]byte) ([]int64, error) {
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
	return s.request(ctx, requestTimeout, opSchedule, map[string]any{"messages": entries})
}

// request runs a management operation on the primary, once.
func (s *Sender) request(ctx context.Context, timeout time.Duration, operation string, body map[string]any) ([]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	home, err := s.choose(ctx, failover.Primary)
	if err != nil {
		return nil, err
	}
	conn, err := s.pair.region(home).connection(ctx)
	if err == nil && !s.Status().Links[failover.Primary].Up {
		_, err = conn.Authorize(ctx, s.path) // opening the link has not done it
	}
	if err != nil {
		return nil, err
	}
	reply, err := conn.Request(ctx, s.path, operation, body)
	if err != nil {
		if !stream.IsVerdict(err) {
			err = fmt.Errorf("%w: %w", failover.ErrOutcomeUnknown, err)
		}
		return nil, err
	}
	numbers, _ := reply.Body[sequenceNumbers].([]int64)
	return numbers, nil
}
