package stream

import (
	"errors"
	"slices"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// Envelope is one transfer: some sends of one stream, with their encoded
// messages in order.
type Envelope struct {
	Stamps   Stamps
	Messages [][]byte
}

// Size is the length of the envelope's messages together.
func (e *Envelope) Size() int { return sizeOf(e.Messages) }

func sizeOf(messages [][]byte) (n int) {
	for _, m := range messages {
		n += len(m)
	}
	return n
}

// ErrNotSent marks the failure of an attempt that never left this process, and
// so cannot arrive late.
var ErrNotSent = errors.New("not sent")

var verdicts = []fault.Condition{
	fault.Unauthorized, fault.NotFound, fault.TooLarge, fault.QuotaExceeded, fault.Disabled,
	fault.NotAllowed, fault.BadArgument, fault.NotImplemented, fault.MessageNotFound,
	fault.StaleCatalog, fault.Revoked,
}

// IsVerdict reports whether err is a working broker's refusal of a request on
// its merits. Any other error says only that the broker is in trouble.
func IsVerdict(err error) bool { return err != nil && slices.Contains(verdicts, fault.Of(err)) }

// HasSession reports whether any of the encoded messages has a session id.
func HasSession(messages [][]byte) bool {
	return slices.ContainsFunc(messages, func(encoded []byte) bool {
		m := message.View(encoded)
		_, ok := m.Text(message.SessionID)
		return ok
	})
}

// CheckBatch checks the messages of one send. It bounds the count as well,
// since empty messages pass any limit on size.
func CheckBatch(messages [][]byte) error {
	if len(messages) > MaxMessages {
		return fault.TooLarge.Errorf("the batch holds %d messages, limit %d; split it", len(messages), MaxMessages)
	}
	for i, encoded := range messages {
		m, err := message.Parse(encoded)
		if err == nil {
			err = m.Check()
		}
		if err != nil {
			return fault.Of(err).Errorf("message %d of the batch: %v", i+1, err)
		}
	}
	return nil
}
