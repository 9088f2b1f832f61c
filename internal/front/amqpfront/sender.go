package amqpfront

import (
	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// sendWindow is wide enough that neither a slow disk nor a far region starves a pipelined sender.
	sendWindow = 8192

	maxBatchProperty = "com.microsoft:max-message-batch-size"
	sendViaProperty  = "com.microsoft:transfer-destination-address"
)

// attachSender serves a link on which the client sends to an entity.
func (c *connection) attachSender(link *amqp.Link, address entity.Address) error {
	asked := link.Peer().Properties
	if asked.Get(sendViaProperty) != nil {
		return fault.NotImplemented.Errorf("sending via another entity is not supported; send to the destination itself")
	}
	parkFor, _ := codec.Text(asked.Get(stream.PropertyPath))
	sender, err := c.caller.OpenSender(address, parkFor)
	if err != nil {
		return err
	}

	answer := link.Peer().Answer()
	limit := uint64(sender.MaxSendSize())
	answer.MaxMessageSize = limit
	answer.Properties = codec.Map{{Key: codec.Symbol(maxBatchProperty), Value: limit}}
	if stamps, _ := asked.Get(stream.LinkStamps).(bool); stamps && sender.KeepsStamps() {
		answer.MaxMessageSize = uint64(sender.MaxEnvelopeSize())
		answer.Properties = append(answer.Properties,
			codec.Pair{Key: codec.Symbol(stream.LinkStamps), Value: true},
			codec.Pair{Key: codec.Symbol(stream.LinkMaxSend), Value: limit})
	}

	server := c.server
	c.guard(link, sender.Check)
	if link.Accept(answer, amqp.Handler{
		Window: sendWindow,
		OnMessage: func(d amqp.Delivery, format uint32, payload []byte) {
			sender.Send(format, payload, func(err error) { server.settle(d, err) })
		},
		OnEnd: func() { c.unguard(link) },
	}) != nil {
		c.unguard(link)
	}
	return nil
}
