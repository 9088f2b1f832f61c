package syphon

import (
	"cmp"
	"errors"
	"math/big"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/stream"
)

// propertyRefused, on a dead-lettered parcel, says which of its sends were
// refused, as a bit mask in hexadecimal whose lowest bit is the first send. The
// others got home. It is empty if the parcel could not be unpacked.
const propertyRefused = "x-twinbus-refused"

// The syphon's own reasons for dead-lettering. The primary's are its conditions.
const (
	errMalformed fault.Condition = "twinbus:malformed"
	errNotListed fault.Condition = "twinbus:not-on-allow-list"
	errExpired   fault.Condition = "twinbus:expired"
)

// parcel is one message of a transfer queue: an envelope of sends, as it was parked.
type parcel struct {
	token          amqp.UUID
	sequence       int64
	path           string
	admittedBy     string
	parkedAt       time.Time
	messages, size int
	// stamps have a zero Stream, and one send, if the parcel came with none.
	stamps *stream.Stamps
	sends  []send

	unanswered int
	refused    big.Int // see propertyRefused
	refusal    error   // the first
	mask       string  // propertyRefused as it came, which only a redrive heeds
}

// send is a window's item. Its Value leads back to its parcel.
type send = stream.Item[origin]

type origin struct {
	*parcel
	index int
}

// unpack reads a parked message. One that cannot go anywhere comes back with a refusal and no sends.
func (s *Syphon) unpack(m *amqp.Message) *parcel {
	p := &parcel{token: intake.Token(m), sequence: intake.Sequence(m), parkedAt: intake.EnqueuedAt(m), messages: len(m.Data)}
	p.admittedBy, _ = m.ApplicationProperties[stream.PropertyAdmittedBy].(string)
	for _, data := range m.Data {
		p.size += len(data)
	}
	p.mask, _ = m.ApplicationProperties[propertyRefused].(string)
	if p.refusal = s.readAddress(p, m); p.refusal != nil {
		return p
	}
	if err := p.readStamps(m); err != nil {
		p.refusal = errMalformed.Errorf("the parked message is not an envelope: %v", err)
		return p
	}
	p.sends = make([]send, len(p.stamps.Sends))
	messages := m.Data
	for i, stamp := range p.stamps.Sends {
		p.sends[i] = send{Number: stamp.Number, Messages: messages[:stamp.Messages], Group: p.admittedBy, Value: origin{p, i}}
		messages = messages[stamp.Messages:]
	}
	return p
}

func (s *Syphon) readAddress(p *parcel, m *amqp.Message) error {
	text, _ := m.ApplicationProperties[stream.PropertyPath].(string)
	path := entity.PathOf(text)
	// The primary reads the path again, and must find what the allow-list saw.
	_, _, transferQueue := entity.SplitTransfer(path)
	if path == "" || entity.PathOf(path) != path || strings.Contains(path, "$") || transferQueue {
		return errMalformed.Errorf("%s must name a queue or topic, not %.260q", stream.PropertyPath, text)
	}
	if !s.config.allows(path) {
		return errNotListed.Errorf("%.260q is not on the syphon's allow-list", path)
	}
	p.path = path
	return nil
}

func (p *parcel) readStamps(m *amqp.Message) (err error) {
	stamped, isStamped := m.ApplicationProperties[stream.PropertyStamps]
	encoded, _ := stamped.([]byte)
	switch {
	case m.Value != nil || m.Sequence != nil:
		return errors.New("its body is not made of data sections")
	case !isStamped && len(m.Data) > stream.MaxMessages:
		return errors.New("it holds too many messages")
	case !isStamped:
		p.stamps = &stream.Stamps{Sends: []stream.Send{{Number: uint64(p.sequence), Messages: len(m.Data)}}}
		return nil
	}
	if p.stamps, err = stream.ParseStamps(encoded); err == nil && p.stamps.Messages() != len(m.Data) {
		return errors.New("its stamps do not match its data sections")
	}
	return err
}

// refuse notes that one of the parcel's sends can never be delivered.
func (o origin) refuse(verdict error) {
	o.refused.SetBit(&o.refused, o.index, 1)
	if o.refusal == nil {
		o.refusal = verdict
	}
}

// refusedMessages counts those of the refused sends or, if none is marked, of the whole parcel.
func (p *parcel) refusedMessages() (n int) {
	for i := range p.sends {
		n += int(p.refused.Bit(i)) * p.stamps.Sends[i].Messages
	}
	return cmp.Or(n, p.messages, 1)
}

// isFinal reports whether err refuses a send for good. A full or disabled
// destination may recover, and so may the syphon's own rights.
func isFinal(err error) bool {
	switch fault.Of(err) {
	case fault.QuotaExceeded, fault.Disabled, fault.Unauthorized, fault.StaleCatalog:
		return false
	case errExpired:
		return true
	default:
		return stream.IsVerdict(err)
	}
}

// provenance tells the primary when, and by which key, sends were parked. It
// counts that time against their lives, and refuses them if the key was revoked.
func provenance(sends ...*send) map[string]any {
	first, last := sends[0].Value, sends[len(sends)-1].Value
	properties := map[string]any{stream.PropertyParkedAt: first.parkedAt}
	if first.admittedBy != "" {
		properties[stream.PropertyAdmittedBy] = first.admittedBy
	}
	if !first.parkedAt.Equal(last.parkedAt) {
		times := make([]time.Time, len(sends))
		for i, s := range sends {
			times[i] = s.Value.parkedAt
		}
		properties[stream.PropertyParkedAt] = times
	}
	return properties
}

// alone makes an envelope of one send, which waits for no other.
func alone(id stream.ID, s *send) *stream.Envelope {
	return &stream.Envelope{
		Stamps:   stream.Stamps{Stream: id, Sends: []stream.Send{{Number: s.Number, Messages: len(s.Messages)}}},
		Messages: s.Messages,
	}
}
