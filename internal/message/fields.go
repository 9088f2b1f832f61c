package message

import (
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Field is a position in the properties section.
type Field uint8

// The fields, under their Service Bus names where those differ from AMQP's.
const (
	ID Field = iota
	UserID
	To
	Subject
	ReplyTo
	CorrelationID
	ContentType
	ContentEncoding
	ExpiryTime
	CreationTime
	SessionID
	GroupSequence
	ReplyToSessionID

	fieldCount = iota
)

// Positions in the header section.
const (
	headerDurable = iota
	headerPriority
	headerTTL
)

// Annotations that a sender sets.
const (
	AnnotationScheduledAt     = "x-opt-scheduled-enqueue-time"
	AnnotationPartitionKey    = "x-opt-partition-key"
	AnnotationViaPartitionKey = "x-opt-via-partition-key"
)

// Annotations that the broker sets, in place of any that a sender supplied.
const (
	annotationSequence         = "x-opt-sequence-number"
	annotationEnqueueSequence  = "x-opt-enqueue-sequence-number"
	annotationEnqueuedAt       = "x-opt-enqueued-time"
	annotationLockedUntil      = "x-opt-locked-until"
	annotationState            = "x-opt-message-state"
	annotationPartitionID      = "x-opt-partition-id"
	annotationLockToken        = "x-opt-lock-token" //nolint:gosec // an annotation's name
	AnnotationDeadLetterSource = "x-opt-deadletter-source"
)

// Application properties that say why a message was dead-lettered.
const (
	PropertyDeadLetterReason      = "DeadLetterReason"
	PropertyDeadLetterDescription = "DeadLetterErrorDescription"
)

// Field returns a field of the properties section, or null.
func (m *Message) Field(f Field) codec.Raw { return item(m.Properties, int(f)) }

// Text returns a field that is a string or a symbol, and whether it is set.
func (m *Message) Text(f Field) ([]byte, bool) { return m.Field(f).Text() }

// HasContentType reports whether the message's content type is exactly this.
func (m *Message) HasContentType(contentType string) bool {
	text, _ := m.Text(ContentType)
	return string(text) == contentType
}

// TimeToLive returns the sender's limit on the message's life, in milliseconds.
func (m *Message) TimeToLive() (ms int64, limited bool) {
	ttl, ok := item(m.Header, headerTTL).Uint()
	switch {
	case !ok || ttl == 0:
		return 0, false
	case ttl < math.MaxUint32:
		return int64(ttl), true
	}
	// The header tops out at 49 days; a longer life shows only in the timestamps.
	created, hasCreation := m.Field(CreationTime).Timestamp()
	expires, hasExpiry := m.Field(ExpiryTime).Timestamp()
	if hasCreation && hasExpiry && expires < lastMoment {
		return max(expires-created, math.MaxUint32), true
	}
	return 0, false
}

// ScheduledAt returns when the sender wants the message enqueued, in Unix
// milliseconds, or 0.
func (m *Message) ScheduledAt() int64 {
	at, _ := m.Annotations.Get(AnnotationScheduledAt).Timestamp()
	return at
}

func item(list codec.Items, position int) codec.Raw {
	for ; position > 0 && len(list) > 0; position-- {
		list.Next()
	}
	return list.Next()
}
