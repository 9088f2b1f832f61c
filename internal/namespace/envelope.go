package namespace

import (
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

// unpack reads an envelope: a batch, or a parked message.
func (n *Namespace) unpack(envelope *message.Message) (c machine.Enqueue, err error) {
	c.Messages = envelope.Data()
	if len(c.Messages) == 0 && !envelope.Value().IsNull() {
		return c, fault.NotAllowed.Errorf("the body of a batch must be data sections, each holding one encoded message")
	}
	if err := stream.CheckBatch(c.Messages); err != nil {
		return c, err
	}
	stamps, stamped := envelope.Application.Get(stream.PropertyStamps).Binary()
	if !stamped || n.noStamps {
		return c, nil
	}
	if c.Stamps, err = stream.ParseStamps(stamps); err != nil {
		return c, fault.NotAllowed.Errorf("%v", err)
	}
	if c.Stamps.Messages() != len(c.Messages) {
		return c, fault.NotAllowed.Errorf("the envelope holds %d messages, and its stamps cover %d", len(c.Messages), c.Stamps.Messages())
	}
	admittedBy, _ := envelope.Application.Get(stream.PropertyAdmittedBy).Text()
	c.AdmittedBy = string(admittedBy)
	c.ParkedAt, err = parkedTimes(envelope.Application.Get(stream.PropertyParkedAt), len(c.Stamps.Sends))
	return c, err
}

// parkedTimes reads one timestamp for all sends, or one for each.
func parkedTimes(value codec.Raw, sends int) ([]int64, error) {
	if value.IsNull() {
		return nil, nil
	}
	malformed := fault.NotAllowed.Errorf("%s must be one timestamp, or one for each of the %d sends", stream.PropertyParkedAt, sends)
	if len(value) > 16*(sends+1) {
		return nil, malformed
	}
	decoded := value.Decode()
	each, listed := codec.Elements(decoded)
	if listed && len(each) != sends {
		return nil, malformed
	}
	times := make([]int64, sends)
	for i := range times {
		if listed {
			decoded = each[i]
		}
		at, isTime := decoded.(time.Time)
		if !isTime || at.UnixMilli() <= 0 {
			return nil, malformed
		}
		times[i] = at.UnixMilli()
	}
	return times, nil
}
