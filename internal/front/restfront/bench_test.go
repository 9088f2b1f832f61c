package restfront_test

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkRoundTrip sends a message and receives it, from 32 clients a core for the small sizes.
func BenchmarkRoundTrip(b *testing.B) {
	for _, size := range []int{100, 64 << 10, 32 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s, body := start(b), strings.Repeat("x", size)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			if size < 1<<20 {
				b.SetParallelism(32)
			}
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					s.expect(201, "POST /large/messages", body, "BrokerProperties", `{"Label":"paid"}`, "orderId", "7")
					s.expect(200, "DELETE /large/messages/head", "")
				}
			})
		})
	}
}

func BenchmarkBatch(b *testing.B) {
	const item = `{"Body":"two coffees","BrokerProperties":{"Label":"paid"},"UserProperties":{"orderId":7}}`
	s, body := start(b), "["+strings.Repeat(item+",", 999)+item+"]"
	b.ReportAllocs()
	for b.Loop() {
		s.expect(201, "POST /large/messages", body, "Content-Type", batchType)
	}
}
