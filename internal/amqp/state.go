package amqp

import "github.com/twinbus/twinbus/internal/amqp/codec"

// Outcome is the end that a delivery came to.
type Outcome uint8

// The outcomes, numbered by their descriptors.
const (
	// NoOutcome is the state of a delivery that was settled without one.
	NoOutcome Outcome = 0
	Accepted  Outcome = 0x24
	Rejected  Outcome = 0x25
	Released  Outcome = 0x26
	Modified  Outcome = 0x27
	// Declared is a coordinator's answer that names a new transaction.
	Declared Outcome = 0x33
)

// State is an outcome and what comes with it.
type State struct {
	Outcome Outcome
	// Error may come with [Rejected].
	Error *Error
	// These come with [Modified].
	Failed, UndeliverableHere bool
	Annotations               codec.Map
	// Transaction, if set, is the one that the outcome depends on, or the one [Declared].
	Transaction string
}

func (f *fields) state() (state State) {
	inner, _ := f.composite()
	switch inner.code {
	case uint64(Accepted), uint64(Released):
		state.Outcome = Outcome(inner.code)
	case uint64(Rejected):
		state = State{Outcome: Rejected, Error: inner.error()}
	case uint64(Modified):
		state = State{Outcome: Modified, Failed: inner.flag(), UndeliverableHere: inner.flag(), Annotations: inner.pairs()}
	case uint64(Declared):
		state = State{Outcome: Declared, Transaction: inner.transaction()}
	case transactionalCode:
		id := inner.transaction()
		state = inner.state()
		state.Transaction = id
	default:
		return State{}
	}
	f.bad = f.bad || inner.bad
	return state
}

func (c *Conn) appendState(b []byte, state State) []byte {
	if id := state.Transaction; id != "" && state.Outcome != Declared {
		state.Transaction = ""
		b, list := codec.BeginList(codec.AppendDescriptor(b, transactionalCode))
		return codec.End(c.appendState(codec.AppendBinary(b, []byte(id)), state), list, 2)
	}
	if state.Outcome == NoOutcome {
		return codec.AppendNull(b)
	}
	b, list := codec.BeginList(codec.AppendDescriptor(b, uint64(state.Outcome)))
	switch state.Outcome {
	case Rejected:
		return codec.End(c.appendError(b, state.Error), list, 1)
	case Modified:
		b = codec.AppendBool(codec.AppendBool(b, state.Failed), state.UndeliverableHere)
		return codec.End(codec.Append(b, orNull(state.Annotations)), list, 3)
	case Declared:
		return codec.End(codec.AppendBinary(b, []byte(state.Transaction)), list, 1)
	default:
		return codec.End(b, list, 0)
	}
}
