package primary

import (
	"errors"
	"net"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/internal/ops"
)

func (b *Broker) openOps() error {
	if b.config.Ops == "" {
		return nil
	}
	at, err := listener.ParseAddress(b.config.Ops)
	if err == nil {
		b.addresses.Ops, err = b.openPort(at, func(amqp net.Conn) { _ = amqp.Close() }, ops.Routes(b.metrics, b.health))
	}
	return config.At("ops", err)
}

func (b *Broker) health() error {
	if !b.ready.Load() {
		return errors.New("the broker is starting or stopping")
	}
	return b.namespace.Health()
}
