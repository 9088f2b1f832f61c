package amqp

import (
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Role is what one end of a link does.
type Role uint8

// The roles.
const (
	Sender Role = iota
	Receiver
)

func (r Role) opposite() Role { return 1 - r }

func (f *fields) role() Role {
	receives, present := f.items.Next().Bool()
	if f.bad = f.bad || !present; receives {
		return Receiver
	}
	return Sender
}

// SendMode says whether a link's sender settles messages before it sends them.
type SendMode uint8

// The sender's modes.
const (
	SendUnsettled SendMode = iota
	SendSettled
	SendMixed
)

// Attach is one end's description of a link.
type Attach struct {
	Name     string
	Role     Role
	SendMode SendMode
	// SettleSecond means that the receiver waits for the sender to confirm each outcome.
	SettleSecond   bool
	Source, Target *Terminus
	// MaxMessageSize, on a receiver, is enforced by the engine. Zero is no limit.
	MaxMessageSize uint64
	// Properties has [codec.Symbol] keys. In every map that comes from a peer, a
	// list, map or array is left as a [codec.Raw].
	Properties codec.Map

	initialCount uint32
}

// Terminus is a link's source or target.
type Terminus struct {
	Address string
	// Filter, on a source, has [codec.Symbol] keys.
	Filter codec.Map
	// Coordinator marks a target that controls transactions, and has no address.
	Coordinator bool
}

// Node returns the terminus that the link leads to or from, as opposed to the
// one at the end that this describes. It is nil in an answer that refuses.
func (a *Attach) Node() *Terminus { return a.terminus(a.Role.opposite()) }

func (a *Attach) terminus(at Role) *Terminus {
	if at == Sender {
		return a.Source
	}
	return a.Target
}

// Answer returns the description that agrees to this one. It keeps no filter,
// as an answer names only those that are in force.
func (a *Attach) Answer() Attach {
	answer := Attach{Name: a.Name, Role: a.Role.opposite(), SendMode: a.SendMode, SettleSecond: a.SettleSecond, Target: a.Target}
	if a.Source != nil {
		answer.Source = &Terminus{Address: a.Source.Address}
	}
	return answer
}

func (f *fields) attach() (a Attach, handle uint32) {
	a.Name, handle, a.Role = f.text(), f.mandatory(), f.role()
	mode, present := f.number(uint64(SendMixed))
	if a.SendMode = SendMode(mode); !present {
		a.SendMode = SendMixed
	}
	second, _ := f.number(1)
	a.SettleSecond, a.Source, a.Target = second == 1, f.terminus(), f.terminus()
	f.skip(2)
	a.initialCount = f.uintOr(0)
	a.MaxMessageSize, _ = f.number(math.MaxUint64)
	f.skip(2)
	a.Properties = f.pairs()
	return a, handle
}

func (f *fields) terminus() *Terminus {
	inner, present := f.composite()
	if !present {
		return nil
	}
	t := new(Terminus)
	switch inner.code {
	case sourceCode:
		t.Address = inner.text()
		inner.skip(6)
		t.Filter = inner.pairs()
	case targetCode:
		t.Address = inner.text()
	case coordinatorCode:
		t.Coordinator = true
	default:
		inner.bad = true
	}
	f.bad = f.bad || inner.bad
	return t
}

func (l *Link) writeAttach(a Attach) {
	var source, target, initialCount, maxSize any
	if a.Source != nil {
		source = described(sourceCode, orNull(a.Source.Address), nil, nil, nil, nil, nil, nil, orNull(a.Source.Filter))
	}
	if a.Target != nil && a.Target.Coordinator {
		target = described(coordinatorCode, coordinatorCapabilities)
	} else if a.Target != nil {
		target = described(targetCode, orNull(a.Target.Address))
	}
	if l.role == Sender {
		initialCount = uint32(0)
	}
	if a.MaxMessageSize > 0 {
		maxSize = a.MaxMessageSize
	}
	var second uint8
	if a.SettleSecond {
		second = 1
	}
	l.announced = true
	l.conn.write(l.session.channel, attachCode, l.name, l.handle, l.role == Receiver, uint8(a.SendMode), second,
		source, target, nil, nil, initialCount, maxSize, nil, nil, orNull(a.Properties))
}
