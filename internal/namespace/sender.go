package namespace

import (
	"sync/atomic"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/shard"
)

// An envelope may be shared by many sends, and adds some bytes for each message.
const (
	sharedEnvelope   = 1 << 20
	envelopeOverhead = 2 << 20
)

// Sender sends to one queue or topic, or parks in one transfer queue.
type Sender struct {
	caller  *Caller
	address entity.Address
	maxSend int64
	// For a transfer queue: whose it is, and which destination the link is for.
	partner, parkFor string
	// via, if set, is the sender to the entity that this one's messages go by way of.
	via *Sender

	checked atomic.Uint64 // the namespace's generation at the last good check
}

// OpenSender checks that the caller may send to an address. For a transfer
// queue, parkFor may name the destination, so that it is checked up front.
func (c *Caller) OpenSender(a entity.Address, parkFor string) (*Sender, error) {
	s := &Sender{caller: c, address: a, parkFor: parkFor}
	if a.Subqueue != entity.Main {
		return nil, fault.NotAllowed.Errorf("%q is a dead-letter queue, and takes no sends", a)
	}
	partner, _, transfer := entity.SplitTransfer(a.Path)
	if transfer {
		s.partner = c.ns.partnerNamed(partner)
	}
	destination, err := s.check()
	if err == nil && transfer {
		err = c.ns.ensureTransferQueue(a.Path)
	}
	if err != nil {
		return nil, err
	}
	s.maxSend = destination.MaxMessageBytes()
	return s, nil
}

// Via returns a sender to another entity by way of this one's. What a disabled
// or full destination refuses goes to this entity's transfer dead-letter queue.
func (s *Sender) Via(destination entity.Address) (*Sender, error) {
	if _, _, transfer := entity.SplitTransfer(destination.Path); transfer || s.partner != "" {
		return nil, fault.NotAllowed.Errorf("a transfer queue cannot be part of a send via another entity")
	}
	onward, err := s.caller.OpenSender(destination, "")
	if err != nil {
		return nil, err
	}
	onward.via = s
	return onward, nil
}

// MaxSendSize is the destination's limit on one message or atomic batch.
func (s *Sender) MaxSendSize() int64 { return s.maxSend }

// MaxEnvelopeSize is the limit on one stamped envelope.
func (s *Sender) MaxEnvelopeSize() int64 { return max(s.maxSend, sharedEnvelope) + envelopeOverhead }

// KeepsStamps reports whether repeated sends are dropped, and order enforced.
func (s *Sender) KeepsStamps() bool { return !s.caller.ns.noStamps && s.via == nil }

// Check reports why the sender's link must end, if it must.
func (s *Sender) Check() error {
	_, err := s.check()
	return err
}

func (s *Sender) check() (destination entity.Description, err error) {
	n := s.caller.ns
	generation := n.generation()
	if s.partner != "" {
		destination, err = s.checkParking()
	} else if err = s.caller.authorize(s.address, sas.Send); err == nil {
		destination, err = n.destination(s.address.Path)
	}
	if err == nil && s.via != nil {
		err = s.via.Check()
	}
	if err == nil {
		s.checked.Store(generation)
	}
	return destination, err
}

func (n *Namespace) destination(path string) (d entity.Description, err error) {
	err = n.shard.View(func(m *machine.Machine) error {
		e, err := m.Find(path)
		if err != nil {
			return err
		}
		d = e.Description
		return machine.CheckDestination(&d)
	})
	return d, err
}

// Send sends one transfer: a message, or an envelope in [message.BatchFormat].
// It copies payload, and sends commit in the order of the calls. It calls done
// once, perhaps before it returns; done must not block.
func (s *Sender) Send(format uint32, payload []byte, done func(error)) {
	c, err := s.command(format, payload)
	switch {
	case err != nil:
		done(err)
	case s.via != nil:
		s.caller.ns.shard.Transact([]shard.Step{s.step(&c)}, done)
	default:
		s.caller.ns.shard.Enqueue(&c, done)
	}
}

// step is the send as a part of a transaction.
func (s *Sender) step(c *machine.Enqueue) shard.Step {
	if s.via != nil {
		return shard.CommandStep(&machine.Via{Entity: s.via.address.Path, Send: *c})
	}
	return shard.CommandStep(c)
}

func (s *Sender) command(format uint32, payload []byte) (machine.Enqueue, error) {
	c, err := s.read(format, payload)
	if err == nil && c.Stamps != nil && s.via != nil {
		err = fault.NotAllowed.Errorf("a paired send cannot go via another entity")
	}
	c.Path = entity.Fold(s.address.Path)
	return c, err
}

func (s *Sender) read(format uint32, payload []byte) (c machine.Enqueue, err error) {
	// The front end will end the link, but a revoked key must stop working at once.
	if s.checked.Load() != s.caller.ns.generation() {
		if err := s.Check(); err != nil {
			return c, err
		}
	}
	m, err := message.Parse(payload)
	switch {
	case err != nil:
		return c, err
	case format != 0 && format != message.BatchFormat:
		return c, fault.NotAllowed.Errorf("message format 0x%x is not supported", format)
	case s.partner != "":
		return s.park(format, &m)
	case format == message.BatchFormat:
		return s.caller.ns.unpack(&m)
	}
	return machine.Enqueue{Messages: [][]byte{payload}}, m.Check()
}
