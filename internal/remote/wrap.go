package remote

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

// wrap puts an envelope into the form that the link's broker takes. It returns
// no message if the answer is known without asking.
func (l *Link) wrap(e *stream.Envelope, extra map[string]any) (*amqp.Message, error) {
	messages := e.Messages
	if !l.stamps {
		var err error
		if messages, err = identified(e); err != nil {
			return nil, err
		}
		if l.parkFor == "" {
			return wrapUnstamped(&e.Stamps, messages)
		}
	}
	m := &amqp.Message{Data: messages, ApplicationProperties: map[string]any{stream.PropertyStamps: e.Stamps.Append(nil)}}
	maps.Copy(m.ApplicationProperties, extra)
	if l.parkFor == "" {
		m.Format = message.BatchFormat
	} else {
		m.Properties = &amqp.MessageProperties{GroupID: new(e.Stamps.Stream.Session(l.parkFor))}
		m.ApplicationProperties[stream.PropertyPath] = l.parkFor
	}
	return m, nil
}

// wrapUnstamped is for a destination that knows nothing of streams. It would
// hand a cancellation to its receivers, and has no use for a marker or a close.
func wrapUnstamped(stamps *stream.Stamps, messages [][]byte) (*amqp.Message, error) {
	if len(stamps.Sends) == 0 && !stamps.Close {
		return &amqp.Message{
			Header:     &amqp.MessageHeader{Priority: 4, TTL: time.Second},
			Properties: &amqp.MessageProperties{ContentType: new(stream.ContentPing)},
			Data:       [][]byte{nil},
		}, nil
	}
	if len(messages) == 0 {
		return nil, nil // accepted without asking
	}
	first := message.View(messages[0])
	if first.HasContentType(stream.ContentCancel) {
		return nil, fault.NotImplemented.Errorf("the broker keeps no stamps, so it cannot cancel scheduled messages by a message")
	}
	m := &amqp.Message{Format: message.BatchFormat, Data: messages, Properties: &amqp.MessageProperties{}}
	if id, ok := first.Text(message.ID); ok {
		m.Properties.MessageID = string(id)
	}
	if session, ok := first.Text(message.SessionID); ok {
		m.Properties.GroupID = new(string(session))
	}
	if key, ok := first.Annotations.Get(message.AnnotationPartitionKey).Text(); ok {
		m.Annotations = amqp.Annotations{message.AnnotationPartitionKey: string(key)}
	}
	return m, nil
}

// identified gives each message an id if it has none. The id follows from the
// stamp, so every attempt by every hop carries the same one, and an entity's
// own duplicate detection can do part of the stamps' work.
func identified(e *stream.Envelope) ([][]byte, error) {
	messages := make([][]byte, 0, len(e.Messages))
	for _, send := range e.Stamps.Sends {
		for i := range send.Messages {
			encoded := e.Messages[len(messages)]
			m, err := message.Parse(encoded)
			if err != nil {
				return nil, err
			}
			if m.Field(message.ID).IsNull() {
				seed := binary.BigEndian.AppendUint64(e.Stamps.Stream[:], send.Number)
				sum := sha256.Sum256(binary.BigEndian.AppendUint32(seed, uint32(i)))
				m = m.Edited(message.Edits("").SetField(message.ID, hex.EncodeToString(sum[:16])))
				encoded = m.Append(nil)
			}
			messages = append(messages, encoded)
		}
	}
	return messages, nil
}
