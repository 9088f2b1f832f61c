package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/client"
)

// sender is one application: a paired client, with its default settings.
type sender struct {
	*client.Sender
	client *client.Client
}

func (d *drill) openSenders() error {
	if d.scenario.Gateway != nil {
		return d.openStockSenders()
	}
	a := d.stage.access()
	for i := range d.scenario.Load.Senders {
		c, err := client.New(a.primary, a.secondary, &client.Options{
			Namespace: a.namespace, TLSConfig: a.receivers.TLS,
			OnStateChange: func(e client.Event) { d.journal.senderChanged(d.now(), i, e) },
		})
		if err != nil {
			return err
		}
		d.senders = append(d.senders, sender{client: c})
		if d.senders[i].Sender, err = c.NewSender(a.queue, nil); err != nil {
			return err
		}
	}
	return nil
}

func (d *drill) closeSenders() {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, s := range d.senders {
		closing.Go(func() { _ = s.client.Close(ctx) }) // every send has had its answer
	}
	for _, s := range d.stock {
		closing.Go(func() { _ = s.client.Close(ctx) })
	}
}

func (s sender) state() (state client.DestinationState) {
	for _, state = range s.client.State().Destinations {
		break
	}
	return state
}

// awaitStandby waits until every sender's canary has been round by the secondary and the syphon.
func (d *drill) awaitStandby(ctx context.Context) error {
	if d.scenario.Gateway != nil {
		return d.awaitGateways(ctx)
	}
	var state client.DestinationState
	ready := d.await(ctx, d.scenario.Patience, func() bool {
		for _, s := range d.senders {
			if state = s.state(); state.Standby != client.Healthy || state.Route != client.Direct {
				return false
			}
		}
		return true
	})
	if !ready {
		cause := errors.Join(context.Cause(ctx), state.Primary.Err, state.Secondary.Err, state.StandbyErr)
		return fmt.Errorf("the standby path did not work even before any fault, so none was begun: %w", cmp.Or(cause, client.ErrStalled))
	}
	if d.scenario.keepsStamps() && (state.Primary.Stampless || state.Secondary.Stampless) {
		d.journal.note(d.now(), "a broker keeps no stamps, though the scenario counts on them")
	}
	return nil
}

// sendOn sends on one lane until ctx ends, at seeded random intervals. After a
// slow send it makes up for up to a second of lost time.
func (d *drill) sendOn(ctx context.Context, lane ledger.Lane) {
	load := d.scenario.Load
	random := rand.New(rand.NewPCG(d.scenario.Seed, uint64(lane.Sender+1)<<32|uint64(lane.Index)))
	perMessage := float64(time.Second) * float64(load.Senders*load.lanesPerSender()) / float64(load.Rate)
	for due := max(d.now(), d.scenario.joinsAt(int(lane.Sender))); ; {
		count := 1 + random.IntN(load.Batch)
		due = max(due, d.now()-time.Second) + time.Duration(2*random.Float64()*perMessage*float64(count))
		if !sleep(ctx, due-d.now()) {
			return
		}
		d.send(lane, count)
	}
}

func (d *drill) send(lane ledger.Lane, count int) {
	// A send is never cut short by the end of the load, only by an interruption.
	ctx, cancel := context.WithTimeout(d.life, d.scenario.Load.Timeout)
	defer cancel()
	send := d.ledger.Begin(d.now(), lane, count)
	err := d.transmit(ctx, lane, send)
	if d.life.Err() != nil {
		return // there will be no report
	}
	outcome := ledger.Acknowledged
	if err != nil {
		if outcome = ledger.Refused; errors.Is(err, client.ErrOutcomeUnknown) {
			outcome = ledger.Unknown
		}
		d.journal.sendFailed(d.now(), err)
	}
	d.ledger.End(d.now(), send, outcome)
}

func (d *drill) transmit(ctx context.Context, lane ledger.Lane, send ledger.Send) error {
	if d.scenario.Gateway != nil {
		return d.transmitStock(ctx, lane, send)
	}
	return transmitBy(ctx, d.senders[lane.Sender].Sender, d.scenario, lane, send)
}

// anySender is the client's sender or the SDK's, each with its own type of batch.
type anySender[B any] interface {
	SendMessage(context.Context, *azservicebus.Message, *azservicebus.SendMessageOptions) error
	NewMessageBatch(context.Context, *azservicebus.MessageBatchOptions) (B, error)
	SendMessageBatch(context.Context, B, *azservicebus.SendMessageBatchOptions) error
}

type anyBatch interface {
	AddMessage(*azservicebus.Message, *azservicebus.AddMessageOptions) error
}

func transmitBy[B anyBatch](ctx context.Context, s anySender[B], scenario *Scenario, lane ledger.Lane, send ledger.Send) error {
	if send.Count == 1 {
		return s.SendMessage(ctx, scenario.compose(send.First, lane), nil)
	}
	batch, err := s.NewMessageBatch(ctx, nil)
	for i := 0; i < send.Count && err == nil; i++ {
		err = batch.AddMessage(scenario.compose(send.First+ledger.ID(i), lane), nil)
	}
	if err != nil {
		return err
	}
	return s.SendMessageBatch(ctx, batch, nil)
}
