package amqpfront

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
	s.metrics.refusals.WithLabelValues(string(condition)).Inc()
	return condition
}

// refusal is the error for a refused link or a rejected delivery.
func (s *Server) refusal(err error) *amqp.Error {
	condition := s.condition(err)
	if condition == fault.BadArgument {
		condition = fault.NotAllowed // the Go SDK would reconnect and try the same again
	}
	return &amqp.Error{Condition: string(condition), Description: err.Error()}
}

// eviction is the error that ends a link which was working.
func (s *Server) eviction(err error) *amqp.Error {
	reason := s.refusal(err)
	if condition := fault.Condition(reason.Condition); condition == fault.Busy || condition == fault.Timeout {
		reason.Condition = amqp.DetachForced // the Go SDK would retry on the dead link
	}
	return reason
}

// settle gives the namespace's verdict on a send or a settlement.
func (s *Server) settle(d amqp.Delivery, err error) {
	switch {
	case err == nil:
		d.Settle(amqp.State{Outcome: amqp.Accepted})
	case d.Settled(): // the only way to tell a sender that expects no answer is to detach it
		d.Settle(amqp.State{Outcome: amqp.Rejected, Error: s.eviction(err)})
	default:
		d.Settle(amqp.State{Outcome: amqp.Rejected, Error: s.refusal(err)})
	}
}
