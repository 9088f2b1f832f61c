package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"sync"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

// passage carries a caller's sends home as they are, with no failover. Once
// attached, it is used only by the jobs of [transactions.inOrder].
type passage struct {
	conn *connection
	from *amqp.Link
	path string

	home *home
	to   *outlet
}

// outlet is a sending link at home, and who waits for each of its answers.
type outlet struct {
	*amqp.Link
	mu      sync.Mutex
	waiting map[amqp.Tag]func(amqp.State)
}

// open attaches at home, unless the passage is attached. also are further paths
// that the link needs a right on.
func (p *passage) open(ctx context.Context, also ...string) (err error) {
	if p.to != nil && p.to.Context().Err() == nil {
		return nil
	}
	for _, path := range append(also, p.path) {
		if p.home, err = p.conn.homeFor(ctx, path); err != nil {
			return err
		}
	}
	asked, to := *p.from.Peer(), &outlet{waiting: map[amqp.Tag]func(amqp.State){}}
	asked.Name, asked.SendMode, asked.SettleSecond = rand.Text(), amqp.SendMixed, false
	if to.Link, err = p.home.session.Attach(ctx, asked, amqp.Handler{OnOutcome: to.answered, OnEnd: to.ended}); err == nil {
		p.to = to
	}
	return fromHome(err)
}

// accept agrees to the caller's link on home's terms, for as long as home's lasts.
// take runs on the reading goroutine.
func (p *passage) accept(take func(amqp.Delivery, uint32, []byte), ended func()) {
	c, to, answer := p.conn, p.to, p.from.Peer().Answer()
	answer.MaxMessageSize, answer.Properties = to.Peer().MaxMessageSize, to.Peer().Properties
	if p.from.Accept(answer, amqp.Handler{Window: dialect.SendWindow, OnEnd: ended, OnMessage: take}) != nil {
		ended()
	}
	context.AfterFunc(to.Context(), func() { c.evict(p.from, to.Link) })
}

// close detaches at home, after the sends that are queued.
func (p *passage) close() {
	p.conn.transactions.inOrder.run(func() {
		if p.to != nil {
			p.to.Detach(nil)
		}
	})
}

// attachVia serves a send-via link. Its sends name two entities, which no stream can.
func (c *connection) attachVia(ctx context.Context, link *amqp.Link, via entity.Address) error {
	destination, _ := codec.Text(link.Peer().Properties.Get(dialect.SendViaProperty))
	p := &passage{conn: c, from: link, path: via.String()}
	err := p.open(ctx, entity.PathOf(destination))
	if err == nil {
		p.accept(func(d amqp.Delivery, format uint32, payload []byte) {
			payload = bytes.Clone(payload)
			c.transactions.inOrder.run(func() { p.forward(d, format, payload) })
		}, p.close)
	}
	return err
}

// send calls done once, with home's answer or with a rejection that leaves it in doubt.
func (o *outlet) send(m *amqp.Message, done func(amqp.State)) {
	m.Tag = newTag()
	o.mu.Lock()
	o.waiting[m.Tag] = done
	o.mu.Unlock()
	if err := o.Send(m); err != nil {
		o.finish(m.Tag, rejection(fromHome(err)))
	}
}

func (o *outlet) answered(d amqp.Delivery, state amqp.State) {
	d.Settle(amqp.State{})
	o.finish(d.Tag, state)
}

func (o *outlet) finish(tag amqp.Tag, state amqp.State) {
	o.mu.Lock()
	done := o.waiting[tag]
	delete(o.waiting, tag)
	o.mu.Unlock()
	if done != nil {
		done(state)
	}
}

func (o *outlet) ended() {
	o.mu.Lock()
	unanswered := o.waiting
	o.waiting = map[amqp.Tag]func(amqp.State){}
	o.mu.Unlock()
	for _, done := range unanswered {
		done(rejection(fault.Timeout.Errorf("the outcome is unknown: the link to the home region ended before it answered")))
	}
}

func rejection(err error) amqp.State {
	return amqp.State{Outcome: amqp.Rejected, Error: &amqp.Error{Condition: string(fault.Of(err)), Description: err.Error()}}
}
