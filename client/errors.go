package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/stream"
)

// ErrOutcomeUnknown marks a failed send that may be enqueued all the same,
// because an attempt at it went unanswered. It comes together with one of the
// causes below, or with a context's error. A failure without it was not enqueued.
var ErrOutcomeUnknown = failover.ErrOutcomeUnknown

// The causes of a failed send, for [errors.Is].
var (
	ErrUnauthorized = errors.New("the credential may not send to the entity")
	ErrNotFound     = errors.New("the entity does not exist")
	ErrDisabled     = errors.New("the entity is disabled")
	ErrTooLarge     = azservicebus.ErrMessageTooLarge
	// ErrInvalid is a message that can never be sent as it is, such as one with
	// no session id for an entity that needs it.
	ErrInvalid = errors.New("the message is invalid")
	// ErrNotScheduled is a cancellation that came too late, or named no message.
	ErrNotScheduled = errors.New("the message is not scheduled")
	// ErrFull is a full entity or, during an outage, a full transfer queue.
	ErrFull = errors.New("the entity is full")
	// ErrUnconfirmed is a refusal by the secondary that the primary, which
	// cannot be asked, might not share.
	ErrUnconfirmed = errors.New("the secondary refused the send by a catalog that may be out of date")
	ErrUnavailable = failover.ErrUnavailable
	// ErrBacklogUnreachable refuses a send that would overtake messages which
	// are parked on a secondary that is down.
	ErrBacklogUnreachable = failover.ErrBacklogUnreachable
	ErrClosed             = paired.ErrClosed
)

// The causes that an [Event] or a [State] may give, besides a broker's own errors.
var (
	ErrForced  = failover.ErrForced
	ErrStalled = failover.ErrStalled
)

// meaning is what a cause tells a caller.
type meaning struct {
	cause     error
	sentinel  error
	code      azservicebus.Code
	retryable bool
}

// meanings are tried in order.
var meanings = []meaning{
	{fault.Unauthorized, ErrUnauthorized, azservicebus.CodeUnauthorizedAccess, false},
	{fault.Revoked, ErrUnauthorized, azservicebus.CodeUnauthorizedAccess, false},
	{fault.NotFound, ErrNotFound, azservicebus.CodeNotFound, false},
	{fault.Disabled, ErrDisabled, "", false},
	{fault.TooLarge, ErrTooLarge, "", false},
	{fault.NotAllowed, ErrInvalid, "", false},
	{fault.BadArgument, ErrInvalid, "", false},
	{fault.NotImplemented, ErrInvalid, "", false},
	{fault.MessageNotFound, ErrNotScheduled, azservicebus.CodeNotFound, false},
	{fault.QuotaExceeded, ErrFull, "", true},
	{fault.StaleCatalog, ErrUnconfirmed, "", true},
	{ErrSpoolFull, ErrSpoolFull, "", true},
	{ErrClosed, ErrClosed, azservicebus.CodeClosed, false},
	{ErrBacklogUnreachable, ErrBacklogUnreachable, azservicebus.CodeConnectionLost, true},
	{ErrUnavailable, ErrUnavailable, azservicebus.CodeConnectionLost, true},
	{context.Canceled, context.Canceled, "", false},
	{context.DeadlineExceeded, context.DeadlineExceeded, "", true},
	{fault.Timeout, ErrUnavailable, azservicebus.CodeTimeout, true},
}

var otherTrouble = meaning{nil, ErrUnavailable, azservicebus.CodeConnectionLost, true}

// Error is a failed send. Test it with [errors.Is] and the variables of this
// package. Where the SDK has a code for the cause, [errors.As] also finds an
// [*azservicebus.Error] in it.
type Error struct {
	// Path is the queue or topic.
	Path string

	err     error
	meaning meaning
}

func newError(path string, err error) *Error { return &Error{path, err, meaningOf(err)} }

func meaningOf(err error) meaning {
	for _, m := range meanings {
		if errors.Is(err, m.cause) {
			return m
		}
	}
	return otherTrouble
}

// named lets callers test a broker's refusal against this package's variables,
// where it is the cause of an [Event] or a [State].
func named(cause error) error {
	if !stream.IsVerdict(cause) {
		return cause
	}
	return fmt.Errorf("%w: %w", meaningOf(cause).sentinel, cause)
}

func (e *Error) Error() string { return fmt.Sprintf("send to %q: %v", e.Path, e.err) }

func (e *Error) Unwrap() []error {
	if e.meaning.code == "" {
		return []error{e.err, e.meaning.sentinel}
	}
	return []error{e.err, e.meaning.sentinel, &azservicebus.Error{Code: e.meaning.code}}
}

// Retryable reports whether err is a failure that may pass by itself, so that
// the same send could succeed later. A retry is a new send: after
// [ErrOutcomeUnknown] it may enqueue the message a second time.
func Retryable(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.meaning.retryable
}
