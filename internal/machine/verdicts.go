package machine

import (
	"bytes"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

// The refusals that follow from an entity's settings alone.

// isControl reports whether a message is for the broker, and not for a receiver.
func isControl(m *message.Message) bool {
	contentType, _ := m.Text(message.ContentType)
	return string(contentType) == stream.ContentPing || string(contentType) == stream.ContentCancel
}

// CheckSize reports whether a send of this many bytes is too large for an entity.
func CheckSize(d *entity.Description, size int64) error {
	if size > d.MaxMessageBytes() {
		return fault.TooLarge.Errorf("the send to %q is %d bytes, limit %d; split it or raise the entity's MaxMessageSizeInKilobytes",
			d.Path, size, d.MaxMessageBytes())
	}
	return nil
}

// CheckDestination reports whether an entity is of a kind that takes sends.
func CheckDestination(d *entity.Description) error {
	if d.Kind == entity.Subscription {
		return fault.NotAllowed.Errorf("%q is a subscription; send to its topic", d.Path)
	}
	return nil
}

// CheckMessage reports why an entity with these settings would refuse a message
// whatever it holds. A secondary asks the same of its catalog copy.
func CheckMessage(d *entity.Description, m *message.Message) error {
	session, inSession := m.Text(message.SessionID)
	switch {
	case isControl(m):
	case d.Kind == entity.Subscription:
		return CheckDestination(d)
	case !d.Status.CanSend():
		return fault.Disabled.Errorf("Messaging entity '%s' is currently disabled for sending.", d.Path)
	case d.RequiresSession && !inSession:
		return fault.NotAllowed.Errorf("%q requires sessions, and the message has no session id", d.Path)
	case d.Partitioned && inSession:
		if key, keyed := m.Annotations.Get(message.AnnotationPartitionKey).Text(); keyed && !bytes.Equal(key, session) {
			return fault.NotAllowed.Errorf("the message's partition key %q differs from its session id %q", key, session)
		}
	}
	return nil
}
