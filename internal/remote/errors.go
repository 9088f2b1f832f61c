package remote

import (
	"cmp"
	"errors"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
)

// Translate gives a go-amqp error its [fault.Condition]. A rejection, a refused
// attach and a detach keep the broker's own. The end of a session or connection
// is always [fault.Detached], as it is no verdict on any one request.
func Translate(err error) error {
	_, translated := errors.AsType[fault.Condition](err)
	_, connection := errors.AsType[*amqp.ConnError](err)
	_, session := errors.AsType[*amqp.SessionError](err)
	_, link := errors.AsType[*amqp.LinkError](err)
	refusal, refused := errors.AsType[*amqp.Error](err)
	switch {
	case translated:
		return err
	case connection || session || link && !refused:
		return lost(err)
	case refused:
		return &fault.Error{Condition: fault.Condition(refusal.Condition), Text: cmp.Or(refusal.Description, string(refusal.Condition))}
	}
	return err
}

// lostError is [fault.Detached] whatever its cause says, because fault.Of
// takes the first condition that it finds.
type lostError struct{ cause error }

func lost(cause error) error { return lostError{cause} }

func (e lostError) Error() string {
	text := e.cause.Error()
	if said, ok := errors.AsType[*amqp.Error](e.cause); ok && said.Description != "" {
		return strings.Replace(text, said.Error(), said.Description, 1) // go-amqp prints the whole struct
	}
	return text
}

func (e lostError) Unwrap() []error { return []error{fault.Detached, e.cause} }
