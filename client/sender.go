package client

import (
	"context"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/paired"
)

// Sender sends to one queue or topic. It has every method of
// [azservicebus.Sender], and is safe for concurrent use. Sends that are made at
// about the same time travel together, though each has its own answer.
//
// A failed send returns an [*Error]. A message may be changed or used again as
// soon as the call that took it returns.
type Sender struct {
	client     *Client
	paired     *paired.Sender
	unreported atomic.Pointer[Error] // the first asynchronous failure since the last flush
}

// SendMessage returns nil once the message is on disk in either region.
func (s *Sender) SendMessage(ctx context.Context, message *azservicebus.Message, _ *azservicebus.SendMessageOptions) error {
	return s.sendOne(ctx, fromMessage(message))
}

// SendAMQPAnnotatedMessage is [Sender.SendMessage] for a message in AMQP's own terms.
func (s *Sender) SendAMQPAnnotatedMessage(ctx context.Context, message *azservicebus.AMQPAnnotatedMessage, _ *azservicebus.SendAMQPAnnotatedMessageOptions) error {
	return s.sendOne(ctx, fromAnnotated(message))
}

// SendMessageBatch sends all of a batch's messages, or none. An empty batch
// sends nothing.
func (s *Sender) SendMessageBatch(ctx context.Context, batch *MessageBatch, _ *azservicebus.SendMessageBatchOptions) error {
	messages := batch.snapshot()
	if len(messages) == 0 {
		return nil
	}
	return s.send(ctx, messages)
}

// SendMessageAsync gives the message its place in the order, and returns
// without waiting for the answer. It blocks only while the window is full, and
// ctx bounds only that wait. If a send fails, those after it still go on.
func (s *Sender) SendMessageAsync(ctx context.Context, message *azservicebus.Message) (*Receipt, error) {
	encoded, err := encode(fromMessage(message))
	if err != nil {
		return nil, s.failure(err)
	}
	r := &Receipt{sender: s}
	r.send.OnDone = s.keepFailure
	if err := s.paired.Submit(ctx, &r.send, [][]byte{encoded}); err != nil {
		return nil, s.failure(err)
	}
	return r, nil
}

func (s *Sender) keepFailure(err error) {
	if err != nil {
		s.unreported.CompareAndSwap(nil, newError(s.paired.Path(), err))
	}
}

func (s *Sender) sendOne(ctx context.Context, message *amqp.Message) error {
	encoded, err := encode(message)
	if err != nil {
		return s.failure(err)
	}
	return s.send(ctx, [][]byte{encoded})
}

func (s *Sender) send(ctx context.Context, messages [][]byte) error {
	_, err := s.paired.Send(ctx, messages)
	return s.failure(err)
}

// failure makes an [*Error] of err, unless it is nil.
func (s *Sender) failure(err error) error {
	if err == nil {
		return nil
	}
	return newError(s.paired.Path(), err)
}

// Flush waits for the answers to all the sends made so far. It returns the first
// failure of an asynchronous send since the last Flush, or ctx's error.
func (s *Sender) Flush(ctx context.Context) error {
	if err := s.paired.Flush(ctx); err != nil {
		return err
	}
	return s.takeFailure()
}

// Close refuses further sends, and then acts as [Sender.Flush], except that it
// gives up the sends that are still unanswered when ctx ends.
func (s *Sender) Close(ctx context.Context) error {
	s.paired.Close(ctx)
	s.client.forget(s)
	return s.takeFailure()
}

func (s *Sender) takeFailure() error {
	if failure := s.unreported.Swap(nil); failure != nil {
		return failure
	}
	return nil
}
