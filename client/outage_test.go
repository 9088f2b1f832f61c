package client_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/primary"
)

// eachKindOfPair runs a test with stamps on both sides, and off on either.
func eachKindOfPair(t *testing.T, test func(*testing.T, *pair, *client.Client)) {
	t.Parallel()
	for name, setups := range map[string][]setup{
		"stamps": nil, "stampless primary": {stamps(false, true)}, "stampless secondary": {stamps(true, false)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, setups...)
			test(t, p, p.client(func(o *client.Options) {
				o.Namespace, o.LateAfter, o.Patience = primaryName, 200*time.Millisecond, 500*time.Millisecond
			}))
		})
	}
}

// load sends numbered messages from several goroutines, each in a session of
// its own, until it is stopped. stop returns how many each has sent.
func load(t *testing.T, s *client.Sender, senders int) (progress func(), stop func() []int) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	sent := make([]atomic.Int64, senders)
	for i := range senders {
		running.Go(func() {
			for !stopped.Load() {
				m := &azservicebus.Message{Body: fmt.Append(nil, sent[i].Load()), SessionID: new(strconv.Itoa(i))}
				if err := s.SendMessage(t.Context(), m, nil); err != nil {
					t.Error(err)
					return
				}
				sent[i].Add(1)
				time.Sleep(2 * time.Millisecond) // paces the load; nothing waits on it
			}
		})
	}
	stop = func() (counts []int) {
		stopped.Store(true)
		running.Wait()
		for i := range sent {
			counts = append(counts, int(sent[i].Load()))
		}
		return counts
	}
	t.Cleanup(func() { stop() })
	return func() {
		target := sent[0].Load() + 10
		eventually(t, func() error {
			if sent[0].Load() < target {
				return errors.New("sends are stuck")
			}
			return nil
		})
	}, stop
}

// audit compares what the primary holds with what load sent.
func (p *pair) audit(path string, sent []int, once, inOrder bool) error {
	got := make([][]int, len(sent))
	for _, m := range p.stored(path) {
		session := must(strconv.Atoi(*m.Properties.GroupID))
		got[session] = append(got[session], must(strconv.Atoi(string(m.GetData()))))
	}
	for session, numbers := range got {
		switch distinct := len(slices.Compact(slices.Sorted(slices.Values(numbers)))); {
		case distinct != sent[session]:
			return fmt.Errorf("session %d: %d of %d messages arrived", session, distinct, sent[session])
		case once && len(numbers) != distinct:
			return fmt.Errorf("session %d: %d duplicates", session, len(numbers)-distinct)
		case inOrder && !slices.IsSorted(numbers):
			return fmt.Errorf("session %d is out of order: %v", session, numbers)
		}
	}
	return nil
}

func TestSendsSurviveOutages(t *testing.T) {
	eachKindOfPair(t, func(t *testing.T, p *pair, c *client.Client) {
		progress, stop := load(t, p.sender(c, "sessions"), 6)
		for _, effect := range []impair.Effect{dead, blackHole, noAcks} {
			progress()
			end := p.outage(effect)
			p.awaitRoute(c, "sessions", client.Parked)
			progress()
			end()
			p.awaitRoute(c, "sessions", client.Direct)
		}
		progress()
		sent, state := stop(), stateOf(c, "sessions")
		once := !state.Primary.Stampless
		eventually(t, func() error { return p.audit("sessions", sent, once, once && !state.Secondary.Stampless) })
		p.awaitEvent(client.FailedOver, nil)
		p.awaitEvent(client.FailedBack, nil)
	})
}

func TestPipelinedSendsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(eager)
	s := p.sender(c, "orders")
	var want []string
	burst := func() {
		for range 500 {
			want = append(want, strconv.Itoa(len(want)))
			must(s.SendMessageAsync(t.Context(), text(want[len(want)-1])))
		}
	}
	for _, effect := range []impair.Effect{noAcks, dead, blackHole} {
		burst()
		end := p.outage(effect)
		burst()
		p.awaitRoute(c, "orders", client.Parked)
		burst()
		end()
		burst()
		p.awaitRoute(c, "orders", client.Direct)
	}
	check(t, s.Flush(t.Context()))
	p.awaitBodies("orders", want...)
}

func TestSilentConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(eager)
	s := p.sender(c, "orders")
	end := p.outage(blackHole)
	r := must(s.SendMessageAsync(t.Context(), text("a")))
	<-r.Done()
	check(t, r.Wait(t.Context()))
	p.await(c, "orders", "the connection given up", func(d client.DestinationState) bool { return !d.Primary.Up })
	send(t, must(c.NewSender("other", nil)), text("b"))
	end() // lets the abandoned attempt arrive
	p.awaitRoute(c, "orders", client.Direct)
	p.awaitBodies("orders", "a")
	p.awaitBodies("other", "b")
}

