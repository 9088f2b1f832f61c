package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	maxMessage = entity.MaxMessageKB << 10
	// A batch stays within what any Service Bus takes.
	maxBatchBytes = 256 << 10
	maxBatchCount = 4500
	// sectionOverhead is what a batch adds to each of its messages, at most.
	sectionOverhead = 8
)

// batcher sends bodies in order, as many at once as have arrived. A batch is
// kept whole or refused whole, so after a refusal exactly the first few are sent.
type batcher struct {
	template amqp.Message
	link     *amqp.Sender
	limit    int // on one message
	room     int // for the messages of one batch

	pending []*amqp.Message
	encoded [][]byte
	size    int
	sent    int
}

func (b *batcher) attach(ctx context.Context, session *amqp.Session, path string) (err error) {
	ctx, cancel := patiently(ctx)
	defer cancel()
	if b.link, err = session.NewSender(ctx, path, nil); err != nil {
		return remote.Translate(err)
	}
	head, err := b.template.MarshalBinary()
	b.limit = int(min(cmp.Or(b.link.MaxMessageSize(), maxMessage), maxMessage))
	b.room = min(b.limit, maxBatchBytes) - len(head)
	return err
}

func (b *batcher) sendAll(ctx context.Context, bodies <-chan []byte) error {
	for {
		select {
		case body, more := <-bodies:
			if !more {
				return b.flush(ctx)
			}
			if err := b.add(ctx, body); err != nil {
				return err
			}
			if len(bodies) > 0 {
				continue
			}
			if err := b.flush(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *batcher) add(ctx context.Context, body []byte) error {
	m, properties := b.template, *b.template.Properties
	m.Data, m.Properties = [][]byte{body}, &properties
	if properties.MessageID == nil {
		properties.MessageID = rand.Text()
	}
	encoded, err := m.MarshalBinary()
	if err != nil {
		return err
	}
	if b.size+len(encoded)+sectionOverhead > b.room || len(b.pending) == maxBatchCount {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	if len(encoded) > b.limit {
		return tooLarge(b.limit)
	}
	b.pending, b.encoded, b.size = append(b.pending, &m), append(b.encoded, encoded), b.size+len(encoded)+sectionOverhead
	return nil
}

func tooLarge(limit int) error {
	return fmt.Errorf("message too large: the limit is %d bytes, properties included; split it or raise the entity's max-message-kb", limit)
}

func (b *batcher) flush(ctx context.Context) error {
	if len(b.pending) == 0 {
		return nil
	}
	m := b.pending[0]
	if len(b.pending) > 1 {
		batch := b.template
		batch.Format, batch.Data, m = message.BatchFormat, b.encoded, &batch
	}
	ctx, cancel := patiently(ctx)
	defer cancel()
	if err := remote.Translate(b.link.Send(ctx, m, nil)); err != nil {
		if !stream.IsVerdict(err) {
			return fmt.Errorf("the next %s may or may not have arrived: %w", countMessages(len(b.pending)), err)
		}
		return err
	}
	b.sent += len(b.pending)
	b.pending, b.encoded, b.size = nil, nil, 0
	return nil
}
