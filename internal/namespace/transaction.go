package namespace

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/shard"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	maxTransactionMessages = 100
	maxTransactionSteps    = 5000
	// maxTransactionBytes is for all of a caller's open transactions together.
	// It has room for the largest message.
	maxTransactionBytes = 128 << 20
	stepOverhead        = 256
)

// Transaction gathers sends and settlements in memory, to commit them as one.
// Nothing of it shows, or is stored, before then; the locks that it relies on
// run as usual. Once any of its operations is refused it can only roll back, so
// that a client which misses the refusal cannot commit a part.
//
// It is safe for concurrent use, and must end with Commit or Rollback.
type Transaction struct {
	caller *Caller

	mu       sync.Mutex
	steps    []shard.Step
	rights   map[need]bool // to be checked again at the commit
	home     string        // the top-level entity whose messages it settles
	messages int
	bytes    int64
	refusal  error
}

type need struct {
	address entity.Address
	right   sas.Rights
}

// Begin starts a transaction.
func (c *Caller) Begin() *Transaction { return &Transaction{caller: c, rights: map[need]bool{}} }

// addition is one operation's share of a transaction.
type addition struct {
	need
	step           shard.Step
	messages, size int
}

func (t *Transaction) add(a addition, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refusal == nil {
		t.refusal = cmp.Or(err, t.check(a))
	}
	if t.refusal != nil {
		t.discard()
		return t.refusal
	}
	size := int64(a.size + stepOverhead)
	t.steps, t.rights[a.need], t.messages, t.bytes = append(t.steps, a.step), true, t.messages+a.messages, t.bytes+size
	t.caller.transactionBytes.Add(size)
	return nil
}

func (t *Transaction) check(a addition) error {
	_, _, transfer := entity.SplitTransfer(a.address.Path)
	if a.right == sas.Listen {
		top := entity.Fold(a.address.Path)
		if topic, _, subscription := entity.SplitSubscription(top); subscription {
			top = topic
		}
		if t.home = cmp.Or(t.home, top); t.home != top {
			return fault.NotAllowed.Errorf("Local transactions cannot span multiple top-level entities such as queue or topic. This one has received from %q already.", t.home)
		}
	}
	switch {
	case transfer:
		return fault.NotAllowed.Errorf("a transaction cannot use a transfer queue")
	case t.messages+a.messages > maxTransactionMessages:
		return fault.QuotaExceeded.Errorf("a transaction sends at most %d messages", maxTransactionMessages)
	case len(t.steps) >= maxTransactionSteps:
		return fault.QuotaExceeded.Errorf("a transaction has at most %d operations", maxTransactionSteps)
	case t.caller.transactionBytes.Load()+int64(a.size) > maxTransactionBytes:
		return fault.QuotaExceeded.Errorf("the open transactions of one connection hold at most %d bytes", maxTransactionBytes)
	}
	if err := t.caller.authorize(a.address, a.right); err != nil {
		return err
	}
	return t.caller.ns.shard.Try(a.step)
}

func (t *Transaction) discard() {
	t.caller.transactionBytes.Add(-t.bytes)
	t.steps, t.bytes = nil, 0
}

// Refuse makes the transaction able only to roll back, for a cause that the front end has found.
func (t *Transaction) Refuse(cause error) { _ = t.add(addition{}, cause) }

// Send adds a transfer, as [Sender.Send] takes it.
func (t *Transaction) Send(s *Sender, format uint32, payload []byte) error {
	c, err := s.command(format, bytes.Clone(payload))
	if err == nil && c.Stamps != nil {
		err = fault.NotAllowed.Errorf("a transaction cannot hold a paired send")
	}
	return t.add(addition{need{s.address, sas.Send}, s.step(&c), len(c.Messages), len(payload)}, err)
}

// Settle adds the settlement of a message of the queue at an address.
func (t *Transaction) Settle(a entity.Address, s Settlement) error {
	var err error
	if s.Outcome == Release {
		err = fault.NotAllowed.Errorf("a message cannot be released within a transaction; abandon it, or roll back")
	}
	return t.add(addition{need: need{a, sas.Listen}, step: shard.SettleStep(a, s), size: len(s.Edits)}, err)
}

// SetSessionState adds a change to the state of the session that r holds.
func (t *Transaction) SetSessionState(r *Receiver, state []byte) error {
	return t.add(addition{need: need{r.address, sas.Listen}, step: r.SessionStateStep(bytes.Clone(state)), size: len(state)}, nil)
}

// Schedule adds messages, as [Node.Schedule] takes them. They have no sequence
// numbers before the commit, so it returns handles, which cancel them as well.
func (t *Transaction) Schedule(n Node, messages [][]byte) (handles []int64, err error) {
	if err := cmp.Or(n.canSchedule(), stream.CheckBatch(messages)); err != nil {
		return nil, t.add(addition{}, err)
	}
	c, size := &machine.Enqueue{Path: n.address.Path}, 0
	for _, encoded := range messages {
		handle := stream.NewHandle()
		m := message.View(encoded)
		m = m.Edited(message.Edits("").SetAnnotation(stream.AnnotationHandle, handle))
		c.Messages, handles, size = append(c.Messages, m.Append(nil)), append(handles, handle), size+len(encoded)
	}
	return handles, t.add(addition{need{n.address, sas.Send}, shard.CommandStep(c), len(messages), size}, nil)
}

// CancelScheduled adds a cancellation, as [Node.CancelScheduled] takes it.
func (t *Transaction) CancelScheduled(n Node, sequences []int64) error {
	step := shard.CommandStep(machine.Cancel{Path: n.address.Path, Numbers: sequences})
	return t.add(addition{need: need{n.address, sas.Send}, step: step, size: 8 * len(sequences)}, n.canSchedule())
}

// end closes the transaction to more operations, and returns what it held.
func (t *Transaction) end() (steps []shard.Step, refusal error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	steps, refusal = t.steps, t.refusal
	t.discard()
	t.refusal = fault.NotAllowed.Errorf("the transaction has ended")
	return steps, refusal
}

// Rollback drops the transaction. The messages that it would have settled stay locked.
func (t *Transaction) Rollback() { _, _ = t.end() }

// Commit calls done once the transaction is durable, or with the reason why
// none of it took effect. Only [fault.Busy] leaves that in doubt.
func (t *Transaction) Commit(done func(error)) {
	steps, err := t.end()
	for n := range t.rights {
		err = cmp.Or(err, t.caller.authorize(n.address, n.right))
	}
	if err != nil {
		done(err)
		return
	}
	t.caller.ns.shard.Transact(steps, done)
}
