package gateway_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/georouter/gateway"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

// BenchmarkSend compares the stock SDK's sends to the broker and through a gateway.
func BenchmarkSend(b *testing.B) {
	for _, load := range []struct{ senders, size int }{{1, 1 << 10}, {64, 1 << 10}, {512, 1 << 10}, {16, 64 << 10}} {
		for _, road := range []string{"direct", "gateway"} {
			b.Run(fmt.Sprintf("%d senders of %d bytes/%s", load.senders, load.size, road), func(b *testing.B) {
				s := must(brokertest.Client(b, benchDoor(b, road)).NewSender("orders", nil))
				m := &azservicebus.Message{Body: make([]byte, load.size)}
				must(s.NewMessageBatch(b.Context(), nil))
				b.ResetTimer()
				inParallel(b, load.senders, func(ctx context.Context) error { return s.SendMessage(ctx, m, nil) })
			})
		}
	}
}

// benchDoor leaves out the tests' proxies, which would slow only the gateway.
func benchDoor(b *testing.B, road string) door {
	w := newWorld(b, func(_ *world, first *primary.Config, _ *gateway.Config) { first.Entities.Queues[0].MaxSizeMB = 5120 })
	if road == "direct" {
		return at(w.primary.Addr(), "manage")
	}
	g := must(gateway.Start(gateway.Config{Namespace: namespace, Primary: "amqp://" + w.primary.Addr(), Secondary: "amqp://" + w.secondary.Addr()}))
	b.Cleanup(func() { w.ok(g.Close()) })
	return at(g.Addr(), "manage")
}

func inParallel(b *testing.B, workers int, work func(context.Context) error) {
	var begun atomic.Int64
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for begun.Add(1) <= int64(b.N) {
				if err := work(b.Context()); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msgs/s")
}
