package namespace_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

func TestABatchIsRefusedWholeOrKeptWhole(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", oneMB, func(d *entity.Description) { d.DetectDuplicates = true })
		large, first := encode(strings.Repeat("x", 240_000), with), encode("first", with.SetField(message.ID, "1"))
		batch := func(rest ...[]byte) error {
			return b.try("q", message.BatchFormat, envelope(nil, with, append([][]byte{first}, rest...)...))
		}
		b.refused(batch([]byte("not AMQP")), fault.NotAllowed)
		b.refused(batch(large, large), fault.TooLarge)
		for range 4 {
			b.must(b.try("q", 0, large))
		}
		b.refused(batch(large), fault.QuotaExceeded)
		r := b.receiver("q")
		b.must(settle(r, b.take(r, 1)[0], namespace.Complete, with))
		b.must(batch(large)) // and "first" is no duplicate, as it was never kept
		x := strings.Repeat("x", 20)
		b.holds("q", strings.Join([]string{x, x, x, "first", x}, " "))
	})
}

func TestWaitingReceiversAreServedInTurn(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		served := make(chan string)
		for _, name := range []string{"first", "second"} {
			r := b.receiver("q")
			go func() {
				deliveries, _ := r.Take(b.Context(), 1)
				served <- name + " got " + summary(deliveries)
			}()
			synctest.Wait()
		}
		for _, want := range []string{"first got a", "second got b"} {
			b.send("q", want[len(want)-1:], with)
			if got := <-served; got != want {
				b.Errorf("%s, want %s", got, want)
			}
		}
	})
}

func TestAReceiverEndsWithItsEntity(t *testing.T) {
	for want, act := range map[fault.Condition]func(*broker){
		fault.NotFound: func(b *broker) { b.must(b.op.Delete(b.Context(), "t")) },
		fault.Disabled: func(b *broker) { b.update("t", status(entity.Disabled)) },
		fault.Detached: (*broker).restart,
	} {
		t.Run(string(want), func(t *testing.T) {
			scenario(t, func(b *broker) {
				b.create(entity.Topic, "t", nil)
				plain, bySession := b.subscribe("t", "plain", nil), b.subscribe("t", "sessions", nil, sessions)
				b.send("t", "m", inSession("s").SetTimeToLive(30_000))
				r, holder, op, errs := b.receiver(plain), b.accept(bySession, "s"), b.op, make(chan error)
				b.expect(append(b.take(r, 1), b.take(holder, 1)...), "m m")
				go func() { _, err := r.Take(b.Context(), 1); errs <- err }()
				go func() {
					_, err := op.AcceptSession(b.Context(), entity.ParseAddress(bySession), nil, namespace.PeekLock)
					errs <- err
				}()
				synctest.Wait()
				act(b)
				b.refused(<-errs, want)
				b.refused(<-errs, want)
				b.refused(holder.Err(), want)
				pass(2 * time.Minute) // no timer may trip over what has gone
			})
		})
	}
}

func TestStatusForbidsOneDirection(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", status(entity.ReceiveDisabled))
		b.send("q", "kept", with)
		_, err := b.op.OpenReceiver(entity.ParseAddress("q"), namespace.PeekLock)
		b.refused(err, fault.Disabled)
		b.update("q", status(entity.SendDisabled))
		b.refused(b.try("q", 0, encode("refused", with)), fault.Disabled)
		b.expect(b.take(b.receiver("q"), 5), "kept")
	})
}

func TestTheNextSessionGoesToWhoeverWaits(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", sessions)
		next := func() (*namespace.Receiver, error) {
			ctx, cancel := context.WithTimeout(b.Context(), 10*time.Second)
			defer cancel()
			return b.op.AcceptSession(ctx, entity.ParseAddress("q"), nil, namespace.PeekLock)
		}
		time.AfterFunc(time.Second, func() { b.send("q", "a1", inSession("a")) })
		a, err := next()
		b.must(err)
		_, err = next()
		b.refused(err, fault.Timeout)
		b.send("q", "b1", inSession("b"))
		a.Close() // with its message untouched, so it goes to the back of the line
		for _, want := range []string{"b1", "a1"} {
			r, err := next()
			b.must(err)
			b.expect(b.take(r, 5), want)
		}
	})
}

