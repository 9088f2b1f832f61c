package dispatch

import (
	"container/list"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
)

// Receiver takes messages from a queue, or from a session that it holds.
type Receiver struct {
	serial uint64
	lane   *lane
	err    error
	done   chan struct{}

	// While it waits.
	place *list.Element
	limit int
	serve func(Handout)

	// If it holds a session, whose lock covers all of its messages.
	session string
	until   int64
	locked  map[machine.Seq]struct{}
}

// Done is closed when the receiver ends. It is safe for concurrent use.
func (r *Receiver) Done() <-chan struct{} { return r.done }

// Err says why the receiver ended, once it has.
func (r *Receiver) Err() error { return r.err }

// Queue is what the receiver reads.
func (r *Receiver) Queue() *machine.Queue { return r.lane.queue.Queue }

// Session returns the session that the receiver holds, if it holds one.
func (r *Receiver) Session() (id string, lockedUntil int64, held bool) {
	return r.session, r.until, r.lane.holder != nil
}

// open checks that a queue can be read, by session or not as the caller means to.
func (d *Dispatcher) open(durable *machine.Queue, bySession bool, now int64) (*queue, error) {
	e := durable.Entity
	switch err := e.CheckReceive(durable.Subqueue); {
	case err != nil:
		return nil, err
	case durable.RequiresSession() && !bySession:
		return nil, fault.NotAllowed.Errorf("It is not possible for an entity that requires sessions to create a non-sessionful message receiver. Accept a session of %q instead.", e.Path)
	case !durable.RequiresSession() && bySession:
		return nil, fault.NotAllowed.Errorf("%q is not read by session; use a plain receiver", e.Path)
	}
	d.Touch(e, now)
	return d.queue(durable), nil
}

func (d *Dispatcher) newReceiver(l *lane) *Receiver {
	r := &Receiver{serial: d.nextSerial(), lane: l, done: make(chan struct{})}
	l.queue.receivers[r.serial] = r
	return r
}

// Open starts a receiver on a queue that has no sessions.
func (d *Dispatcher) Open(durable *machine.Queue, now int64) (*Receiver, error) {
	q, err := d.open(durable, false, now)
	if err != nil {
		return nil, err
	}
	return d.newReceiver(&q.shared), nil
}

// Accept starts a receiver that holds the named session, even an empty one.
func (d *Dispatcher) Accept(durable *machine.Queue, id string, now int64) (*Receiver, error) {
	q, err := d.open(durable, true, now)
	if err != nil {
		return nil, err
	}
	if q.holders[id] != nil {
		return nil, fault.SessionHeld.Errorf("session %q of %q is locked by another receiver", id, q.Entity.Path)
	}
	return d.hold(q, id, now), nil
}

func (d *Dispatcher) hold(q *queue, id string, now int64) *Receiver {
	r := d.newReceiver(&lane{queue: q})
	r.lane.holder, r.session, r.locked = r, id, map[machine.Seq]struct{}{}
	q.holders[id] = r
	d.extendSession(r, now)
	if s := q.Session(id); s != nil {
		d.review(q, s)
	}
	return r
}

func (r *Receiver) timer() timer {
	return timer{r.until, r.lane.queue.ID(), sessionLockExpiry, machine.Seq(r.serial)}
}

func (d *Dispatcher) extendSession(r *Receiver, now int64) {
	d.timers.Delete(r.timer())
	r.until = now + int64(r.Queue().Entity.LockDuration)
	d.timers.Add(r.timer())
}

// CheckSession reports why r does not hold a session, if it does not.
func (r *Receiver) CheckSession() error {
	switch {
	case r.lane.holder == nil:
		return fault.NotAllowed.Errorf("the receiver of %q holds no session", r.Queue().Entity.Path)
	case r.err != nil:
		return fault.SessionLockLost.Errorf("the lock on session %q was lost: %v", r.session, r.err)
	}
	return nil
}

// RenewSession extends r's lock on its session, and returns the new end.
func (d *Dispatcher) RenewSession(r *Receiver, now int64) (int64, error) {
	if err := r.CheckSession(); err != nil {
		return 0, err
	}
	d.extendSession(r, now)
	return r.until, nil
}

// Close ends r. Its session is freed, and the session's messages unlocked with
// no delivery counted. Outside sessions, locks outlive their receiver.
func (d *Dispatcher) Close(r *Receiver) {
	d.end(r, fault.Detached.Errorf("the receiver is closed"))
}

func (d *Dispatcher) end(r *Receiver, cause error) {
	if r.err != nil {
		return
	}
	q := r.lane.queue
	r.err = cause
	delete(q.receivers, r.serial)
	if r.place != nil {
		d.StopWaiting(r)
		r.serve(Handout{})
	}
	if r.lane.holder != nil {
		d.timers.Delete(r.timer())
		delete(q.holders, r.session)
		for seq := range r.locked {
			d.release(q, seq)
		}
		if s := q.Session(r.session); s != nil {
			d.review(q, s)
		}
	}
	close(r.done)
}
