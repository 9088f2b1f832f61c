package gateway

import (
	"errors"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

// forSDK gives the failure of a paired send a condition that stock SDKs know,
// and that they retry only if a retry could succeed.
func forSDK(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, failover.ErrOutcomeUnknown):
		return fault.Timeout.Errorf("%v", err) // the one condition that they take to leave doubt
	case errors.Is(err, fault.Revoked):
		return fault.Unauthorized.Errorf("%v", err)
	case stream.IsVerdict(err) && !errors.Is(err, fault.StaleCatalog):
		return err
	}
	return fault.Busy.Errorf("%v", err)
}

// fromHome keeps the broker's own refusal of a link or a request. Anything else
// means that home is out of reach.
func fromHome(err error) error {
	if _, worded := errors.AsType[fault.Condition](err); worded || err == nil {
		return err
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Condition != amqp.ConnectionForced {
		return &fault.Error{Condition: fault.Condition(refusal.Condition), Text: refusal.Description}
	}
	return fault.Busy.Errorf("the namespace's home region cannot be reached, and only plain sends can do without it: %v", err)
}
