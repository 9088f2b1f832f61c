package amqpfront_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
)

// BenchmarkQueue times a 1 KiB message's whole way through a broker over TCP:
// send, sync, deliver, complete. The engine is the client, so nearly all of the
// cost is the broker's.
func BenchmarkQueue(b *testing.B) {
	for _, inFlight := range []int{1, 1024} {
		b.Run(fmt.Sprint(inFlight, "-in-flight"), func(b *testing.B) {
			running, ctx := brokertest.Start(b, brokertest.Queues("q")), b.Context()
			login := must(sas.ParseConnection(running.ConnectionString()))
			conn := must(amqp.Connect(ctx, must(net.Dial("tcp", login.Host)), amqp.Config{Credentials: amqp.Plain(login.KeyName, string(login.Key))}))
			defer func() { conn.Close(nil); <-conn.Done() }()
			session, slots := must(conn.Begin(ctx)), make(chan struct{}, inFlight)
			sender := must(session.Attach(ctx, amqp.Attach{Name: "out", Target: &amqp.Terminus{Address: "q"}}, amqp.Handler{}))
			must(session.Attach(ctx, amqp.Attach{Name: "in", Role: amqp.Receiver, Source: &amqp.Terminus{Address: "q"}}, amqp.Handler{
				Window: 2048,
				OnMessage: func(d amqp.Delivery, _ uint32, _ []byte) {
					d.Settle(amqp.State{Outcome: amqp.Accepted})
					<-slots
				},
			}))
			m := &amqp.Message{Body: message.DataBody(make([]byte, 1<<10))}
			b.ReportAllocs()
			for b.Loop() {
				slots <- struct{}{}
				if err := sender.Send(m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
