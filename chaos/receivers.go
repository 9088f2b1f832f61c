package chaos

import (
	"context"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/remote"
)

const (
	// The drill's queue frees a lock soon, and does not dead-letter a message
	// for the deliveries that faults spoil.
	lockDuration  = "PT5S"
	maxDeliveries = 2000

	// prefetchBytes is shared between the receivers.
	prefetchBytes, mostPrefetched = 64 << 20, 1000
	receiverRetry                 = 50 * time.Millisecond
	// gather lets a few messages share a completion, which leaves the machine to what is being measured.
	gather = 50 * time.Millisecond
)

// receive runs a peek-lock receiver for each session until ctx ends, on one
// connection after another.
func (d *drill) receive(ctx context.Context) {
	for {
		if conn, err := remote.Dial(ctx, d.stage.access().receivers); err == nil {
			d.receiveOn(ctx, conn)
			conn.Close()
		}
		if !sleep(ctx, receiverRetry) {
			return
		}
	}
}

func (d *drill) receiveOn(ctx context.Context, conn *remote.Conn) {
	queue, load := d.stage.access().queue, d.scenario.Load
	defer context.AfterFunc(ctx, func() { conn.Abandon(ctx.Err()) })()
	if _, err := conn.Authorize(ctx, queue); err != nil {
		return
	}
	var receivers sync.WaitGroup
	defer receivers.Wait()
	start := func(open func() (*intake.Receiver, error)) {
		receivers.Go(func() {
			for conn.Err() == nil {
				if r, err := open(); err == nil {
					d.consume(ctx, r)
					r.Close()
				}
				sleep(ctx, receiverRetry)
			}
		})
	}
	if load.Sessions == 0 {
		start(func() (*intake.Receiver, error) { return intake.Open(ctx, conn, queue) })
		return
	}
	for _, lane := range d.lanes() {
		start(func() (*intake.Receiver, error) { return intake.Accept(ctx, conn, queue, new(sessionOf(lane))) })
	}
}

func (d *drill) consume(ctx context.Context, r *intake.Receiver) {
	load := d.scenario.Load
	r.Grant(min(max(prefetchBytes/load.Size/load.Senders/load.lanesPerSender(), 1), mostPrefetched))
	for {
		batch, err := r.Take(ctx)
		if err != nil {
			return
		}
		deliveries, tokens := make([]ledger.Delivery, len(batch)), make([]amqp.UUID, len(batch))
		for i, m := range batch {
			deliveries[i], tokens[i] = d.inspect(m), intake.Token(m)
			d.ledger.Receive(d.now(), deliveries[i])
		}
		r.Grant(len(batch))
		if r.Complete(ctx, tokens) != nil {
			return
		}
		for _, delivery := range deliveries {
			d.ledger.Complete(delivery)
		}
		sleep(ctx, gather)
	}
}
