package gateway

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

// sessionHandover is how long a caller's detach waits for home's, so that the
// session is free when the caller hears that its link has closed.
const sessionHandover = 200 * time.Millisecond

// receiver joins a link on which the caller receives to one at home. It takes
// only what the caller has asked for, and decides nothing: credit, drains and
// outcomes go up, and messages and confirmations come down.
type receiver struct {
	conn     *connection
	home     *home
	down, up *amqp.Link
	upEnded  chan struct{}

	inOrder serial // what is on its way down
	passed  uint64 // messages so far; belongs to inOrder

	mu sync.Mutex
	// locked are home's unsettled deliveries, and proposed the caller's outcomes
	// that home has yet to confirm. proposed is nil once it never will.
	locked, proposed map[amqp.Tag]amqp.Delivery
}

func (c *connection) attachReceiver(link *amqp.Link, address entity.Address) error {
	r := &receiver{
		conn: c, down: link, upEnded: make(chan struct{}), inOrder: serial{spawn: c.Spawn},
		locked: map[amqp.Tag]amqp.Delivery{}, proposed: map[amqp.Tag]amqp.Delivery{},
	}
	c.later(link, func(ctx context.Context) error { return r.attach(ctx, address) })
	return nil
}

func (r *receiver) attach(ctx context.Context, address entity.Address) (err error) {
	if r.home, err = r.conn.homeFor(ctx, address.String()); err != nil {
		return err
	}
	// The link keeps its name, by which management requests refer to its session.
	asked := *r.down.Peer()
	asked.MaxMessageSize = 0
	r.up, err = r.home.session.Attach(ctx, asked, amqp.Handler{OnMessage: r.deliver, OnDrained: r.drained, OnOutcome: r.confirm, OnEnd: r.homeEnded})
	if err != nil {
		return fromHome(err)
	}
	if r.down.Accept(*r.up.Peer(), amqp.Handler{OnCredit: r.up.Request, OnOutcome: r.settle, OnEnd: r.callerEnded}) != nil {
		r.up.Detach(nil)
		return nil
	}
	r.up.Request(r.down.Credit())
	context.AfterFunc(r.up.Context(), func() { r.inOrder.run(r.evict) })
	return nil
}

func (r *receiver) deliver(d amqp.Delivery, format uint32, payload []byte) {
	m := &amqp.Message{Tag: d.Tag, Format: format, Body: bytes.Clone(payload)}
	r.inOrder.run(func() {
		r.passed++
		if d = d.Keep(); !d.Settled() {
			r.mu.Lock()
			r.locked[d.Tag] = d
			r.mu.Unlock()
		}
		if r.down.Send(m) != nil {
			d.Settle(amqp.State{Outcome: amqp.Released})
		}
	})
}

func (r *receiver) drained() {
	r.inOrder.run(func() {
		if owed, _ := r.up.Credit(); owed == r.passed { // otherwise this answers an earlier drain
			r.down.Drained()
		}
	})
}

func (r *receiver) settle(d amqp.Delivery, state amqp.State) {
	if state.Transaction != "" {
		if _, err := r.conn.transactions.on(r.home, state.Transaction); err != nil {
			r.conn.gateway.amqp.Settle(d, err)
			return
		}
		// Home may hold its answer until the commit, and after a rollback the
		// caller may give another outcome.
		d = d.Keep()
		d.Reopen()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	theirs, locked := r.locked[d.Tag]
	switch {
	case !locked || r.proposed == nil:
		r.conn.transactions.doom(state.Transaction, errLinkLost)
		r.conn.gateway.amqp.Settle(d, errLinkLost)
	case d.Settled():
		delete(r.locked, d.Tag)
		delete(r.proposed, d.Tag)
		theirs.Settle(state)
		d.Settle(amqp.State{})
	default:
		r.proposed[d.Tag] = d
		theirs.Propose(state)
	}
	if state.Transaction != "" && r.up.Context().Err() != nil { // so the outcome may not have left
		r.conn.transactions.doom(state.Transaction, errLinkLost)
	}
}

var errLinkLost = fault.LockLost.Errorf("the link to the home region ended before it confirmed the settlement")

func (r *receiver) confirm(theirs amqp.Delivery, state amqp.State) {
	theirs.Settle(amqp.State{})
	r.mu.Lock()
	defer r.mu.Unlock()
	if d, waiting := r.proposed[theirs.Tag]; waiting {
		d.Settle(state)
	}
	delete(r.locked, theirs.Tag)
	delete(r.proposed, theirs.Tag)
}

func (r *receiver) homeEnded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.proposed {
		r.conn.gateway.amqp.Settle(d, errLinkLost)
	}
	r.proposed = nil
	close(r.upEnded)
}

// evict follows the last message that home sent.
func (r *receiver) evict() { r.conn.evict(r.down, r.up) }

// evict ends a caller's link for the reason that its counterpart at home ended.
func (c *connection) evict(link, counterpart *amqp.Link) {
	if link.Context().Err() != nil {
		return
	}
	cause := context.Cause(counterpart.Context())
	if errors.Is(cause, amqp.ErrClosed) {
		cause = errors.New("it closed the link")
	}
	link.Detach(c.gateway.amqp.Eviction(fromHome(cause)))
}

func (r *receiver) callerEnded() {
	// After what is queued, which is released.
	r.inOrder.run(func() { r.up.Detach(nil) })
	if len(r.up.Peer().Source.Filter) > 0 && r.conn.Wire.Err() == nil {
		select {
		case <-r.upEnded:
		case <-time.After(sessionHandover):
		}
	}
}
