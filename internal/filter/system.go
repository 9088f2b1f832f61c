package filter

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
)

// systemProperty is a name in the sys scope.
type systemProperty struct {
	name string
	get  func(*evaluation) value

	// set is nil for a property that actions cannot change. It is given null,
	// or a value of this kind.
	set  func(*evaluation, value) (message.Edits, error)
	kind valueKind
}

var systemProperties = []*systemProperty{
	fieldProperty("MessageId", message.ID),
	fieldProperty("CorrelationId", message.CorrelationID),
	fieldProperty("Label", message.Subject),
	fieldProperty("To", message.To),
	fieldProperty("ReplyTo", message.ReplyTo),
	fieldProperty("SessionId", message.SessionID),
	fieldProperty("ReplyToSessionId", message.ReplyToSessionID),
	fieldProperty("ContentType", message.ContentType),
	{name: "TimeToLive", get: timeToLive, set: setTimeToLive, kind: span},
	annotationProperty("PartitionKey", message.AnnotationPartitionKey),
	annotationProperty("ViaPartitionKey", message.AnnotationViaPartitionKey),
	annotationProperty("ScheduledEnqueueTimeUtc", message.AnnotationScheduledAt),
	{name: "EnqueuedTimeUtc", get: func(e *evaluation) value { return value{kind: moment, n: e.EnqueuedAt} }},
	{name: "SequenceNumber", get: func(e *evaluation) value { return value{kind: integer, n: e.Sequence} }},
	{name: "Size", get: func(e *evaluation) value { return value{kind: integer, n: int64(e.Size)} }},
	{name: "DeliveryCount", get: func(*evaluation) value { return value{kind: integer} }},
}

func findSystemProperty(name string) (*systemProperty, error) {
	names := make([]string, len(systemProperties))
	for i, p := range systemProperties {
		if names[i] = p.name; strings.EqualFold(p.name, name) {
			return p, nil
		}
	}
	return nil, fmt.Errorf("there is no system property %.40q; there are %s", name, strings.Join(names, ", "))
}

func fieldProperty(name string, field message.Field) *systemProperty {
	return &systemProperty{
		name: name,
		kind: text,
		get:  func(e *evaluation) value { return fieldText(read(e.message.Field(field))) },
		set: func(_ *evaluation, v value) (message.Edits, error) {
			length := utf8.RuneCount(v.bytes)
			if (field == message.ID || field == message.SessionID) && length > message.MaxIDLength {
				return "", fmt.Errorf("sys.%s would have %d characters, limit %d", name, length, message.MaxIDLength)
			}
			return message.Edits("").SetField(field, fieldEncoding(field, v)), nil
		},
	}
}

// fieldText makes a string of an id that was sent as a number, a uuid or bytes.
func fieldText(v value) value {
	if v.kind == blob {
		return value{kind: text, bytes: v.bytes}
	}
	written, _ := asText(v)
	return written
}

func fieldEncoding(field message.Field, v value) any {
	if field == message.ContentType && v.kind == text {
		return codec.Symbol(v.bytes) // as AMQP requires
	}
	return v.amqp()
}

func annotationProperty(name, annotation string) *systemProperty {
	return &systemProperty{name: name, get: func(e *evaluation) value { return read(e.message.Annotations.Get(annotation)) }}
}

func timeToLive(e *evaluation) value {
	if ms, limited := e.message.TimeToLive(); limited {
		return value{kind: span, n: ms}
	}
	return value{kind: span, n: int64(entity.Never)}
}

func setTimeToLive(e *evaluation, v value) (message.Edits, error) {
	switch {
	case v.kind == null || v.n >= int64(entity.Never):
		v.n = int64(entity.Never)
	case v.n <= 0:
		return "", errors.New("sys.TimeToLive must be above zero")
	}
	edits := message.Edits("").SetTimeToLive(v.n)
	if v.n >= math.MaxUint32 {
		// The header tops out at 49 days; a longer life shows only in the timestamps.
		edits = edits.SetField(message.CreationTime, time.UnixMilli(e.EnqueuedAt)).SetField(message.ExpiryTime, time.UnixMilli(e.EnqueuedAt+v.n))
	}
	return edits, nil
}