func TestStamplessPrimaryCanDropDuplicatesByMessageID(t *testing.T) {
	t.Parallel()
	p := newPair(t, stamps(false, true), func(first, _ *primary.Config) { first.Entities.Queues[0].DetectDuplicates = true })
	c := p.client(eager, func(o *client.Options) { o.Patience = 100 * time.Millisecond })
	orders, other := p.sender(c, "orders"), p.sender(c, "other")
	p.toPrimary.Apply(noAcks)
	receipts := []*client.Receipt{must(orders.SendMessageAsync(t.Context(), text("a"))), must(other.SendMessageAsync(t.Context(), text("a")))}
	check(t, errors.Join(receipts[0].Wait(t.Context()), receipts[1].Wait(t.Context())))
	send(t, orders, text("b"))
	p.awaitBodies("other", "a", "a")
	p.awaitBodies("orders", "a", "b")
}

func TestStartsWithEitherRegionDown(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.sender(p.client(), "other") // the secondary has its copy of the catalog

	end := p.outage(dead)
	c := p.client()
	s := must(c.NewSender("events", nil))
	batch := must(s.NewMessageBatch(t.Context(), nil))
	check(t, batch.AddMessage(text("parked"), nil))
	check(t, s.SendMessageBatch(t.Context(), batch, nil))
	check(t, c.Close(t.Context()))
	end()
	p.awaitBodies("events/Subscriptions/audit", "parked")

	p.toSecondary.Apply(blackHole)
	send(t, must(p.client().NewSender("events", nil)), text("direct"))
	p.awaitBodies("events/Subscriptions/audit", "parked", "direct")
}

func TestStreamKeepsItsTransferQueueWhenMoreAreAdded(t *testing.T) {
	t.Parallel()
	var config *primary.Config
	p := newPair(t, func(_, second *primary.Config) {
		config, second.Data, second.TransferQueues.Count = second, t.TempDir(), 1
	})
	check(t, p.syphon.Pause(t.Context()))
	s := p.sender(p.client(func(o *client.Options) { o.CanaryEvery = -1 }), "orders")
	p.cutOff(dead)
	send(t, s, text("a"))
	config.Listen, config.TransferQueues.Count = []string{p.secondary.Addr()}, 50
	check(t, p.secondary.Close())
	p.secondary = brokertest.Start(t, *config)
	send(t, s, text("b"))
	parked := must(intake.Peek(t.Context(), dial(t, p.secondary.ConnectionString()), entity.TransferPath(primaryName, 0), 1, 10))
	if len(parked) != 2 {
		t.Errorf("the first transfer queue holds %d envelopes, want both", len(parked))
	}
}

func TestTwoBrokersStandByForEachOther(t *testing.T) {
	t.Parallel()
	names, key := []string{"east", "west"}, []primary.Key{{Name: "root", Key: "secret", Rights: []string{"manage"}}}
	// Each broker needs the other's address before it starts, so each starts twice.
	var configs [2]primary.Config
	var connections [2]string
	for i, name := range names {
		configs[i] = brokertest.Queues("orders")
		configs[i].Namespace, configs[i].Data, configs[i].Keys = name, t.TempDir(), slices.Clone(key)
		configs[i].Keys[0].Key += name
		b := brokertest.Start(t, configs[i])
		configs[i].Listen, connections[i] = []string{b.Addr()}, b.ConnectionString()
		check(t, b.Close())
	}
	var brokers [2]*primary.Broker
	for i := range names {
		configs[i].SecondaryFor = []primary.Partner{{Namespace: names[1-i], Connection: connections[1-i]}}
		brokers[i] = brokertest.Start(t, configs[i])
	}
	for i, name := range names {
		p := &pair{t: t, primaryString: parse(connections[i])}
		p.secondaryString = p.primaryString
		p.secondaryString.Host = brokers[1-i].Addr()
		c := p.client()
		s := p.sender(c, "orders")
		send(t, s, text(name+" before"))
		check(t, brokers[i].Close())
		send(t, s, text(name+" during"))
		brokers[i] = brokertest.Start(t, configs[i])
		p.awaitRoute(c, "orders", client.Direct)
		send(t, s, text(name+" after"))
		p.reader = dial(t, connections[i])
		p.awaitBodies("orders", name+" before", name+" during", name+" after")
	}
}
