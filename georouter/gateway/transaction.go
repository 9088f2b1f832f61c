package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// forgetTransaction is well past the time at which a broker rolls one back.
const forgetTransaction = 10 * time.Minute

// transactions are one caller's. Home runs them; the gateway sees only that each
// stays on the connection that declared it, and that none commits without a part
// which failed to get there.
type transactions struct {
	// inOrder carries sends, requests and discharges home in the order of the wire.
	inOrder serial

	mu   sync.Mutex
	open map[string]*transaction
}

type transaction struct {
	coordinator *passage
	home        *home
	declared    time.Time
	sends       sync.WaitGroup // those that home has not answered
	doomed      error          // under the lock of transactions
}

func (ts *transactions) add(id string, t *transaction) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.open == nil {
		ts.open = map[string]*transaction{}
	}
	maps.DeleteFunc(ts.open, func(_ string, old *transaction) bool { return time.Since(old.declared) > forgetTransaction })
	ts.open[id] = t
}

// on returns a transaction, if a part of it can be sent on h.
func (ts *transactions) on(h *home, id string) (*transaction, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[id]
	switch {
	case t == nil:
		return nil, fault.NoSuchTransaction.Errorf("this connection has no such transaction; it may have ended, or been lost with the home region")
	case t.home != h:
		err := fault.NotAllowed.Errorf("through a gateway, all the links of a transaction must use one credential")
		t.doomed = cmp.Or(t.doomed, err)
		return nil, err
	}
	return t, nil
}

// doom leaves a transaction, if there is one, able only to roll back.
func (ts *transactions) doom(id string, cause error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.open[id]; t != nil {
		t.doomed = cmp.Or(t.doomed, cause)
	}
}

// conclude forgets a transaction once its sends are answered, and says what dooms it, if anything.
func (ts *transactions) conclude(h *home, id string) error {
	t, err := ts.on(h, id)
	if err != nil {
		return nil //nolint:nilerr // home does not know it either, and will say so
	}
	t.sends.Wait()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.open, id)
	return t.doomed
}

func (ts *transactions) dropAllOf(coordinator *passage) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	maps.DeleteFunc(ts.open, func(_ string, t *transaction) bool { return t.coordinator == coordinator })
}

func (c *connection) attachCoordinator(link *amqp.Link) {
	c.later(link, func(ctx context.Context) error {
		p := &passage{conn: c, from: link}
		if err := p.open(ctx); err != nil {
			return fault.Of(err).Errorf("no transaction can begin: %v", err)
		}
		p.accept(p.control, func() {
			p.close()
			c.transactions.inOrder.run(func() { c.transactions.dropAllOf(p) })
		})
		return nil
	})
}

// control passes on a declare or a discharge.
func (p *passage) control(d amqp.Delivery, _ uint32, payload []byte) {
	m, err := message.Parse(payload)
	if err != nil {
		p.conn.gateway.amqp.Settle(d, err)
		return
	}
	request, malformed := amqp.ParseControl(m.Value())
	if malformed != nil {
		d.Settle(amqp.State{Outcome: amqp.Rejected, Error: malformed})
		return
	}
	ts := &p.conn.transactions
	if request.Transaction != "" && p.conn.Wire.Arriving(request.Transaction) {
		ts.doom(request.Transaction, errors.New("one of its messages had not finished arriving"))
	}
	ts.inOrder.run(func() { p.request(d, request) })
}

func (p *passage) request(d amqp.Delivery, request amqp.Control) {
	ts, h := &p.conn.transactions, p.home
	var doomed error
	if request.Transaction != "" {
		if cause := ts.conclude(h, request.Transaction); cause != nil && !request.Fail {
			request.Fail, doomed = true, fault.RolledBack.Errorf("the transaction was rolled back: %v", cause)
		}
	}
	p.to.send(&amqp.Message{Body: message.ValueBody(request.Value())}, func(state amqp.State) {
		switch {
		case doomed != nil:
			state = rejection(doomed)
		case state.Outcome == amqp.Declared:
			ts.add(state.Transaction, &transaction{coordinator: p, home: h, declared: time.Now()})
		}
		d.Settle(state)
	})
}

// forward sends a message home, within its transaction if it has one.
func (p *passage) forward(d amqp.Delivery, format uint32, payload []byte) {
	ts, m := &p.conn.transactions, &amqp.Message{Format: format, Transaction: d.Transaction(), Body: payload}
	if m.Transaction == "" {
		p.to.send(m, d.Settle)
		return
	}
	t, err := ts.on(p.home, m.Transaction)
	if err != nil {
		p.conn.gateway.amqp.Settle(d, err)
		return
	}
	t.sends.Add(1)
	p.to.send(m, func(state amqp.State) {
		defer t.sends.Done()
		if state.Error != nil {
			ts.doom(d.Transaction(), state.Error)
		}
		d.Settle(state)
	})
}

// transact sends a transaction's message home, provided that it would overtake
// nothing in the link's stream.
func (s *sender) transact(d amqp.Delivery, format uint32, payload []byte) {
	ctx, cancel := context.WithTimeout(s.conn.life, readyWait)
	defer cancel()
	err := s.direct.open(ctx)
	if err == nil {
		err = s.awaitHome(ctx)
	}
	if err != nil {
		s.conn.transactions.doom(d.Transaction(), err)
		s.conn.gateway.amqp.Settle(d, err)
		return
	}
	s.direct.forward(d, format, payload)
}

// catchUp is how long a transaction waits for the syphon.
const catchUp = 5 * time.Second

func (s *sender) awaitHome(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUp)
	defer cancel()
	_, stream := s.current()
	for err := stream.Flush(ctx); err == nil; err = ctx.Err() {
		if status := stream.Status(); status.Route == failover.Direct || !status.Backlog {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fault.Busy.Errorf("earlier sends to %q are not home yet, and a transaction is never parked behind them; try again", s.path)
}
