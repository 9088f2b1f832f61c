package primary

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
	"github.com/twinbus/twinbus/secondary"
	"github.com/twinbus/twinbus/syphon"
)

// standBy starts the secondary and its syphons. It must come before any client.
func (b *Broker) standBy() error {
	partners := make([]secondary.Partner, len(b.config.SecondaryFor))
	for i, p := range b.config.SecondaryFor {
		trusting, err := trust.File(p.CA)
		if err != nil {
			return config.At(config.Item("secondary-for", i)+".ca", err)
		}
		partners[i] = secondary.Partner{Namespace: p.Namespace, Connection: p.Connection, TLS: trusting}
	}
	standby, err := secondary.Start(b.namespace, secondary.Config{
		Dir:            b.dir.Path(datadir.Secondary),
		Partners:       partners,
		TransferQueues: b.config.TransferQueues.Count,
		MaxSizeMB:      b.config.TransferQueues.MaxSizeMB,
		Logger:         b.config.Logger,
	})
	if err != nil {
		return err
	}
	b.onClose(func() error { standby.Close(); return nil })
	b.metrics.MustRegister(standby.Metrics())

	var syphons []*syphon.Syphon
	for i, p := range b.config.SecondaryFor {
		if isFalse(p.Syphon) {
			continue
		}
		s, err := b.startSyphon(partners[i], p.SyphonRate)
		if err != nil {
			return fmt.Errorf("start the syphon for %s: %w", p.Namespace, err)
		}
		syphons = append(syphons, s)
	}
	b.routes[syphon.ControlPath] = syphon.Handler(b.requireManage, syphons...)
	return nil
}

// startSyphon reads the transfer queues through a pipe, with the partner's own key.
func (b *Broker) startSyphon(p secondary.Partner, rate int) (*syphon.Syphon, error) {
	here, err := sas.ParseConnection(p.Connection)
	if err != nil {
		return nil, err
	}
	here.Host, here.Plain = b.config.name(), true
	var running sync.WaitGroup
	s, err := syphon.New(syphon.Config{
		Namespace: p.Namespace, Primary: p.Connection, TLS: p.TLS, Secondary: here.Reveal(), Rate: rate, Logger: b.config.Logger,
		DialSecondary: func(context.Context) (net.Conn, error) {
			near, far := net.Pipe()
			go b.amqp.Serve(far) // the front end owns it, and waits for it
			return near, nil
		},
	})
	if err != nil {
		return nil, err
	}
	b.metrics.MustRegister(s.Metrics())
	ctx, stop := context.WithCancel(context.Background())
	running.Go(func() {
		if err := s.Run(ctx); err != nil {
			b.config.Logger.Error("the syphon has stopped, and parked messages will stay here", "partner", p.Namespace, "error", err)
		}
	})
	b.onClose(func() error {
		stop()
		running.Wait()
		return nil
	})
	return s, nil
}
