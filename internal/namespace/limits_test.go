package namespace_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

// BenchmarkLimits takes a namespace to each stated limit, and to a tenth of it
// to show that costs do not grow. Each case builds its state, uses it, restarts,
// and checks what arrives. Run it with -benchtime 1x.
func BenchmarkLimits(b *testing.B) {
	for _, limit := range []struct {
		name string
		size int
		run  func(*trial, int)
	}{
		{"queues", entity.MaxEntities, (*trial).queues},
		{"subscriptions", entity.MaxSubscriptions, (*trial).subscriptions},
		{"correlation-filters", 100_000, (*trial).correlationFilters},
		{"sessions", 1_000_000, (*trial).sessions},
		{"scheduled", 1_000_000, (*trial).scheduled},
		{"backlog", 1_000_000, (*trial).backlog},
		{"message-MB", entity.MaxMessageKB >> 10, (*trial).largeMessage},
	} {
		for _, size := range []int{limit.size / 10, limit.size} {
			b.Run(fmt.Sprintf("%s=%d", limit.name, size), func(b *testing.B) {
				for range b.N {
					limit.run(&trial{newBroker(b, "limits"), b}, size)
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

type trial struct {
	*broker
	bench *testing.B
}

var kilobyte = strings.Repeat("x", 1024)

func roomy(d *entity.Description) { d.MaxSizeMB = 10 << 10 }

// rate reports how many of something per second work does.
func (t *trial) rate(unit string, n int, work func()) {
	began := time.Now()
	work()
	t.bench.ReportMetric(float64(n)/time.Since(began).Seconds(), unit+"/s")
}

// together does n things from enough goroutines that they share commits.
func (t *trial) together(n int, do func(i int) error) {
	const workers = 256
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() (err error) {
			for i := worker; i < n && err == nil; i += workers {
				err = do(i)
			}
			return err
		})
	}
	t.must(group.Wait())
}

func (t *trial) pour(path string, n int, encoded func(i int) []byte) {
	s, err := t.op.OpenSender(entity.ParseAddress(path), "")
	t.must(err)
	var sending sync.WaitGroup
	sending.Add(n)
	for i := range n {
		s.Send(0, encoded(i), func(err error) {
			if sending.Done(); err != nil {
				t.Error(err)
			}
		})
	}
	sending.Wait()
}

// consume receives and completes exactly n messages.
func (t *trial) consume(r *namespace.Receiver, n int) (err error) {
	for n > 0 && err == nil {
		var deliveries []message.Delivery
		if deliveries, err = r.Take(t.Context(), min(n, 1000)); len(deliveries) > 0 {
			last := len(deliveries) - 1
			for _, d := range deliveries[:last] {
				r.Settle(namespace.Settlement{Token: d.LockToken}, nil)
			}
			n, err = n-len(deliveries), settle(r, deliveries[last], namespace.Complete, with)
		}
	}
	return err
}

// reopen reports the memory that the state takes, and the time to start with it.
func (t *trial) reopen() {
	t.must(t.Close())
	began := time.Now()
	t.open()
	t.bench.ReportMetric(time.Since(began).Seconds(), "restart-s")
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	t.bench.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")
}

func (t *trial) empty(path string) {
	if left := t.info(path).Messages(); left != 0 {
		t.Fatalf("%s still holds %d messages", path, left)
	}
}

func (t *trial) createAll(kind entity.Kind, n int, path func(int) string, rules []filter.Rule) {
	t.together(n, func(i int) error {
		_, err := t.op.Create(t.Context(), entity.New(kind, path(i)), rules)
		return err
	})
}

func (t *trial) queues(n int) {
	name, m := func(i int) string { return fmt.Sprint("q", i%n) }, encode(kilobyte, with)
	const messages = 100_000
	t.rate("created", n, func() { t.createAll(entity.Queue, n, name, nil) })
	t.rate("sent", messages, func() { t.together(messages, func(i int) error { return t.try(name(i), 0, m) }) })
	t.reopen()
	t.rate("received", messages, func() { t.together(n, func(i int) error { return t.consume(t.receiver(name(i)), messages/n) }) })
	t.empty(name(0))
}

func subscription(i int) string { return entity.SubscriptionPath("t", fmt.Sprint("s", i)) }

func (t *trial) subscriptions(n int) {
	const copies = 1_000_000
	m := encode(kilobyte, with)
	t.create(entity.Topic, "t", nil)
	t.rate("created", n, func() { t.createAll(entity.Subscription, n, subscription, nil) })
	t.rate("sent", copies, func() { t.pour("t", copies/n, func(int) []byte { return m }) })
	t.reopen()
	t.rate("received", copies, func() { t.together(n, func(i int) error { return t.consume(t.receiver(subscription(i)), copies/n) }) })
	t.empty(subscription(0))
}

func (t *trial) correlationFilters(n int) {
	const subscriptions, messages = 100, 200_000
	t.create(entity.Topic, "t", nil)
	t.createAll(entity.Subscription, subscriptions, subscription, []filter.Rule{})
	t.rate("created", n, func() {
		t.together(n, func(i int) error {
			match := filter.Filter{Kind: filter.Correlation, Properties: filter.Values{"region": "eu", "customer": int64(i)}}
			_, err := t.op.CreateRule(t.Context(), subscription(i%subscriptions), filter.Rule{Name: fmt.Sprint("r", i), Filter: match})
			return err
		})
	})
	t.rate("sent", messages, func() {
		t.pour("t", messages, func(i int) []byte {
			return encode(kilobyte, with.SetProperty("region", "eu").SetProperty("customer", int64(i%n)))
		})
	})
	t.reopen()
	t.rate("received", messages, func() {
		t.together(subscriptions, func(i int) error { return t.consume(t.receiver(subscription(i)), messages/subscriptions) })
	})
	t.empty(subscription(0))
}

func (t *trial) sessions(n int) {
	t.queue("q", sessions, roomy)
	t.rate("sent", n, func() {
		t.pour("q", n, func(i int) []byte {
			return encode(kilobyte, inSession(fmt.Sprintf("%016x", uint64(i)*0x9e3779b97f4a7c15)))
		})
	})
	t.reopen()
	t.rate("listed", n, func() {
		for skip := 0; skip < n; skip += 100 {
			if ids, err := t.node("q").Sessions(time.Time{}, skip, 100); len(ids) != 100 {
				t.Fatalf("%d sessions after %d (%v)", len(ids), skip, err)
			}
		}
	})
	t.rate("received", n, func() {
		t.together(n, func(int) error {
			r, err := t.op.AcceptSession(t.Context(), entity.ParseAddress("q"), nil, namespace.PeekLock)
			if err != nil {
				return err
			}
			defer r.Close()
			return t.consume(r, 1)
		})
	})
	t.empty("q")
}

func (t *trial) scheduled(n int) {
	t.queue("q", roomy)
	due := time.Now().Add(5*time.Second + time.Duration(n)*15*time.Microsecond)
	t.rate("sent", n, func() {
		t.pour("q", n, func(i int) []byte { // scattered over a second
			return encode(kilobyte, with.SetAnnotation(message.AnnotationScheduledAt, due.Add(time.Duration(i*7919%1000)*time.Millisecond)))
		})
	})
	if t.reopen(); t.info("q").Scheduled != int64(n) {
		t.Fatal("messages fell due before all were scheduled; this machine needs a longer lead")
	}
	time.Sleep(time.Until(due))
	t.rate("received", n, func() { t.must(t.consume(t.receiver("q"), n)) })
	t.empty("q")
}

func (t *trial) backlog(n int) {
	m := encode(kilobyte, with)
	t.queue("q", roomy)
	t.rate("sent", n, func() { t.pour("q", n, func(int) []byte { return m }) })
	t.reopen()
	t.rate("received", n, func() { t.must(t.consume(t.receiver("q"), n)) })
	t.empty("q")
}

func (t *trial) largeMessage(mb int) {
	t.queue("q", func(d *entity.Description) { d.MaxMessageKB = entity.MaxMessageKB })
	size := mb<<20 - 8 // less the body section's own header
	t.rate("sent", mb, func() { t.send("q", strings.Repeat("x", size), with) })
	t.reopen()
	t.rate("received", mb, func() {
		if got := received(t.take(t.receiver("q"), 1)[0]).Data()[0]; len(got) != size {
			t.Fatalf("%d bytes arrived, of %d", len(got), size)
		}
	})
}
