package dispatch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
)

const (
	// maxFirings bounds one Tick, so that a mass expiry does not stall sends.
	maxFirings = 4000
	// idleCheckEvery is how often entities are checked for AutoDeleteOnIdle.
	idleCheckEvery = int64(10 * entity.Second)
)

type timerKind uint8

const (
	messageExpiry timerKind = iota
	messageLockExpiry
	sessionLockExpiry
)

type timer struct {
	at    int64
	queue machine.QueueID
	kind  timerKind
	seq   machine.Seq // or a session holder's serial
}

func (a timer) Compare(b timer) int {
	if a.at != b.at {
		return cmp.Compare(a.at, b.at)
	}
	return cmp.Or(cmp.Compare(a.queue, b.queue), cmp.Compare(a.kind, b.kind), cmp.Compare(a.seq, b.seq))
}

// Tick proposes whatever has fallen due. If it reports that there may be more,
// call it again once those commands are applied.
func (d *Dispatcher) Tick(now int64) (more bool) {
	for fired := 0; d.timers.Len() > 0; fired++ {
		t, _ := d.timers.First()
		if more = t.at <= now; !more || fired == maxFirings {
			break
		}
		d.timers.Delete(t)
		d.fire(t)
	}
	if d.machine.Due(now) {
		d.propose(machine.Activate{}, nil)
		more = true
	}
	if d.machine.Backlogged() {
		d.propose(machine.Forward{}, nil)
		more = true
	}
	if now-d.lastIdleCheck >= idleCheckEvery || now < d.lastIdleCheck {
		d.lastIdleCheck = now
		d.deleteIdle(now)
	}
	return more
}

func (d *Dispatcher) fire(t timer) {
	q := d.queues[d.machine.Queue(t.queue)]
	switch t.kind {
	case messageExpiry:
		// A locked message is set a new timer when it comes to rest. A deferred one waits to be asked for.
		if _, locked := q.locks[t.seq]; !locked && q.Messages.Get(t.seq).State == message.Active {
			d.settle(q, t.seq, machine.Expire, "", nil)
		}
	case messageLockExpiry:
		d.settle(q, t.seq, machine.Abandon, "", nil)
	case sessionLockExpiry:
		r := q.receivers[uint64(t.seq)]
		for _, seq := range slices.Sorted(maps.Keys(r.locked)) {
			d.settle(q, seq, machine.Abandon, "", nil)
		}
		d.end(r, fault.SessionLockLost.Errorf("the lock on session %q of %q expired; renew it in time, or accept the session again", r.session, q.Entity.Path))
	}
}

// Touch records activity that writes nothing, such as a peek.
func (d *Dispatcher) Touch(e *machine.Entity, now int64) {
	if d.accessed[e] = now; e.Topic != nil {
		d.accessed[e.Topic] = now
	}
}

// AccessedAt is when the entity was last used, or 0.
func (d *Dispatcher) AccessedAt(e *machine.Entity) int64 { return max(e.AccessedAt, d.accessed[e]) }

// deleteIdle proposes the deletion of entities that have gone unused for their
// AutoDeleteOnIdle. Time before this term does not count, as nobody could have
// used them while the broker was down.
func (d *Dispatcher) deleteIdle(now int64) {
	var idle []*machine.Entity
	for e := range d.machine.Entities().Values() {
		if e.AutoDeleteOnIdle == entity.Never {
			continue
		}
		if d.inUse(e) {
			d.Touch(e, now)
		}
		if now-max(d.since, e.UpdatedAt, d.AccessedAt(e)) >= int64(e.AutoDeleteOnIdle) {
			idle = append(idle, e)
		}
	}
	if len(idle) == 0 {
		return
	}
	exempt := d.forwardingEnds()
	for _, e := range idle {
		if !exempt[e] {
			d.propose(machine.Change{Op: machine.OpDeleteIdle, Path: e.Path, IdleSince: max(e.AccessedAt, e.UpdatedAt)}, nil)
		}
	}
}

// inUse reports whether anything waits on the entity: a receiver, a lock or a schedule.
func (d *Dispatcher) inUse(e *machine.Entity) bool {
	for sub := range e.Queues {
		if q := d.queues[&e.Queues[sub]]; q != nil && q.shared.waiting.Len()+q.acceptors.Len()+len(q.holders)+len(q.locks) > 0 {
			return true
		}
	}
	for subscription := range e.Subscriptions.Values() {
		if d.inUse(subscription) {
			return true
		}
	}
	return e.Scheduled.Len() > 0
}

func (d *Dispatcher) forwardingEnds() map[*machine.Entity]bool {
	ends := map[*machine.Entity]bool{}
	for e := range d.machine.Entities().Values() {
		for _, target := range []string{e.ForwardTo, e.ForwardDeadLettersTo} {
			if target != "" {
				to, _ := d.machine.Find(entity.PathOf(target))
				ends[e], ends[e.Topic], ends[to] = true, true, true
			}
		}
	}
	return ends
}
