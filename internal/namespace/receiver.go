package namespace

import (
	"context"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/shard"
)

// The shard's terms, for front ends, which do not import it.
type (
	// Mode is how a receiver takes its messages.
	Mode = shard.Mode
	// Outcome is what becomes of a delivered message.
	Outcome = machine.Outcome
	// Settlement is a receiver's decision about a locked message.
	Settlement = dispatch.Settlement
)

// The modes and the outcomes.
const (
	PeekLock         = shard.PeekLock
	ReceiveAndDelete = shard.ReceiveAndDelete

	Complete   = machine.Complete
	Abandon    = machine.Abandon
	Defer      = machine.Defer
	DeadLetter = machine.DeadLetter
	Release    = machine.Release
)

// Receiver is a [shard.Receiver] with the rights that it relies on.
type Receiver struct {
	*shard.Receiver
	caller  *Caller
	address entity.Address
}

// OpenReceiver starts a receiver on a queue or subscription that has no sessions.
func (c *Caller) OpenReceiver(a entity.Address, mode Mode) (*Receiver, error) {
	return c.receiver(a, func(s *shard.Shard) (*shard.Receiver, error) { return s.OpenReceiver(a, mode) })
}

// AcceptSession starts a receiver that holds a session. With a nil id it waits,
// until ctx ends, for the next that has a message and no holder.
func (c *Caller) AcceptSession(ctx context.Context, a entity.Address, id *string, mode Mode) (*Receiver, error) {
	return c.receiver(a, func(s *shard.Shard) (*shard.Receiver, error) {
		switch {
		case id == nil:
			return s.AcceptNextSession(ctx, a, mode)
		case utf8.RuneCountInString(*id) > message.MaxIDLength:
			return nil, fault.NotAllowed.Errorf("the session id has %d characters, limit %d", utf8.RuneCountInString(*id), message.MaxIDLength)
		}
		return s.AcceptSession(a, *id, mode)
	})
}

func (c *Caller) receiver(a entity.Address, open func(*shard.Shard) (*shard.Receiver, error)) (*Receiver, error) {
	if err := c.reach(a, sas.Listen); err != nil {
		return nil, err
	}
	opened, err := open(c.ns.shard)
	if err != nil {
		return nil, err
	}
	r := &Receiver{opened, c, a}
	if err := r.Check(); err != nil { // the right may have gone during the wait
		r.Close()
		return nil, err
	}
	return r, nil
}

// reach checks a right at an address, and makes the transfer queue there if it is one.
func (c *Caller) reach(a entity.Address, right sas.Rights) error {
	if err := c.authorize(a, right); err != nil {
		return err
	}
	return c.ns.ensureTransferQueue(a.Path)
}

// Check reports why the receiver's link must end, if it must.
func (r *Receiver) Check() error {
	if err := r.caller.authorize(r.address, sas.Listen); err != nil {
		return err
	}
	return r.Err()
}
