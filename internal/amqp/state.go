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
)

// State is an outcome and what comes with it.
type State struct {
	Outcome Outcome
	// Error may come with [Rejected].
	Error *Error
	// These come with [Modified].
	Failed, UndeliverableHere bool
	Annotations               codec.Map
}

func (f *fields) state() State {
	inner, present := f.composite()
	if !present || inner.code < uint64(Accepted) || inner.code > uint64(Modified) {
		return State{}
	}
	state := State{Outcome: Outcome(inner.code)}
	switch state.Outcome {
	case Rejected:
		state.Error = inner.error()
	case Modified:
		state.Failed, state.UndeliverableHere, state.Annotations = inner.flag(), inner.flag(), inner.pairs()
	}
	f.bad = f.bad || inner.bad
	return state
}

func (c *Conn) appendState(b []byte, state State) []byte {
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
	default:
		return codec.End(b, list, 0)
	}
}
