package amqpfront

import (
	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/stream"
)

// attachSender serves a link on which the client sends to an entity.
func (c *connection) attachSender(link *amqp.Link, address entity.Address) error {
	asked := link.Peer().Properties
	parkFor, _ := codec.Text(asked.Get(stream.PropertyPath))
	sender, err := c.caller.OpenSender(address, parkFor)
	destination, via := codec.Text(asked.Get(dialect.SendViaProperty))
	if err == nil && via {
		sender, err = sender.Via(entity.ParseAddress(destination))
	}
	if err != nil {
		return err
	}

	limit := uint64(sender.MaxSendSize())
	answer := dialect.SenderAnswer(link, limit)
	if via {
		answer.Properties = append(answer.Properties, codec.Pair{Key: codec.Symbol(dialect.SendViaProperty), Value: destination})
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
		Window: dialect.SendWindow,
		OnMessage: func(d amqp.Delivery, format uint32, payload []byte) {
			if d.Transaction() != "" {
				server.Settle(d, c.within(d.Transaction(), func(t *transaction) error { return t.Send(sender, format, payload) }))
				return
			}
			sender.Send(format, payload, func(err error) { server.Settle(d, err) })
		},
		OnEnd: func() { c.unguard(link) },
	}) != nil {
		c.unguard(link)
	}
	return nil
}
