package gateway_test

import (
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/message"
)

type transaction struct {
	coordinator *link
	id          string
}

func (p *peer) coordinator() (*link, error) {
	return p.attach(amqp.Attach{Source: &amqp.Terminus{}, Target: &amqp.Terminus{Coordinator: true}})
}

func (p *peer) begin() transaction {
	l := must(p.coordinator())
	p.ok(l.Send(&amqp.Message{Body: message.ValueBody(amqp.Control{}.Value())}))
	return transaction{l, next(l, l.outcomes).Transaction}
}

func (t transaction) end(fail bool) error {
	if err := t.coordinator.Send(&amqp.Message{Body: message.ValueBody(amqp.Control{Transaction: t.id, Fail: fail}.Value())}); err != nil {
		return err
	}
	return t.coordinator.verdict()
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	scenario(t, "a settlement, sends and a schedule commit as one, though pipelined", func(w *world) {
		p := w.holding("manage", "", time.Hour)
		w.ok(must(p.sender("orders")).send("", "in"))
		tx, r, s := p.begin(), must(p.receiver("orders", true)), must(p.sender("other"))
		r.receive().Propose(amqp.State{Outcome: amqp.Accepted, Transaction: tx.id})
		w.equal("the answer's transaction", next(r, r.outcomes).Transaction, tx.id)
		w.ok(s.send(tx.id, "a"))
		w.holds("other")
		s.post(tx.id, "b")
		p.manage("other", tx.id, "schedule-message", scheduling("c"))
		w.ok(tx.end(false))
		w.holds("orders")
		w.holds("other", "a", "b", "c")
	})
	scenario(t, "after a rollback the caller may settle again", func(w *world) {
		p := w.signedIn("manage")
		s := must(p.sender("orders"))
		w.ok(s.send("", "in"))
		tx, r := p.begin(), must(p.receiver("orders", false))
		m := r.receive().Keep()
		m.Propose(amqp.State{Outcome: amqp.Accepted, Transaction: tx.id})
		w.ok(s.send(tx.id, "never"))
		w.ok(tx.end(true))
		w.holds("orders", "in")
		m.Settle(amqp.State{Outcome: amqp.Accepted})
		w.holds("orders")
	})
	scenario(t, "a part that the gateway refuses dooms the rest", func(w *world) {
		for _, spoil := range []func(*peer, transaction){
			func(p *peer, tx transaction) { must(p.sender("other")).post(tx.id, string(make([]byte, 300<<10))) },
			func(p *peer, tx transaction) {
				w.ok(p.put("other", tokenFor("send", "other", time.Hour)))
				must(p.sender("other")).post(tx.id, "by another credential")
			},
		} {
			p := w.holding("manage", "", time.Hour)
			tx := p.begin()
			w.ok(must(p.sender("orders")).send(tx.id, "never"))
			spoil(p, tx)
			w.refused(tx.end(false), "amqp:transaction:rollback")
		}
		w.holds("orders")
	})
	scenario(t, "send-via passes home", func(w *world) {
		p := w.holding("send", "", time.Hour)
		s, tx := must(p.sender("orders", codec.Pair{Key: codec.Symbol(dialect.SendViaProperty), Value: "other"})), p.begin()
		w.ok(s.send("", "alone"))
		w.ok(s.send(tx.id, "within"))
		w.ok(tx.end(false))
		w.holds("other", "alone", "within")
	})
	scenario(t, "an outage refuses a transaction, and parks no part of it", func(w *world) {
		p := w.signedIn("manage")
		tx, s := p.begin(), must(p.sender("orders"))
		w.ok(s.send(tx.id, "before"))
		end := w.outage()
		w.refused(s.send(tx.id, "during"), "home region cannot be reached")
		w.refused(tx.coordinator.ended(), amqp.DetachForced)
		w.refused(second(p.coordinator()), "no transaction can begin")
		w.ok(s.send("", "plain"))
		end()
		w.eventually(func() error {
			if tx = p.begin(); s.send(tx.id, "afterwards") != nil { // until the syphon has caught up
				w.ok(tx.end(true))
			}
			return tx.end(false)
		})
		w.holds("orders", "plain", "afterwards")
	})
}
