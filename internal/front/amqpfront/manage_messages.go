package amqpfront

import (
	"context"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

// dispositions has "defered" as the protocol spells it.
var dispositions = map[string]namespace.Outcome{
	"completed": namespace.Complete, "abandoned": namespace.Abandon, "suspended": namespace.DeadLetter,
	"defered": namespace.Defer,
}

func renewLocks(_ context.Context, c *call) (codec.Map, error) {
	tokens := c.LockTokens()
	if c.Err != nil {
		return nil, c.Err
	}
	expirations, err := c.node.RenewLocks(tokens)
	return single("expirations", arrayOf(expirations)), err
}

func peek(_ context.Context, c *call) (codec.Map, error) {
	from, count, session := c.Integer("from-sequence-number"), c.Count("message-count"), c.sessionID()
	if c.Err != nil {
		return nil, c.Err
	}
	found, err := c.node.Peek(from, count, session)
	if len(found) == 0 {
		return noContent, err
	}
	omitBody := c.Flag("omit-message-body")
	return listing("messages", found, func(d *message.Delivery) codec.Map {
		head, body := d.AppendHead(nil)
		if omitBody {
			body = message.DataBody(nil)
		}
		return single("message", append(head, body...))
	}), err
}

func schedule(ctx context.Context, c *call) (codec.Map, error) {
	messages := c.Messages()
	if c.Err != nil {
		return nil, c.Err
	}
	var sequences []int64
	err := c.change(
		func() (err error) { sequences, err = c.node.Schedule(ctx, messages); return err },
		func(t *transaction) (err error) { sequences, err = t.Schedule(c.node, messages); return err })
	return single(dialect.SequenceNumbers, arrayOf(sequences)), err
}

func cancelScheduled(ctx context.Context, c *call) (codec.Map, error) {
	sequences := c.Sequences()
	if c.Err != nil {
		return nil, c.Err
	}
	return nil, c.change(
		func() error { return c.node.CancelScheduled(ctx, sequences) },
		func(t *transaction) error { return t.CancelScheduled(c.node, sequences) })
}

func receiveDeferred(ctx context.Context, c *call) (codec.Map, error) {
	sequences, mode := c.Sequences(), namespace.PeekLock
	if c.Integer("receiver-settle-mode") == 0 {
		mode = namespace.ReceiveAndDelete
	}
	var session *namespace.Receiver
	if c.sessionID() != nil {
		session = c.heldSession()
	}
	if c.Err != nil {
		return nil, c.Err
	}
	found, err := c.node.ReceiveDeferred(ctx, sequences, mode, session)
	return listing("messages", found, func(d *message.Delivery) codec.Map {
		entry := single("message", d.Append(make([]byte, 0, d.Size())))
		if mode == namespace.PeekLock {
			entry = append(entry, codec.Pair{Key: "lock-token", Value: d.LockToken})
		}
		return entry
	}), err
}

func updateDisposition(ctx context.Context, c *call) (codec.Map, error) {
	tokens, properties := c.LockTokens(), c.OptionalMap("properties-to-modify")
	outcome, known := dispositions[c.Text("disposition-status")]
	c.Require(known, "disposition-status", "completed, abandoned, suspended or defered")
	var edits message.Edits
	if outcome == namespace.DeadLetter {
		edits = deadLetterEdits(properties, c.Value("deadletter-reason"), c.Value("deadletter-description"))
	} else {
		edits = edits.SetProperties(properties)
	}
	if c.Err != nil {
		return nil, c.Err
	}
	settlements := make([]namespace.Settlement, len(tokens))
	for i, token := range tokens {
		settlements[i] = namespace.Settlement{Token: token, Outcome: outcome, Edits: edits}
	}
	return nil, c.change(func() error { return c.node.Settle(ctx, settlements) }, func(t *transaction) (err error) {
		for _, s := range settlements {
			err = t.Settle(c.node.Address(), s) // after a refusal, each repeats it
		}
		return err
	})
}

func deleteBatch(ctx context.Context, c *call) (codec.Map, error) {
	before, most := c.Time("enqueued-time-utc"), c.Count("message-count")
	if c.Err != nil {
		return nil, c.Err
	}
	deleted, err := c.node.DeleteBefore(ctx, before, most)
	return single("message-count", int32(deleted)), err
}
