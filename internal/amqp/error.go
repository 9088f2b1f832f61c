package amqp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// ErrClosed is why a link, session or connection ended when nothing went wrong.
var ErrClosed = errors.New("amqp: closed")

// The standard conditions that the engine raises itself.
const (
	ConnectionForced  = "amqp:connection:forced"
	DecodeError       = "amqp:decode-error"
	DetachForced      = "amqp:link:detach-forced"
	FrameSizeTooSmall = "amqp:frame-size-too-small"
	FramingError      = "amqp:connection:framing-error"
	HandleInUse       = "amqp:session:handle-in-use"
	IllegalState      = "amqp:illegal-state"
	InvalidField      = "amqp:invalid-field"
	MessageTooLarge   = "amqp:link:message-size-exceeded"
	NotImplemented    = "amqp:not-implemented"
	ResourceLimit     = "amqp:resource-limit-exceeded"
	TransferLimit     = "amqp:link:transfer-limit-exceeded"
	UnattachedHandle  = "amqp:session:unattached-handle"
	Unauthorized      = "amqp:unauthorized-access"
)

// Error is an error as it travels on the wire.
type Error struct {
	Condition   string
	Description string
	Info        codec.Map
}

// Errorf makes an [Error].
func Errorf(condition, format string, args ...any) *Error {
	return &Error{Condition: condition, Description: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Condition + ": " + e.Description }

// cause is why something ended that was closed with e, which may be nil.
func (e *Error) cause() error {
	if e == nil {
		return ErrClosed
	}
	return e
}

// appendError cuts the description short if the peer's frames are too small for it.
func (c *Conn) appendError(b []byte, e *Error) []byte {
	if e == nil {
		return codec.AppendNull(b)
	}
	text := e.Description[:min(len(e.Description), c.peerFrameSize-minFrameSize/4)]
	return codec.Append(b, described(errorCode, codec.Symbol(e.Condition), strings.ToValidUTF8(text, ""), orNull(e.Info)))
}

func (f *fields) error() *Error {
	inner, present := f.composite()
	if !present {
		return nil
	}
	e := &Error{Condition: inner.text(), Description: inner.text(), Info: inner.pairs()}
	f.bad = f.bad || inner.bad || inner.code != errorCode
	return e
}
