package message

import (
	"cmp"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
)

// Service Bus's limits on a message's properties.
const (
	MaxIDLength   = 128      // characters in a message id, session id or partition key
	MaxProperties = 64 << 10 // bytes of annotations and properties together
)

type valueType struct {
	name  string
	holds func(codec.Raw) bool
}

var (
	textType      = valueType{"a string", func(v codec.Raw) bool { _, ok := v.Text(); return ok }}
	stringType    = valueType{"a string", codec.Raw.IsString}
	binaryType    = valueType{"binary", func(v codec.Raw) bool { _, ok := v.Binary(); return ok }}
	timestampType = valueType{"a timestamp", func(v codec.Raw) bool { _, ok := v.Timestamp(); return ok }}
	uintType      = valueType{"a uint", func(v codec.Raw) bool { _, ok := v.Decode().(uint32); return ok }}
	idType        = valueType{"a string, ulong, uuid or binary", isID}
)

var fields = [fieldCount]struct {
	name string
	valueType
}{
	{"message-id", idType}, {"user-id", binaryType}, {"to", textType}, {"subject", textType},
	{"reply-to", textType}, {"correlation-id", idType}, {"content-type", textType},
	{"content-encoding", textType}, {"absolute-expiry-time", timestampType}, {"creation-time", timestampType},
	{"session id", textType}, {"group-sequence", uintType}, {"reply-to session id", textType},
}

func isID(v codec.Raw) bool {
	if textType.holds(v) {
		return true
	}
	switch v.Decode().(type) {
	case uint64, codec.UUID, []byte:
		return true
	}
	return false
}

// Check applies Service Bus's limits, and refuses a property of a type that
// would crash the SDK which receives it.
func (m *Message) Check() error {
	if size := len(m.Annotations) + len(m.Properties) + len(m.Application); size > MaxProperties {
		return fault.TooLarge.Errorf("the message's properties take %d bytes, limit %d; move data into the body", size, MaxProperties)
	}
	return cmp.Or(m.checkFields(), m.checkAnnotations(), m.checkApplication())
}

func (m *Message) checkFields() (err error) {
	for f, rest := ID, m.Properties; f < fieldCount && len(rest) > 0 && err == nil; f++ {
		value := rest.Next()
		if err = fields[f].check(fields[f].name, value); err == nil && (f == ID || f == SessionID) {
			err = checkLength(fields[f].name, value)
		}
	}
	return err
}

func (m *Message) checkAnnotations() error {
	for key, value := range m.Annotations.Pairs() {
		var err error
		switch name, named := key.Text(); string(name) {
		case AnnotationScheduledAt:
			err = timestampType.check(AnnotationScheduledAt, value)
		case AnnotationPartitionKey, AnnotationViaPartitionKey:
			err = cmp.Or(stringType.check("partition key", value), checkLength("partition key", value))
		default:
			if _, numbered := key.Uint(); !named && !numbered {
				err = fault.NotAllowed.Errorf("the key of a message annotation must be a symbol or a ulong")
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Message) checkApplication() error {
	for key, value := range m.Application.Pairs() {
		name, named := key.Text()
		if !named {
			return fault.NotAllowed.Errorf("the name of an application property must be a string")
		}
		if isDeadLetterProperty(name) {
			if err := stringType.check(string(name), value); err != nil {
				return err
			}
		}
	}
	return nil
}

func isDeadLetterProperty(name []byte) bool {
	return string(name) == PropertyDeadLetterReason || string(name) == PropertyDeadLetterDescription
}

func (t valueType) check(name string, value codec.Raw) error {
	if value.IsNull() || t.holds(value) {
		return nil
	}
	return fault.NotAllowed.Errorf("the message's %s must be %s", name, t.name)
}

func checkLength(name string, value codec.Raw) error {
	if text, _ := value.Text(); len(text) > MaxIDLength && utf8.RuneCount(text) > MaxIDLength {
		return fault.NotAllowed.Errorf("the message's %s has %d characters, limit %d", name, utf8.RuneCount(text), MaxIDLength)
	}
	return nil
}
