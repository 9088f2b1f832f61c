package message

import (
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Sequence is the number that a broker gave a delivered message.
func (m *Message) Sequence() (int64, bool) { return m.Annotations.Get(annotationSequence).Int() }

// EnqueuedAt is when a broker took a delivered message, in Unix milliseconds.
func (m *Message) EnqueuedAt() int64 {
	at, _ := m.Annotations.Get(annotationEnqueuedAt).Timestamp()
	return at
}

// State is where a peeked message is in its life.
func (m *Message) State() State {
	state, _ := m.Annotations.Get(annotationState).Int()
	return State(state)
}

// Onward undoes what a broker added to a delivered message, so that it can be
// sent to another. Its time to live becomes what is left of it at now; if that
// is nothing, the message is not alive.
func (m *Message) Onward(now int64) (encoded []byte, alive bool) {
	onward := Message{Application: m.Application, Body: m.Body}
	for key, value := range m.Annotations.Pairs() {
		switch name, _ := key.Text(); string(name) {
		case annotationSequence, annotationEnqueueSequence, annotationEnqueuedAt, annotationState,
			annotationLockedUntil, annotationPartitionID, annotationLockToken, AnnotationDeadLetterSource:
		default:
			onward.Annotations = append(append(onward.Annotations, key...), value...)
		}
	}
	onward.Header = codec.AppendRaw(codec.AppendRaw(nil, item(m.Header, headerDurable)), item(m.Header, headerPriority))

	expires, limited := m.expiresAt()
	left := expires - now
	if limited {
		onward.Header = codec.AppendUint(onward.Header, uint32(min(max(left, 1), math.MaxUint32)))
	}
	long := limited && left >= math.MaxUint32 // it shows only as the span between two timestamps
	properties := make([]byte, 0, len(m.Properties)+32)
	for f, rest := ID, m.Properties; len(rest) > 0 || long && f <= CreationTime; f++ {
		switch value := rest.Next(); {
		case f == ExpiryTime && long:
			properties = codec.AppendTimestamp(properties, expires)
		case f == CreationTime && long:
			properties = codec.AppendTimestamp(properties, now)
		case f == ExpiryTime:
			properties = codec.AppendNull(properties)
		default:
			properties = codec.AppendRaw(properties, value)
		}
	}
	onward.Properties = properties
	size := len(onward.Annotations) + len(properties) + len(m.Application) + len(m.Body) + 64
	return onward.Append(make([]byte, 0, size)), !limited || left > 0
}

// farOff is how brokers' various ways of saying "never" are told from a real expiry: a thousand years.
const farOff = 1000 * 365 * 24 * 3600 * 1000

func (m *Message) expiresAt() (at int64, limited bool) {
	if ttl, ok := item(m.Header, headerTTL).Uint(); !ok || ttl == 0 {
		return 0, false
	} else if ttl < math.MaxUint32 {
		return m.EnqueuedAt() + int64(ttl), true
	}
	at, limited = m.Field(ExpiryTime).Timestamp()
	return at, limited && at < m.EnqueuedAt()+farOff
}
