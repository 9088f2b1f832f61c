package client_test

import (
	"fmt"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/primary"
)

// BenchmarkSend times the client and a broker together, in one process.
func BenchmarkSend(b *testing.B) {
	for _, size := range []int{128, 1 << 10, 64 << 10} {
		m := &azservicebus.Message{Body: make([]byte, size)}
		b.Run(fmt.Sprintf("async/%dB", size), func(b *testing.B) {
			s := benchSender(b, size)
			for range b.N {
				must(s.SendMessageAsync(b.Context(), m))
			}
			check(b, s.Flush(b.Context()))
		})
	}
	m := &azservicebus.Message{Body: make([]byte, 1<<10)}
	b.Run("one in flight", func(b *testing.B) {
		s := benchSender(b, len(m.Body))
		for range b.N {
			send(b, s, m)
		}
	})
	b.Run("256 callers a core", func(b *testing.B) {
		s := benchSender(b, len(m.Body))
		b.SetParallelism(256)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				if err := s.SendMessage(b.Context(), m, nil); err != nil {
					b.Error(err)
					return
				}
			}
		})
	})
}

func benchSender(b *testing.B, size int) *client.Sender {
	p := newPair(b, func(first, _ *primary.Config) { first.Entities.Queues[0].MaxSizeMB = 80 << 10 })
	p.primaryString.Host = p.primary.Addr()
	s := p.sender(p.client(), "orders")
	b.SetBytes(int64(size))
	b.ReportAllocs()
	b.ResetTimer()
	return s
}
