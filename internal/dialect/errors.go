package dialect

import (
	"context"
	"errors"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/fault"
)

// condition names a failure for the client, and counts it.
func (s *Server) condition(err error) fault.Condition {
	condition := fault.Of(err)
	if condition == fault.Internal {
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			condition = fault.Timeout
		case errors.Is(err, context.Canceled):
			condition = fault.Busy
		default:
			s.logger.Error("an AMQP request failed", "error", err)
		}
	}
	s.refusals.WithLabelValues(string(condition)).Inc()
	return condition
}

// Refusal is the error for a refused link or a rejected delivery.
func (s *Server) Refusal(err error) *amqp.Error {
	condition := s.condition(err)
	if condition == fault.BadArgument {
		condition = fault.NotAllowed // the Go SDK would reconnect and try the same again
	}
	return &amqp.Error{Condition: string(condition), Description: err.Error()}
}

// Eviction is the error that ends a link which was working.
func (s *Server) Eviction(err error) *amqp.Error {
	reason := s.Refusal(err)
	if condition := fault.Condition(reason.Condition); condition == fault.Busy || condition == fault.Timeout {
		reason.Condition = amqp.DetachForced // the Go SDK would retry on the dead link
	}
	return reason
}

// Settle gives the verdict on a send or a settlement.
func (s *Server) Settle(d amqp.Delivery, err error) {
	switch {
	case err == nil:
		d.Settle(amqp.State{Outcome: amqp.Accepted})
	case d.Settled(): // the only way to tell a sender that expects no answer is to detach it
		d.Settle(amqp.State{Outcome: amqp.Rejected, Error: s.Eviction(err)})
	default:
		d.Settle(amqp.State{Outcome: amqp.Rejected, Error: s.Refusal(err)})
	}
}
