// Package fault names the ways in which a request can be refused. Every layer
// returns these, and each front end turns them into its protocol's own form.
package fault

import (
	"errors"
	"fmt"
	"net/http"
)

// Condition is an AMQP error condition. It is also an error, so that callers
// can write errors.Is(err, fault.NotFound).
type Condition string

// The conditions that Service Bus's SDKs understand.
const (
	NotFound        Condition = "amqp:not-found"
	Unauthorized    Condition = "amqp:unauthorized-access"
	NotAllowed      Condition = "amqp:not-allowed"
	NotImplemented  Condition = "amqp:not-implemented"
	Internal        Condition = "amqp:internal-error"
	QuotaExceeded   Condition = "amqp:resource-limit-exceeded"
	TooLarge        Condition = "amqp:link:message-size-exceeded"
	Detached        Condition = "amqp:link:detach-forced"
	Busy            Condition = "com.microsoft:server-busy"
	Timeout         Condition = "com.microsoft:timeout"
	Disabled        Condition = "com.microsoft:entity-disabled"
	AlreadyExists   Condition = "com.microsoft:entity-already-exists"
	BadArgument     Condition = "com.microsoft:argument-error"
	MessageNotFound Condition = "com.microsoft:message-not-found"
	LockLost        Condition = "com.microsoft:message-lock-lost"
	SessionLockLost Condition = "com.microsoft:session-lock-lost"
	SessionHeld     Condition = "com.microsoft:session-cannot-be-locked"
)

// The conditions of AMQP's transactions.
const (
	RolledBack         Condition = "amqp:transaction:rollback"
	TransactionTimeout Condition = "amqp:transaction:timeout"
	NoSuchTransaction  Condition = "amqp:transaction:unknown-id"
)

// The conditions that only a paired sender or a syphon can meet.
const (
	// OutOfTurn refuses a stamped send whose predecessor has not been seen.
	OutOfTurn Condition = "twinbus:out-of-turn"
	// StaleCatalog is a secondary's refusal that the primary might not share,
	// because the secondary's copy of the catalog may be out of date.
	StaleCatalog Condition = "twinbus:stale-catalog"
	// Revoked refuses a send that was parked after its key lost the right to send.
	Revoked Condition = "twinbus:key-revoked"
)

func (c Condition) Error() string { return string(c) }

// Errorf makes an error of this condition.
func (c Condition) Errorf(format string, args ...any) error {
	return &Error{Condition: c, Text: fmt.Sprintf(format, args...)}
}

// Status is the HTTP status that goes with the condition.
func (c Condition) Status() int {
	switch c {
	case NotAllowed, Disabled, BadArgument, RolledBack, TransactionTimeout, NoSuchTransaction:
		return http.StatusBadRequest
	case Unauthorized, Revoked:
		return http.StatusUnauthorized
	case QuotaExceeded, TooLarge:
		return http.StatusForbidden
	case NotFound, MessageNotFound:
		return http.StatusNotFound
	case Timeout:
		return http.StatusRequestTimeout
	case AlreadyExists, OutOfTurn:
		return http.StatusConflict
	case LockLost, SessionLockLost, SessionHeld:
		return http.StatusGone
	case NotImplemented:
		return http.StatusNotImplemented
	case Busy, Detached, StaleCatalog:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

// Error is a refusal, with words for the person who will read it.
type Error struct {
	Condition Condition
	Text      string
}

func (e *Error) Error() string { return e.Text }

func (e *Error) Unwrap() error { return e.Condition }

// Of returns err's condition, which is [Internal] unless err names one.
func Of(err error) Condition {
	if condition, ok := errors.AsType[Condition](err); ok {
		return condition
	}
	return Internal
}

// NoSuchEntity is the [NotFound] error for an entity. The Java and JavaScript
// SDKs recognise it by these exact words.
func NoSuchEntity(name string) error {
	return NotFound.Errorf("The messaging entity '%s' could not be found.", name)
}
