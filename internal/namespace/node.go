package namespace

import (
	"context"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/shard"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	maxSessionPage = 10_000
	maxBatchDelete = 4000
)

// Node is an entity's management node. Each operation checks its own right.
type Node struct {
	caller  *Caller
	address entity.Address
	shard   *shard.Shard
}

// Node returns the management node at an address, whether or not that exists.
func (c *Caller) Node(a entity.Address) Node {
	a.Management = true
	return Node{c, a, c.ns.shard}
}

func (n Node) can(right sas.Rights) error { return n.caller.reach(n.address, right) }

// Address is the node's own.
func (n Node) Address() entity.Address { return n.address }

// view shows look the node's entity, under the rules of [shard.Shard.View].
func (n Node) view(right sas.Rights, look func(*machine.Entity) error) error {
	if err := n.can(right); err != nil {
		return err
	}
	return n.shard.View(func(m *machine.Machine) error {
		e, err := m.Find(n.address.Path)
		if err != nil {
			return err
		}
		return look(e)
	})
}

// Peek returns messages from a sequence number on, without locking them.
func (n Node) Peek(from int64, count int, session *string) ([]message.Delivery, error) {
	if err := n.can(sas.Listen); err != nil {
		return nil, err
	}
	return n.shard.Peek(n.address, from, count, session)
}

// RenewLocks extends message locks, and returns their new ends.
func (n Node) RenewLocks(tokens []codec.UUID) ([]time.Time, error) {
	if err := n.can(sas.Listen); err != nil {
		return nil, err
	}
	return n.shard.RenewLocks(n.address, tokens)
}

// Settle settles all that it can of these messages, and returns the first refusal.
func (n Node) Settle(ctx context.Context, settlements []Settlement) error {
	if err := n.can(sas.Listen); err != nil {
		return err
	}
	return n.shard.Settle(ctx, n.address, settlements)
}

// ReceiveDeferred takes deferred messages by sequence number. In an entity with
// sessions, session must hold theirs.
func (n Node) ReceiveDeferred(_ context.Context, sequences []int64, mode Mode, session *Receiver) ([]message.Delivery, error) {
	if err := n.can(sas.Listen); err != nil {
		return nil, err
	}
	var holder *shard.Receiver
	if session != nil {
		holder = session.Receiver
	}
	return n.shard.ReceiveDeferred(n.address, sequences, mode, holder)
}

// DeleteBefore removes up to limit unlocked messages that were enqueued before a time.
func (n Node) DeleteBefore(ctx context.Context, enqueuedBefore time.Time, limit int) (int, error) {
	if err := n.can(sas.Listen); err != nil {
		return 0, err
	}
	return n.shard.DeleteBefore(ctx, n.address, enqueuedBefore, min(limit, maxBatchDelete))
}

// Sessions lists session ids in order: those whose state was set after a time
// or, for the zero time, all that have a message or a state.
func (n Node) Sessions(updatedAfter time.Time, skip, top int) (ids []string, err error) {
	err = n.view(sas.Listen, func(e *machine.Entity) error {
		q := &e.Queues[n.address.Subqueue]
		if !q.RequiresSession() {
			return fault.NotAllowed.Errorf("%q has no sessions", e.Path)
		}
		ids = q.SessionIDs(updatedAfter, skip, min(top, maxSessionPage))
		return nil
	})
	return ids, err
}

func (n Node) canSchedule() error {
	if _, _, transfer := entity.SplitTransfer(n.address.Path); transfer || n.address.Subqueue != entity.Main {
		return fault.NotAllowed.Errorf("messages cannot be scheduled in %q", n.address)
	}
	return n.can(sas.Send)
}

// Schedule enqueues messages, each for the time in its annotation, and returns
// their sequence numbers.
func (n Node) Schedule(ctx context.Context, messages [][]byte) ([]int64, error) {
	if err := n.canSchedule(); err != nil {
		return nil, err
	}
	if err := stream.CheckBatch(messages); err != nil {
		return nil, err
	}
	result, err := n.shard.Commit(ctx, &machine.Enqueue{Path: n.address.Path, Messages: messages, WantSequences: true})
	return result.Sequences, err
}

// CancelScheduled removes scheduled messages, by sequence number or by handle.
func (n Node) CancelScheduled(ctx context.Context, sequences []int64) error {
	if err := n.canSchedule(); err != nil {
		return err
	}
	_, err := n.shard.Commit(ctx, machine.Cancel{Path: n.address.Path, Numbers: sequences})
	return err
}

// ResolveHandles replaces the handle of each message that is still scheduled
// with its sequence number.
func (n Node) ResolveHandles(handles []int64) (numbers []int64, err error) {
	err = n.view(sas.Send, func(e *machine.Entity) error {
		for _, handle := range handles {
			numbers = append(numbers, e.Resolve(handle))
		}
		return nil
	})
	return numbers, err
}

// AddRule adds a rule to the node's subscription.
func (n Node) AddRule(ctx context.Context, rule filter.Rule) error {
	if err := n.can(sas.Listen); err != nil {
		return err
	}
	_, err := n.caller.ns.Operator().CreateRule(ctx, n.address.Path, rule)
	return err
}

// RemoveRule removes a rule from the node's subscription.
func (n Node) RemoveRule(ctx context.Context, name string) error {
	if err := n.can(sas.Listen); err != nil {
		return err
	}
	return n.caller.ns.Operator().DeleteRule(ctx, n.address.Path, name)
}

// Rules lists the rules of the node's subscription, by name.
func (n Node) Rules(skip, top int) ([]filter.Rule, error) {
	if err := n.can(sas.Listen); err != nil {
		return nil, err
	}
	return n.caller.ns.Operator().Rules(n.address.Path, skip, top)
}
