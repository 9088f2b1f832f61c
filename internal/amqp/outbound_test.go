package amqp

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
)

func (b *bench) demand(l *Link, count int, drain bool) Demand {
	b.t.Helper()
	synctest.Wait()
	d, err := l.AwaitDemand(nil)
	if err != nil || d.Count != count || d.Drain != drain || (d.Context.Err() != nil) != drain {
		b.t.Fatalf("demand is %+v (%v), want count %d and drain %v", d, err, count, drain)
	}
	return d
}

func TestSending(t *testing.T) {
	scenario(t, "a message waits for credit", Config{}, func(b *bench) {
		go b.send(b.receiver(), 2, 5)
		b.expect("")
		b.grant(0, 1, false)
		b.expect("transfer 0 5B")
		b.grant(0, 1, false) // the same again: credit is a level, not an increment
		b.expect("")
		b.grant(1, 1, false)
		b.expect("transfer 1 5B")
	})
	scenario(t, "a message is split at the peer's frame size, within its window", Config{}, func(b *bench) {
		l := b.receiver()
		b.say(flowCode, 0, 2, 0, 1000, 0, 0, 10)
		b.demand(l, 2, false)
		go b.send(l, 1, 1000)
		b.expect("transfer 0 448B more; transfer 0 448B more")
		b.say(flowCode, 2, 2, 0, 1000)
		b.expect("transfer 0 104B")
	})
	scenario(t, "delivery ids run on across a session's links", Config{}, func(b *bench) {
		first, second := b.receiver(), b.accept(b.ask(1, Receiver), 0, 0)
		b.grant(0, 5, false)
		b.say(flowCode, 0, 1000, 0, 1000, 1, 0, 5)
		b.send(first, 1, 1)
		b.send(second, 1, 2)
		b.send(first, 1, 3)
		b.expect("attach; transfer 0 1B; transfer 1 2B; transfer 2 3B")
	})
	scenario(t, "credit given before the answer counts", Config{}, func(b *bench) {
		l := b.ask(0, Receiver)
		b.say(flowCode, 0, 1000, 0, 1000, 0, nil, 3, nil, false, true)
		b.expect("")
		b.demand(b.accept(l, 0, 0), 3, false)
	})
	scenario(t, "taking credit back ends the wait for messages", Config{}, func(b *bench) {
		l := b.receiver()
		b.grant(0, 5, false)
		d := b.demand(l, 5, false)
		b.grant(0, 6, false)
		if synctest.Wait(); d.Context.Err() != nil {
			b.t.Fatal("more credit ended the wait")
		}
		b.grant(0, 0, false)
		<-d.Context.Done()
	})
	scenario(t, "echo", Config{}, func(b *bench) {
		b.receiver()
		b.say(flowCode, 0, 1000, 0, 1000, 0, 0, 7, nil, false, true)
		b.say(flowCode, 0, 1000, 0, 1000, nil, nil, nil, nil, false, true)
		b.expect("flow count=0 credit=7; flow")
	})
	scenario(t, "a wait for demand can be called off", Config{}, func(b *bench) {
		l, stop := b.receiver(), make(chan struct{})
		close(stop)
		if _, err := l.AwaitDemand(stop); !errors.Is(err, ErrStopped) {
			b.t.Errorf("with stop closed: %v", err)
		}
		go b.server.Quiesce()
		if _, err := l.AwaitDemand(nil); !errors.Is(err, ErrStopped) {
			b.t.Errorf("on quiescing: %v", err)
		}
	})
}

func TestDrain(t *testing.T) {
	scenario(t, "unused credit is given up after what is ready", Config{}, func(b *bench) {
		l := b.receiver()
		b.grant(0, 5, false)
		waiting := b.demand(l, 5, false)
		b.grant(0, 5, true)
		<-waiting.Context.Done()
		b.demand(l, 5, true)
		b.send(l, 2, 1)
		l.Drained()
		b.expect("transfer 0 1B; transfer 1 1B; flow count=5 credit=0 drained")
		b.grant(5, 1, false)
		b.demand(l, 1, false)
	})
	scenario(t, "credit that is all used is answered for too", Config{}, func(b *bench) {
		l := b.receiver()
		b.grant(0, 1, true)
		b.send(l, 1, 1)
		b.expect("transfer 0 1B; flow count=1 credit=0 drained")
		b.grant(1, 0, true)
		b.expect("flow count=1 credit=0 drained")
	})
	scenario(t, "a shut window does not hold the answer up", Config{}, func(b *bench) {
		l := b.receiver()
		go func() { _, _ = l.AwaitDemand(nil) }()
		b.say(flowCode, 0, 0, 0, 1000, 0, 0, 5, nil, true)
		b.expect("flow count=5 credit=0 drained")
	})
}

func TestOutcomes(t *testing.T) {
	sent := func(b *bench, count int) *Link {
		l := b.receiver()
		b.grant(0, 100, false)
		b.send(l, count, 1)
		b.transcript()
		return l
	}
	scenario(t, "a range is reported one by one, and confirmed as one", Config{}, func(b *bench) {
		sent(b, 4)
		b.say(dispositionCode, true, 1, 3, false, described(uint64(Modified), false, true))
		b.together(func() {
			for i := range 3 {
				o := <-b.outcomes
				if o.Tag != (Tag{byte(i + 1)}) || o.state.Outcome != Modified || !o.state.UndeliverableHere {
					b.t.Errorf("outcome %d is %+v", i, o)
				}
				o.Settle(accepted)
			}
		})
		b.expect("disposition 1-3 accepted")
	})
	scenario(t, "a range of billions costs only what is unsettled", Config{}, func(b *bench) {
		sent(b, 3)
		for range 2 {
			b.say(dispositionCode, true, 0, uint32(math.MaxUint32), true, described(uint64(Accepted)))
		}
		if synctest.Wait(); len(b.outcomes) != 3 {
			b.t.Fatalf("%d outcomes, want 3", len(b.outcomes))
		}
		(<-b.outcomes).Settle(accepted)
		b.expect("")
	})
	scenario(t, "a state that is not an outcome changes nothing", Config{}, func(b *bench) {
		sent(b, 1)
		b.say(dispositionCode, true, 0, nil, false, performative(0x23, 0, uint64(0)))
		if synctest.Wait(); len(b.outcomes) != 0 || b.server.unsettled != 1 {
			b.t.Error("the delivery was concluded")
		}
	})
	scenario(t, "a receiver that never settles is detached", Config{MaxUnsettled: 3}, func(b *bench) {
		if sent(b, 3).Send(&Message{}) == nil {
			b.t.Error("sent past the limit")
		}
		if b.expect("detach " + DetachForced); b.server.unsettled != 0 {
			b.t.Errorf("%d deliveries are still remembered", b.server.unsettled)
		}
	})
}
