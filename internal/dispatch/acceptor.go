package dispatch

import (
	"container/list"

	"github.com/twinbus/twinbus/internal/machine"
)

// review puts a session into the line of free ones, or takes it out.
func (d *Dispatcher) review(q *queue, s *machine.Session) {
	turn, listed := q.turns[s]
	switch free := s.Active > 0 && q.holders[s.ID] == nil; {
	case free && !listed:
		q.lastTurn++
		q.turns[s] = q.lastTurn
		q.free.Put(q.lastTurn, s)
		if q.free.Len() == 1 && q.acceptors.Len() > 0 {
			d.vacant = append(d.vacant, q)
		}
	case !free && listed:
		delete(q.turns, s)
		q.free.Delete(turn)
	}
}

// Acceptor waits for the next free session.
type Acceptor struct {
	queue  *queue
	place  *list.Element
	result func(*Receiver, error)
}

func (a *Acceptor) finish(r *Receiver, err error) {
	a.place = nil
	a.result(r, err)
}

// AcceptNext calls result with a receiver for the session that has been free,
// with a message, for longest. That may be at once, or once there is one.
func (d *Dispatcher) AcceptNext(durable *machine.Queue, now int64, result func(*Receiver, error)) (*Acceptor, error) {
	q, err := d.open(durable, true, now)
	if err != nil {
		return nil, err
	}
	a := &Acceptor{queue: q, result: result}
	a.place = q.acceptors.PushBack(a)
	d.serveAcceptors(q, now)
	return a, nil
}

// Withdraw ends the wait with cause, unless it has ended already.
func (a *Acceptor) Withdraw(cause error) {
	if a.place != nil {
		a.queue.acceptors.Remove(a.place)
		a.finish(nil, cause)
	}
}

func (d *Dispatcher) serveAcceptors(q *queue, now int64) {
	for q.acceptors.Len() > 0 && q.free.Len() > 0 {
		_, s := q.free.First()
		q.acceptors.Remove(q.acceptors.Front()).(*Acceptor).finish(d.hold(q, (*s).ID, now), nil)
	}
}
