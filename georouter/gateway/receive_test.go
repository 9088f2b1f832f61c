package gateway_test

import (
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/brokertest"
)

func TestReceiving(t *testing.T) {
	t.Parallel()
	scenario(t, "every settlement, a renewal and a peek reach home", func(w *world) {
		c := w.sdk("manage")
		w.send(must(c.NewSender("orders", nil)), "complete", "abandon", "defer", "dead-letter")
		r := must(c.NewReceiverForQueue("orders", nil))
		m := w.take(r, 4)
		w.ok(r.RenewMessageLock(w.ctx, m[0], nil))
		w.ok(r.CompleteMessage(w.ctx, m[0], nil))
		w.ok(r.AbandonMessage(w.ctx, m[1], nil))
		w.ok(r.DeferMessage(w.ctx, m[2], nil))
		w.ok(r.DeadLetterMessage(w.ctx, m[3], &azservicebus.DeadLetterOptions{Reason: new("why")}))
		w.refused(r.RenewMessageLock(w.ctx, m[0], nil), "locklost")

		w.equal("peeked", bodiesOf(must(r.PeekMessages(w.ctx, 10, nil))), "[abandon defer]")
		w.equal("the delivery count", w.take(r, 1)[0].DeliveryCount, 2)
		w.ok(r.CompleteMessage(w.ctx, must(r.ReceiveDeferredMessages(w.ctx, []int64{*m[2].SequenceNumber}, nil))[0], nil))
		letters := must(c.NewReceiverForQueue("orders", &azservicebus.ReceiverOptions{
			SubQueue: azservicebus.SubQueueDeadLetter, ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete,
		}))
		w.equal("the reason", *w.take(letters, 1)[0].DeadLetterReason, "why")
		w.holds("orders", "abandon")
	})
	scenario(t, "a batch fans out to a subscription", func(w *world) {
		s := w.sender("send", "events")
		batch := must(s.NewMessageBatch(w.ctx, nil))
		for _, body := range []string{"a", "b", "c"} {
			w.ok(batch.AddMessage(&azservicebus.Message{Body: []byte(body)}, nil))
		}
		w.ok(s.SendMessageBatch(w.ctx, batch, nil))
		w.equal("received", bodiesOf(w.take(must(w.sdk("listen").NewReceiverForSubscription("events", "audit", nil)), 3)), "[a b c]")
	})
	scenario(t, "a session is locked, keeps state, and is free once closed", func(w *world) {
		w.ok(w.sender("send", "sessions").SendMessage(w.ctx, &azservicebus.Message{SessionID: new("s")}, nil))
		r := must(w.sdk("listen").AcceptNextSessionForQueue(w.ctx, "sessions", nil))
		w.equal("the session", r.SessionID(), "s")
		w.ok(r.RenewSessionLock(w.ctx, nil))
		w.ok(r.SetSessionState(w.ctx, []byte("state"), nil))
		rival := w.sdk("listen")
		w.refused(second(rival.AcceptSessionForQueue(w.ctx, "sessions", "s", nil)), "session-cannot-be-locked")
		w.ok(r.Close(w.ctx))
		w.eventually(func() (err error) {
			r, err = rival.AcceptSessionForQueue(w.ctx, "sessions", "s", nil)
			return err
		})
		w.equal("the state", string(must(r.GetSessionState(w.ctx, nil))), "state")
	})
	scenario(t, "no more is taken than was asked for, and a drain leaves no credit behind", func(w *world) {
		s, r := w.sender("send", "orders"), must(w.signedIn("listen").receiver("orders", true))
		direct := must(brokertest.Client(w, w.primary).NewReceiverForQueue("orders", nil))
		w.send(s, "a", "b", "c", "d")
		r.receive()
		w.equal("what was left", bodiesOf(w.take(direct, 1)), "[b]")
		r.Grant(10, true)
		next(r, r.drained)
		w.equal("messages before the drain's answer", len(r.arrivals), 2)
		w.send(s, "e", "f")
		w.equal("what came after the drain", bodiesOf(w.take(direct, 1)), "[e]")
		<-r.arrivals
		<-r.arrivals
		m := r.receive()
		w.equal("what new credit brought", string(m.Data()[0]), "f")
		m.Settle(amqp.State{Outcome: amqp.Accepted})
		w.holds("orders", "a", "b", "c", "d", "e")
	})
	scenario(t, "a deleted entity ends its receivers with the broker's reason", func(w *world) {
		r := must(w.signedIn("listen").receiver("orders", true))
		must(brokertest.Admin(w, w.primary).DeleteQueue(w.ctx, "orders", nil))
		w.refused(r.ended(), "amqp:not-found")
	})
}
