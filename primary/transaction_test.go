package primary_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
)

// bookkeeper moves each order to a debit and a credit, in one transaction, until the broker dies.
func bookkeeper(ctx context.Context, broker sas.Connection, committed func(order string)) error {
	socket, err := net.Dial("tcp", broker.Address())
	if err != nil {
		return err
	}
	conn, err := amqp.Connect(ctx, socket, amqp.Config{Credentials: amqp.Plain(broker.KeyName, string(broker.Key))})
	if err != nil {
		return err
	}
	defer conn.Close(nil)
	session, err := conn.Begin(ctx)
	if err != nil {
		return err
	}
	type order struct {
		amqp.Delivery
		body []byte
	}
	orders, outcomes := make(chan order, 1), make(chan amqp.State, 1)
	var links [4]*amqp.Link
	for i, a := range []amqp.Attach{
		{Name: "coordinator", Target: &amqp.Terminus{Coordinator: true}},
		{Name: "orders", Role: amqp.Receiver, SettleSecond: true, Source: &amqp.Terminus{Address: "orders"}},
		{Name: "debits", Target: &amqp.Terminus{Address: "debits"}},
		{Name: "credits", Target: &amqp.Terminus{Address: "credits"}},
	} {
		if links[i], err = session.Attach(ctx, a, amqp.Handler{
			OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) {
				orders <- order{d, message.DataBody(new(message.View(payload)).Data()[0])}
			},
			OnOutcome: func(d amqp.Delivery, state amqp.State) { d.Settle(state); outcomes <- state },
		}); err != nil {
			return err
		}
	}
	// After the first failure, every step does nothing.
	await := func(started error) (state amqp.State) {
		if err == nil && started == nil {
			select {
			case state = <-outcomes:
			case <-conn.Done():
			}
		}
		if err == nil && state.Outcome != amqp.Accepted && state.Outcome != amqp.Declared {
			err = fmt.Errorf("got %+v", state)
		}
		return state
	}
	for err == nil {
		links[1].Grant(1, false)
		select {
		case o := <-orders:
			id := await(links[0].Send(&amqp.Message{Body: message.ValueBody(amqp.Control{}.Value())})).Transaction
			await(links[2].Send(&amqp.Message{Transaction: id, Body: o.body}))
			o.Propose(amqp.State{Outcome: amqp.Accepted, Transaction: id})
			await(nil)
			await(links[3].Send(&amqp.Message{Transaction: id, Body: o.body}))
			if await(links[0].Send(&amqp.Message{Body: message.ValueBody(amqp.Control{Transaction: id}.Value())})); err == nil {
				committed(string(new(message.View(o.body)).Data()[0]))
			}
		case <-conn.Done():
			return conn.Err()
		}
	}
	return err
}

func TestAKillNeverDividesATransaction(t *testing.T) {
	t.Parallel()
	const total, kills, bookkeepers = 6000, 5, 8
	broker := brokertest.StartProcess(t, brokertest.Binary(t), "entities: {queues: [{name: orders}, {name: debits}, {name: credits}]}")
	sender := must(brokertest.Client(t, broker).NewSender("orders", nil))
	for first := 0; first < total; first += 1000 {
		batch := must(sender.NewMessageBatch(bounded(t), nil))
		for i := range 1000 {
			check(batch.AddMessage(&azservicebus.Message{Body: fmt.Append(nil, first+i)}, nil))
		}
		check(sender.SendMessageBatch(bounded(t), batch, nil))
	}
	var confirmed sync.Map
	for range kills {
		ctx, connection := bounded(t), must(sas.ParseConnection(broker.ConnectionString()))
		var working sync.WaitGroup
		var commits atomic.Int32
		for range bookkeepers {
			working.Go(func() {
				_ = bookkeeper(ctx, connection, func(order string) { // it ends with the kill
					confirmed.Store(order, true)
					commits.Add(1)
				})
			})
		}
		for commits.Load() < 100 {
			check(ctx.Err())
			time.Sleep(time.Millisecond)
		}
		broker.Kill()
		working.Wait()
		broker.Start()
	}
	places := map[string]string{}
	for _, queue := range []string{"orders", "debits", "credits"} {
		receiver := must(brokertest.Client(t, broker).NewReceiverForQueue(queue, nil))
		for page := must(receiver.PeekMessages(bounded(t), 250, nil)); len(page) > 0; page = must(receiver.PeekMessages(bounded(t), 250, nil)) {
			for _, m := range page {
				places[string(m.Body)] += queue + " "
			}
		}
	}
	equal(t, "orders accounted for", len(places), total)
	for order, place := range places {
		if _, booked := confirmed.Load(order); place != "debits credits " && (booked || place != "orders ") {
			t.Errorf("order %s (commit confirmed: %v) is in: %s", order, booked, place)
		}
	}
}
