// Package dispatch is the leader's volatile state: which receiver waits for
// which queue, and which message or session is locked until when.
//
// None of it is written down, so a peek-lock delivery costs no write; a new
// leader starts with nothing locked. It reads the state machine and observes its
// changes, but alters it only by proposing commands. It does no I/O and reads no
// clock, and is not safe for concurrent use.
package dispatch

import (
	"container/list"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Proposer queues a command for the log. It calls done, which may be nil, once
// the command is applied.
type Proposer func(c machine.Command, done func(error))

// Dispatcher serves receivers for one term of leadership.
type Dispatcher struct {
	machine *machine.Machine
	propose Proposer
	term    uint32
	since   int64 // when the term began

	queues   map[*machine.Queue]*queue
	timers   sorted.Set[timer]
	serial   uint64 // of the last lock or receiver
	stirred  []*lane
	vacant   []*queue // those with a newly free session and someone waiting
	accessed map[*machine.Entity]int64

	lastIdleCheck int64
}

// queue is the volatile side of a [machine.Queue].
type queue struct {
	*machine.Queue
	locks     map[machine.Seq]lock
	receivers map[uint64]*Receiver
	shared    lane // unless the queue requires sessions

	holders map[string]*Receiver
	// returning counts each session's abandons that are not yet applied. Its
	// later messages wait, or they would overtake the abandoned one.
	returning map[string]int
	// free lists the sessions that have a message and no holder, in turn.
	free      sorted.Map[sorted.Int, *machine.Session]
	turns     map[*machine.Session]sorted.Int
	lastTurn  sorted.Int
	acceptors list.List // of *Acceptor
}

// New starts a term, and makes itself the machine's observer.
func New(m *machine.Machine, term uint64, now int64, propose Proposer) *Dispatcher {
	d := &Dispatcher{
		machine: m, propose: propose, term: uint32(term), since: now,
		queues: map[*machine.Queue]*queue{}, accessed: map[*machine.Entity]int64{},
	}
	for e := range m.Entities().Values() {
		for seq, msg := range e.Main().Messages.All() {
			if e.RequiresSession || e.Main().Expires(msg) {
				d.Rested(e.Main(), seq, msg)
			}
		}
	}
	m.Observer = d
	return d
}

// Stop ends the term: every receiver and acceptor gets cause.
func (d *Dispatcher) Stop(cause error) {
	d.machine.Observer = nil
	for _, q := range d.queues {
		d.endAll(q, cause)
	}
}

func (d *Dispatcher) queue(durable *machine.Queue) *queue {
	q := d.queues[durable]
	if q == nil {
		q = &queue{Queue: durable, locks: map[machine.Seq]lock{}, receivers: map[uint64]*Receiver{}}
		q.shared.queue = q
		if durable.RequiresSession() {
			q.holders, q.returning, q.turns = map[string]*Receiver{}, map[string]int{}, map[*machine.Session]sorted.Int{}
		}
		d.queues[durable] = q
	}
	return q
}

func (d *Dispatcher) nextSerial() uint64 {
	d.serial++
	return d.serial
}

// Flush serves whoever was waiting for what has changed. Calling it once after
// many changes lets a receiver take many messages at once.
func (d *Dispatcher) Flush(now int64) {
	for _, l := range d.stirred {
		l.stirred = false
		d.serve(l, now)
	}
	for _, q := range d.vacant {
		d.serveAcceptors(q, now)
	}
	clear(d.stirred)
	d.stirred, d.vacant = d.stirred[:0], nil
}

// Rested implements [machine.Observer].
func (d *Dispatcher) Rested(durable *machine.Queue, seq machine.Seq, m *machine.Message) {
	q := d.queue(durable)
	d.unlock(q, seq, m)
	if s := q.SessionOf(m); s != nil {
		d.review(q, s)
	}
	if m.State != message.Active {
		return
	}
	if q.Expires(m) {
		d.timers.Add(timer{m.ExpiresAt, q.ID(), messageExpiry, seq})
	}
	if l := q.laneOf(m); l != nil {
		l.offer(seq)
		d.stir(l)
	}
}

// Removed implements [machine.Observer].
func (d *Dispatcher) Removed(durable *machine.Queue, seq machine.Seq, m *machine.Message) {
	q := d.queue(durable)
	d.unlock(q, seq, m)
	if s := q.SessionOf(m); s != nil {
		d.review(q, s)
	}
	if q.Expires(m) {
		d.timers.Delete(timer{m.ExpiresAt, q.ID(), messageExpiry, seq})
	}
	if l := q.laneOf(m); l != nil {
		l.returned.Delete(seq)
	}
}

// Updated implements [machine.Observer].
func (d *Dispatcher) Updated(e *machine.Entity) {
	for sub := range e.Queues {
		if q := d.queues[&e.Queues[sub]]; q != nil {
			if err := e.CheckReceive(q.Subqueue); err != nil {
				d.endAll(q, err)
			}
		}
	}
	for subscription := range e.Subscriptions.Values() {
		d.Updated(subscription)
	}
}

// Deleting implements [machine.Observer].
func (d *Dispatcher) Deleting(e *machine.Entity) {
	for sub := range e.Queues {
		if q := d.queues[&e.Queues[sub]]; q != nil {
			d.endAll(q, fault.NoSuchEntity(e.Path))
			for seq, m := range q.Messages.All() {
				d.Removed(q.Queue, seq, m)
			}
			delete(d.queues, q.Queue)
		}
	}
	delete(d.accessed, e)
}

func (d *Dispatcher) endAll(q *queue, cause error) {
	for q.acceptors.Len() > 0 {
		q.acceptors.Remove(q.acceptors.Front()).(*Acceptor).finish(nil, cause)
	}
	for _, r := range q.receivers {
		d.end(r, cause)
	}
}
