package amqpfront

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

const (
	transactionLife = 2 * time.Minute
	maxTransactions = 1024 // on one connection
	maxControl      = 4 << 10
)

// transaction is one that a client has declared. Its id is good on every link of
// the connection. The fields that change are under the connection's lock.
type transaction struct {
	*namespace.Transaction
	coordinator *amqp.Link
	timer       *time.Timer
	timedOut    bool
	// held are the deliveries whose fate waits for the transaction's.
	held []heldOutcome
}

type heldOutcome struct {
	delivery amqp.Delivery
	receiver *receiver
}

// attachCoordinator serves a link on which the client begins and ends transactions.
func (c *connection) attachCoordinator(link *amqp.Link) {
	answer := link.Peer().Answer()
	answer.MaxMessageSize = maxControl
	_ = link.Accept(answer, amqp.Handler{ // a link that has gone leaves nothing to undo
		Window:    maxTransactions,
		OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) { c.control(link, d, payload) },
		OnEnd: func() {
			for _, t := range c.removeTransactionsOf(link) {
				t.rollBack()
			}
		},
	})
}

func (c *connection) control(link *amqp.Link, d amqp.Delivery, payload []byte) {
	m, err := message.Parse(payload)
	if err != nil {
		c.server.Settle(d, err)
		return
	}
	switch request, malformed := amqp.ParseControl(m.Value()); {
	case malformed != nil:
		d.Settle(amqp.State{Outcome: amqp.Rejected, Error: malformed})
	case request.Transaction != "":
		c.discharge(d, request)
	default:
		if id, err := c.declare(link); err != nil {
			c.server.Settle(d, err)
		} else {
			d.Settle(amqp.State{Outcome: amqp.Declared, Transaction: id})
		}
	}
}

func (c *connection) declare(link *amqp.Link) (id string, err error) {
	if !c.caller.Authenticated() {
		return "", fault.Unauthorized.Errorf("the connection has no valid credential; put a token to %s first", dialect.CBS)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.transactions) >= maxTransactions {
		return "", fault.QuotaExceeded.Errorf("the connection has %d transactions open, which is its limit", maxTransactions)
	}
	if c.transactions == nil {
		c.transactions = map[string]*transaction{}
	}
	id = rand.Text()
	c.transactions[id] = &transaction{
		Transaction: c.caller.Begin(), coordinator: link, timer: time.AfterFunc(transactionLife, func() { c.timeOut(id) }),
	}
	return id, nil
}

// timeOut rolls a transaction back, and remembers it for as long again so that
// its client can be told why.
func (c *connection) timeOut(id string) {
	c.mu.Lock()
	t := c.transactions[id]
	var held []heldOutcome
	switch {
	case t == nil:
	case t.timedOut:
		delete(c.transactions, id)
	default:
		t.Rollback()
		t.timedOut, held, t.held = true, t.held, nil
		t.timer.Reset(transactionLife)
	}
	c.mu.Unlock()
	undo(held)
}

func (c *connection) removeTransactionsOf(coordinator *amqp.Link) (removed []*transaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, t := range c.transactions {
		if t.coordinator == coordinator {
			t.timer.Stop()
			delete(c.transactions, id)
			removed = append(removed, t)
		}
	}
	return removed
}

var (
	errNoSuchTransaction = fault.NoSuchTransaction.Errorf("this connection has no such transaction; it may have ended, or its coordinator's link closed")
	errUnfinished        = fault.NotAllowed.Errorf("the commit came while one of its messages was still arriving")
	errTimedOut          = fault.TransactionTimeout.Errorf("the transaction was rolled back, as it was open for more than %v", transactionLife)
)

// within adds an operation to an open transaction.
func (c *connection) within(id string, add func(*transaction) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch t := c.transactions[id]; {
	case t == nil:
		return errNoSuchTransaction
	case t.timedOut:
		return errTimedOut
	default:
		return add(t)
	}
}

// doom leaves a transaction, if there is one, able only to roll back.
func (c *connection) doom(id string, cause error) {
	_ = c.within(id, func(t *transaction) error {
		t.Refuse(cause)
		return nil
	})
}

// settleWithin adds a client's outcome to its transaction. A Service Bus SDK
// settles second, and waits to hear so before it commits. Any other client is
// answered after the commit, so that a rollback leaves it the delivery to settle.
func (r *receiver) settleWithin(d amqp.Delivery, s namespace.Settlement) {
	hold := d.Settled() || !r.link.Peer().SettleSecond
	err := r.conn.within(d.Transaction(), func(t *transaction) error {
		err := t.Settle(r.address, s)
		if err == nil && hold {
			t.held = append(t.held, heldOutcome{d, r})
		}
		return err
	})
	if err != nil || !hold {
		r.conn.server.Settle(d, err)
	}
}

func (c *connection) discharge(d amqp.Delivery, request amqp.Control) {
	if c.Wire.Arriving(request.Transaction) {
		c.doom(request.Transaction, errUnfinished)
	}
	c.mu.Lock()
	t := c.transactions[request.Transaction]
	delete(c.transactions, request.Transaction)
	c.mu.Unlock()
	if t == nil {
		c.server.Settle(d, errNoSuchTransaction)
		return
	}
	switch t.timer.Stop(); {
	case request.Fail:
		t.rollBack()
		c.server.Settle(d, nil)
	case t.timedOut:
		c.server.Settle(d, errTimedOut)
	default:
		t.Commit(func(err error) { c.server.Settle(d, t.conclude(err)) })
	}
}

// conclude answers the held deliveries, and words the commit's result.
func (t *transaction) conclude(err error) error {
	if err == nil {
		for _, h := range t.held {
			h.delivery.Settle(amqp.State{Outcome: amqp.Accepted})
		}
		return nil
	}
	if undo(t.held); errors.Is(err, fault.Busy) {
		return err // perhaps in doubt, so not to be called a rollback
	}
	return fault.RolledBack.Errorf("the transaction was rolled back: %v", err)
}

func (t *transaction) rollBack() {
	t.Rollback()
	undo(t.held)
}

// undo gives deliveries back to their client or, if that has let go of one, to its queue.
func undo(held []heldOutcome) {
	for _, h := range held {
		if h.delivery.Settled() {
			h.receiver.source.Settle(namespace.Settlement{Token: swapGUID(h.delivery.Tag), Outcome: namespace.Release}, nil)
		}
		h.delivery.Reopen()
	}
}
