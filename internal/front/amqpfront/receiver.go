package amqpfront

import (
	"sync"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/stream"
)

// receiver serves a link on which the client receives from an entity.
type receiver struct {
	conn    *connection
	link    *amqp.Link
	address entity.Address
	mode    namespace.Mode
	source  *namespace.Receiver

	pumped  chan struct{} // closed once no more messages will be taken
	release sync.Once
	head    []byte // reused from one delivery to the next
}

func (c *connection) attachReceiver(link *amqp.Link, address entity.Address) (err error) {
	r := &receiver{conn: c, link: link, address: address, mode: namespace.PeekLock, pumped: make(chan struct{})}
	if link.Peer().SendMode == amqp.SendSettled {
		r.mode = namespace.ReceiveAndDelete
	}
	if filter, wantsSession := link.Peer().Source.Filter.Lookup(sessionFilter); wantsSession {
		return r.attachSession(filter)
	}
	if r.source, err = c.caller.OpenReceiver(address, r.mode); err != nil {
		return err
	}
	if !c.Spawn(func() { r.run(link.Peer().Answer()) }) {
		r.source.Close()
	}
	return nil
}

// run accepts the link and feeds it.
func (r *receiver) run(answer amqp.Attach) {
	defer close(r.pumped)
	if createdAt, told := r.source.Origin(); told && r.link.Peer().Properties.Get(stream.LinkCreatedAt) == true {
		answer.Properties = append(answer.Properties, codec.Pair{Key: codec.Symbol(stream.LinkCreatedAt), Value: createdAt})
	}
	r.conn.guard(r.link, r.source.Check)
	err := r.link.Accept(answer, amqp.Handler{
		OnOutcome: r.settle,
		// The client hears that its link is closed only once its session is free for another.
		OnEnd: func() { <-r.pumped; r.close() },
	})
	if err == nil {
		err = r.pump()
	}
	if err != nil && r.link.Context().Err() == nil {
		r.link.Detach(r.conn.server.Eviction(err))
	}
	if r.link.Context().Err() != nil { // otherwise we are shutting down, and settlements may still come
		r.close()
	}
}

func (r *receiver) close() {
	r.release.Do(func() {
		r.conn.unguard(r.link)
		r.conn.forgetSession(r)
		r.source.Close()
	})
}

// pump takes messages only as fast as the link can carry them, since a
// message's lock starts to run when it is taken.
func (r *receiver) pump() error {
	for {
		demand, err := r.link.AwaitDemand(r.source.Done())
		if err != nil {
			return r.source.Err()
		}
		taken, err := r.source.Take(demand.Context, demand.Count)
		if err != nil {
			return err
		}
		if demand.Drain && len(taken) == 0 {
			r.link.Drained()
		}
		for i := range taken {
			if err := r.send(&taken[i]); err != nil {
				r.giveBack(taken[i:])
				return err
			}
		}
	}
}

func (r *receiver) send(d *message.Delivery) error {
	m := amqp.Message{Tag: swapGUID(d.LockToken)}
	m.Head, m.Body = d.AppendHead(r.head[:0])
	r.head = m.Head
	return r.link.Send(&m)
}

// giveBack unlocks messages that the client never got.
func (r *receiver) giveBack(unsent []message.Delivery) {
	if r.mode == namespace.PeekLock {
		for i := range unsent {
			r.source.Settle(namespace.Settlement{Token: unsent[i].LockToken, Outcome: namespace.Release}, nil)
		}
	}
}

// swapGUID turns a lock token into its delivery tag, or back. The tag is in
// .NET's byte order, in which the first three groups are little-endian.
func swapGUID(b [16]byte) [16]byte {
	b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7] = b[3], b[2], b[1], b[0], b[5], b[4], b[7], b[6]
	return b
}
