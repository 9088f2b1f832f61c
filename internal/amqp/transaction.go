package amqp

import "github.com/twinbus/twinbus/internal/amqp/codec"

// The engine carries a transaction's id on deliveries and states, and reads the
// two requests that go to a coordinator. What a transaction does is for the
// application to say.

// maxTransactionID is the standard's bound on an id, in bytes.
const maxTransactionID = 32

var coordinatorCapabilities = codec.Array{
	codec.Symbol("amqp:local-transactions"), codec.Symbol("amqp:multi-txns-per-ssn"), codec.Symbol("amqp:multi-ssns-per-txn"),
}

var errCrossed = Errorf(DetachForced, "a message or an outcome of the transaction came for a link that had ended")

// refuseWithin reports something that a transaction, if one is named, has lost.
func (c *Conn) refuseWithin(transaction string, reason *Error) {
	if transaction != "" && c.config.OnRefused != nil {
		c.unlocked(func() { c.config.OnRefused(transaction, reason) })
	}
}

// Arriving reports whether a message of the transaction has begun to arrive and
// not finished, in which case the standard forbids a commit.
func (c *Conn) Arriving(transaction string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.sessions {
		for _, l := range s.links {
			if l.arriving && l.current.transaction == transaction {
				return true
			}
		}
	}
	return false
}

// Control is a request to a coordinator: with no Transaction a declare, and
// otherwise a discharge.
type Control struct {
	Transaction string
	// Fail rolls the transaction back.
	Fail bool
}

// ParseControl reads the amqp-value body of a message to a coordinator.
func ParseControl(body codec.Raw) (Control, *Error) {
	switch f := fieldsOf(body); {
	case f.code == declareCode && !f.items.Next().IsNull():
		return Control{}, Errorf(NotImplemented, "distributed transactions are not supported")
	case f.code == declareCode && !f.bad:
		return Control{}, nil
	case f.code == dischargeCode:
		if c := (Control{f.transaction(), f.flag()}); !f.bad {
			return c, nil
		}
	}
	return Control{}, Errorf(DecodeError, "a message to the coordinator must be a declare, or a discharge with a transaction's id")
}

// Value is the body that [ParseControl] reads.
func (c Control) Value() codec.Described {
	if c.Transaction == "" {
		return described(declareCode)
	}
	return described(dischargeCode, []byte(c.Transaction), c.Fail)
}

func (f *fields) transaction() string {
	id := f.binary()
	f.bad = f.bad || len(id) == 0 || len(id) > maxTransactionID
	return string(id)
}

// Transaction is the id of the transaction that the message was sent in, or the
// outcome given in; or "". [Delivery.Settle] answers within the same one.
func (d Delivery) Transaction() string { return d.transaction }

// Reopen takes the place of [Delivery.Settle] for a message that we sent, when
// the outcome that the peer gave it has been rolled back: the peer may give another.
func (d Delivery) Reopen() {
	l := d.link
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	if l.err == nil && !d.settled {
		d.await()
	}
	d.discharge()
}
