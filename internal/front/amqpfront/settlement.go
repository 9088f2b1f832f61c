package amqpfront

import (
	"slices"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

const deadLetterCondition = "com.microsoft:dead-letter"

// settle applies the client's outcome. Success is confirmed as accepted whatever
// that was, since SDKs read an echoed rejection as a failure to dead-letter.
func (r *receiver) settle(d amqp.Delivery, state amqp.State) {
	s := namespace.Settlement{Token: swapGUID(d.Tag)}
	switch state.Outcome {
	case amqp.Accepted:
		s.Outcome = namespace.Complete
	case amqp.Released:
		s.Outcome = namespace.Release
	case amqp.Rejected:
		s.Outcome, s.Edits = namespace.DeadLetter, rejectionEdits(state.Error)
	case amqp.Modified, amqp.NoOutcome:
		if s.Outcome, s.Edits = namespace.Abandon, s.Edits.SetProperties(state.Annotations); state.UndeliverableHere {
			s.Outcome = namespace.Defer
		}
	}
	if d.Transaction() != "" {
		r.settleWithin(d, s)
		return
	}
	server := r.conn.server
	r.source.Settle(s, func(err error) { server.Settle(d, err) })
}

func rejectionEdits(rejection *amqp.Error) message.Edits {
	switch {
	case rejection == nil:
		return ""
	case rejection.Condition != deadLetterCondition: // from a client that knows nothing of Service Bus
		return deadLetterEdits(rejection.Info, rejection.Condition, rejection.Description)
	}
	info := rejection.Info
	return deadLetterEdits(info, info.Get(message.PropertyDeadLetterReason), info.Get(message.PropertyDeadLetterDescription))
}

// deadLetterEdits sets the properties, then the reason and description if they are given.
func deadLetterEdits(properties codec.Map, reason, description any) message.Edits {
	var edits message.Edits
	edits = edits.SetProperties(slices.DeleteFunc(slices.Clone(properties), func(p codec.Pair) bool {
		name, _ := codec.Text(p.Key)
		return name == message.PropertyDeadLetterReason || name == message.PropertyDeadLetterDescription
	}))
	if text, given := codec.Text(reason); given {
		edits = edits.SetProperty(message.PropertyDeadLetterReason, text)
	}
	if text, given := codec.Text(description); given {
		edits = edits.SetProperty(message.PropertyDeadLetterDescription, text)
	}
	return edits
}
