package client

import (
	"crypto/rand"
	"maps"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// The SDK keeps its conversions to itself, so these repeat their results. A test
// compares the two on the wire.

func fromMessage(m *azservicebus.Message) *amqp.Message {
	if m == nil {
		return nil
	}
	out := &amqp.Message{
		Annotations: amqp.Annotations{},
		Properties: &amqp.MessageProperties{
			To: m.To, Subject: m.Subject, ReplyTo: m.ReplyTo, ContentType: m.ContentType,
			GroupID: m.SessionID, ReplyToGroupID: m.ReplyToSessionID,
		},
		Data: [][]byte{m.Body},
	}
	if m.TimeToLive != nil {
		out.Header = &amqp.MessageHeader{TTL: *m.TimeToLive}
	}
	if m.PartitionKey != nil {
		out.Annotations[message.AnnotationPartitionKey] = *m.PartitionKey
	}
	if m.ScheduledEnqueueTime != nil {
		out.Annotations[message.AnnotationScheduledAt] = *m.ScheduledEnqueueTime
	}
	if m.MessageID != nil {
		out.Properties.MessageID = *m.MessageID
	}
	if m.CorrelationID != nil {
		out.Properties.CorrelationID = *m.CorrelationID
	}
	if len(m.ApplicationProperties) > 0 {
		out.ApplicationProperties = m.ApplicationProperties
	}
	return out
}

func fromAnnotated(m *azservicebus.AMQPAnnotatedMessage) *amqp.Message {
	if m == nil {
		return nil
	}
	out := &amqp.Message{
		DeliveryAnnotations:   m.DeliveryAnnotations,
		Annotations:           amqp.Annotations{},
		Properties:            &amqp.MessageProperties{},
		ApplicationProperties: m.ApplicationProperties,
		Data:                  m.Body.Data,
		Sequence:              m.Body.Sequence,
		Value:                 m.Body.Value,
		Footer:                m.Footer,
	}
	maps.Copy(out.Annotations, m.MessageAnnotations)
	if h := m.Header; h != nil {
		out.Header = &amqp.MessageHeader{
			Durable: h.Durable, Priority: h.Priority, TTL: h.TTL, FirstAcquirer: h.FirstAcquirer, DeliveryCount: h.DeliveryCount,
		}
	}
	if p := m.Properties; p != nil {
		out.Properties = &amqp.MessageProperties{
			MessageID: p.MessageID, UserID: p.UserID, To: p.To, Subject: p.Subject, ReplyTo: p.ReplyTo,
			CorrelationID: p.CorrelationID, ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
			AbsoluteExpiryTime: p.AbsoluteExpiryTime, CreationTime: p.CreationTime,
			GroupID: p.GroupID, GroupSequence: p.GroupSequence, ReplyToGroupID: p.ReplyToGroupID,
		}
	}
	return out
}

func encode(m *amqp.Message) ([]byte, error) {
	if m == nil {
		return nil, fault.NotAllowed.Errorf("the message is nil")
	}
	encoded, err := m.MarshalBinary()
	if err != nil {
		return nil, fault.NotAllowed.Errorf("the message cannot be encoded: %v", err)
	}
	return encoded, nil
}

// newMessageID returns a random UUID, which the SDK gives to a batched or
// scheduled message that has no id.
func newMessageID() string {
	var id amqp.UUID
	_, _ = rand.Read(id[:]) // documented never to fail
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return id.String()
}
