package amqpfront

import (
	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// sendWindow is wide enough that neither a slow disk nor a far region starves a pipelined sender.
	sendWindow = 8192
	// maxBatch is what SDKs are told to fill a batch to, as on Service Bus. It keeps them under the limit on a batch's count.
	maxBatch = 1 << 20

	maxBatchProperty = "com.microsoft:max-message-batch-size"
	sendViaProperty  = "com.microsoft:transfer-destination-address"
)

// attachSender serves a link on which the client sends to an entity.
func (c *connection) attachSender(link *amqp.Link, address entity.Address) error {
	asked := link.Peer().Properties
	parkFor, _ := codec.Text(asked.Get(stream.PropertyPath))
	sender, err := c.caller.OpenSender(address, parkFor)
	destination, via := codec.Text(asked.Get(sendViaProperty))
	if err == nil && via {
		sender, err = sender.Via(entity.ParseAddress(destination))
	}
	if err != nil {
		return err
	}

	answer := link.Peer().Answer()
	limit := uint64(sender.MaxSendSize())
	answer.MaxMessageSize = limit
	answer.Properties = codec.Map{{Key: codec.Symbol(maxBatchProperty), Value: min(limit, maxBatch)}}
	if via {
		answer.Properties = append(answer.Properties, codec.Pair{Key: codec.Symbol(sendViaProperty), Value: destination})
	}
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
			if d.Transaction() != "" {
				server.settle(d, c.within(d.Transaction(), func(t *transaction) error { return t.Send(sender, format, payload) }))
				return
			}
			sender.Send(format, payload, func(err error) { server.settle(d, err) })
		},
		OnEnd: func() { c.unguard(link) },
	}) != nil {
		c.unguard(link)
	}
	return nil
}
