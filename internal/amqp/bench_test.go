package amqp

import (
	"fmt"
	"net"
	"runtime"
	"testing"
)

// loopback connects the engine's two ends over TCP, with a link on which the client sends.
func loopback(b *testing.B, port net.Listener, onOutcome func(Delivery, State)) *Link {
	socket := must(new(net.Dialer).DialContext(b.Context(), "tcp", port.Addr().String()))
	server := NewServer(must(port.Accept()), Config{OnAttach: func(l *Link) {
		_ = l.Accept(l.Peer().Answer(), Handler{Window: 8192, OnMessage: func(d Delivery, _ uint32, _ []byte) { d.Settle(accepted) }})
	}})
	server.Trust()
	go func() { _ = server.Serve() }()
	client := must(Connect(b.Context(), socket, Config{}))
	b.Cleanup(func() {
		client.Close(nil)
		<-client.Done()
		<-server.Done()
	})
	return must(must(client.Begin(b.Context())).Attach(b.Context(), Attach{Target: &Terminus{Address: "q"}}, Handler{OnOutcome: onOutcome}))
}

func listen(b *testing.B) net.Listener {
	port := must(new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0"))
	b.Cleanup(func() { _ = port.Close() })
	return port
}

// BenchmarkTransfer times all four halves of the hot path: a transfer out and in, and its disposition out and in.
func BenchmarkTransfer(b *testing.B) {
	for _, tc := range []struct{ size, inFlight int }{{1 << 10, 1}, {128, 1024}, {1 << 10, 1024}, {64 << 10, 64}, {4 << 20, 2}} {
		b.Run(fmt.Sprintf("%dB/%d-in-flight", tc.size, tc.inFlight), func(b *testing.B) {
			slots := make(chan struct{}, tc.inFlight)
			link := loopback(b, listen(b), func(d Delivery, state State) { d.Settle(state); <-slots })
			m := &Message{Body: make([]byte, tc.size)}
			b.SetBytes(int64(tc.size))
			b.ReportAllocs()
			for b.Loop() {
				slots <- struct{}{}
				if err := link.Send(m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkIdle reports the heap and stack of one end of a connection with one link.
func BenchmarkIdle(b *testing.B) {
	const connections = 400
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse + stats.StackInuse)
	}
	port, before := listen(b), inUse()
	for range connections {
		loopback(b, port, nil)
	}
	var after float64
	for b.Loop() {
		after = inUse()
	}
	b.ReportMetric((after-before)/(2*connections), "B/connection")
	b.ReportMetric(0, "ns/op")
}
