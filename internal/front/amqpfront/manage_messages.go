package amqpfront

import (
	"context"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

const sequenceNumbers = "sequence-numbers"

// dispositions has "defered" as the protocol spells it.
var dispositions = map[string]namespace.Outcome{
	"completed": namespace.Complete, "abandoned": namespace.Abandon, "suspended": namespace.DeadLetter,
	"defered": namespace.Defer,
}

func renewLocks(_ context.Context, c *call) (codec.Map, error) {
	tokens := c.lockTokens()
	if c.err != nil {
		return nil, c.err
	}
	expirations, err := c.node.RenewLocks(tokens)
	return single("expirations", arrayOf(expirations)), err
}

func peek(_ context.Context, c *call) (codec.Map, error) {
	from, count, session := c.integer("from-sequence-number"), c.count("message-count"), c.sessionID()
	if c.err != nil {
		return nil, c.err
	}
	found, err := c.node.Peek(from, count, session)
	if len(found) == 0 {
		return noContent, err
	}
	omitBody := c.flag("omit-message-body")
	return listing("messages", found, func(d *message.Delivery) codec.Map {
		head, body := d.AppendHead(nil)
		if omitBody {
			body = message.DataBody(nil)
		}
		return single("message", append(head, body...))
	}), err
}

func schedule(ctx context.Context, c *call) (codec.Map, error) {
	messages := c.messages()
	if c.err != nil {
		return nil, c.err
	}
	var sequences []int64
	err := c.change(
		func() (err error) { sequences, err = c.node.Schedule(ctx, messages); return err },
		func(t *transaction) (err error) { sequences, err = t.Schedule(c.node, messages); return err })
	return single(sequenceNumbers, arrayOf(sequences)), err
}

func cancelScheduled(ctx context.Context, c *call) (codec.Map, error) {
	sequences := c.sequences()
	if c.err != nil {
		return nil, c.err
	}
	return nil, c.change(
		func() error { return c.node.CancelScheduled(ctx, sequences) },
		func(t *transaction) error { return t.CancelScheduled(c.node, sequences) })
}

func receiveDeferred(ctx context.Context, c *call) (codec.Map, error) {
	sequences, mode := c.sequences(), namespace.PeekLock
	if c.integer("receiver-settle-mode") == 0 {
		mode = namespace.ReceiveAndDelete
	}
	var session *namespace.Receiver
	if c.sessionID() != nil {
		session = c.heldSession()
	}
	if c.err != nil {
		return nil, c.err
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
	tokens, properties := c.lockTokens(), c.optionalMap("properties-to-modify")
	outcome, known := dispositions[c.text("disposition-status")]
	c.require(known, "disposition-status", "completed, abandoned, suspended or defered")
	var edits message.Edits
	if outcome == namespace.DeadLetter {
		edits = deadLetterEdits(properties, c.value("deadletter-reason"), c.value("deadletter-description"))
	} else {
		edits = edits.SetProperties(properties)
	}
	if c.err != nil {
		return nil, c.err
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
	before, most := c.time("enqueued-time-utc"), c.count("message-count")
	if c.err != nil {
		return nil, c.err
	}
	deleted, err := c.node.DeleteBefore(ctx, before, most)
	return single("message-count", int32(deleted)), err
}