func TestNothingOvertakesAnAbandonedSessionMessage(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", sessions, func(d *entity.Description) { d.MaxDeliveryCount = 100 })
		b.send("q", "1", inSession("s"))
		b.send("q", "2", inSession("s"))
		for range 50 {
			r := b.accept("q", "s")
			got, err := r.Take(b.Context(), 1)
			b.must(err)
			b.expect(got, "1")
			r.Settle(namespace.Settlement{Token: got[0].LockToken, Outcome: namespace.Abandon}, nil) // not waited for
			r.Close()
		}
	})
}

func TestSessionsAreListed(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", sessions)
		b.send("q", "m", inSession("with-message"))
		b.must(b.accept("q", "old-state").SetSessionState(b.Context(), []byte{}))
		b.accept("q", "only-held")
		between := time.Now()
		pass(time.Second)
		b.must(b.accept("q", "new-state").SetSessionState(b.Context(), []byte("x")))
		b.crash()
		for want, list := range map[string]func() ([]string, error){
			"new-state old-state with-message": func() ([]string, error) { return b.node("q").Sessions(time.Time{}, 0, 10) },
			"old-state":                        func() ([]string, error) { return b.node("q").Sessions(time.Time{}, 1, 1) },
			"new-state":                        func() ([]string, error) { return b.node("q").Sessions(between, 0, 10) },
		} {
			if got, err := list(); err != nil || strings.Join(got, " ") != want {
				b.Errorf("got %v (%v), want %s", got, err, want)
			}
		}
	})
}

func TestOnlyIdleEntitiesAreDeleted(t *testing.T) {
	scenario(t, func(b *broker) {
		idle := func(d *entity.Description) { d.AutoDeleteOnIdle = 5 * entity.Minute }
		for _, name := range []string{"unused", "peeked", "awaited", "scheduled", "target"} {
			b.queue(name, idle)
		}
		b.queue("source", idle, forwardTo("target"))
		b.must(b.Close())
		time.Sleep(time.Hour) // while it is down, nobody could have used them
		b.open()
		b.send("scheduled", "m", dueIn(time.Hour))
		r := b.receiver("awaited")
		go func() { _, _ = r.Take(b.Context(), 1) }()
		pass(4 * time.Minute)
		b.info("unused")
		b.peek("peeked")
		pass(2 * time.Minute)
		left, err := b.op.List(entity.Queue, "", 0, 10)
		b.must(err)
		var names []string
		for _, info := range left {
			names = append(names, info.Path)
		}
		if got, want := strings.Join(names, " "), "awaited peeked scheduled source target"; got != want {
			b.Errorf("left %s, want %s", got, want)
		}
	})
}

func TestDeleteBeforeSparesNewerAndLockedMessages(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		b.send("q", "locked", with)
		b.send("q", "old", with)
		b.take(b.receiver("q"), 1)
		pass(time.Second)
		b.send("q", "new", with)
		if n, err := b.node("q").DeleteBefore(b.Context(), time.Now(), 10); n != 1 || err != nil {
			b.Errorf("deleted %d (%v)", n, err)
		}
		b.holds("q", "locked new")
	})
}

func TestAFullDiskRefusesSendsAndLetsReceiversDrain(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		b.send("q", "a", with)
		b.SimulateFullDisk(true)
		b.refused(b.try("q", 0, encode("b", with)), fault.Busy)
		b.refused(b.Health(), fault.Busy)
		r := b.receiver("q")
		b.must(settle(r, b.take(r, 1)[0], namespace.Complete, with))
		b.holds("q", "")
	})
}

func TestADeferredMessageGoesOnlyToItsSessionsHolder(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", sessions)
		b.send("q", "m", inSession("a"))
		own, other := b.accept("q", "a"), b.accept("q", "b")
		d := b.take(own, 1)[0]
		b.must(settle(own, d, namespace.Defer, with))
		_, err := b.node("q").ReceiveDeferred(b.Context(), []int64{d.Sequence}, namespace.PeekLock, other)
		b.refused(err, fault.MessageNotFound)
		got, err := b.node("q").ReceiveDeferred(b.Context(), []int64{d.Sequence}, namespace.PeekLock, own)
		b.must(err)
		b.expect(got, "m")
	})
}

func TestTheNextHolderSeesAStateThatWasStillBeingWritten(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", sessions)
		for i := range byte(20) {
			r := b.accept("q", "s")
			if state, err := r.SessionState(b.Context()); err != nil || len(state) != int(i) {
				b.Fatalf("holder %d found a state of %d bytes (%v)", i, len(state), err)
			}
			_ = r.SetSessionState(ended(), make([]byte, i+1)) // not waited for
			r.Close()
		}
	})
}
