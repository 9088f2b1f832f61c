package dispatch

import (
	"container/list"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sorted"
)

// maxHandoutBytes bounds what one receiver is given at once, past its first message.
const maxHandoutBytes = 1 << 20

// lane hands out messages oldest first: a whole queue's, or one held session's.
// It walks the machine's own list, so it costs no memory per message.
type lane struct {
	queue  *queue
	holder *Receiver // of the session; nil for a whole queue

	cursor   machine.Seq             // every message before it has been looked at
	returned sorted.Set[machine.Seq] // those before it to look at again
	waiting  list.List               // of *Receiver, first come first served
	stirred  bool
}

// Handout is messages for a receiver, whose stored bytes are yet to be read.
type Handout struct {
	Deliveries []message.Delivery
	Bodies     []blob.Ref
	size       int64
}

func (h *Handout) add(delivery message.Delivery, body blob.Ref) {
	h.Deliveries, h.Bodies = append(h.Deliveries, delivery), append(h.Bodies, body)
	h.size += int64(body.Size)
}

// laneOf returns the lane that a message travels in, or nil while its session has no holder.
func (q *queue) laneOf(m *machine.Message) *lane {
	s := q.SessionOf(m)
	if s == nil {
		return &q.shared
	}
	if holder := q.holders[s.ID]; holder != nil {
		return holder.lane
	}
	return nil
}

func (l *lane) offer(seq machine.Seq) {
	if seq < l.cursor {
		l.returned.Add(seq)
	}
}

// candidates yields each message that has not been looked at since it came to rest.
func (l *lane) candidates(yield func(machine.Seq, *machine.Message) bool) {
	q := l.queue
	for l.returned.Len() > 0 {
		seq, _ := l.returned.First()
		if l.returned.Delete(seq); !yield(seq, q.Messages.Get(seq)) {
			return
		}
	}
	if l.holder == nil {
		for seq, m := range q.Messages.From(l.cursor) {
			if l.cursor = seq + 1; !yield(seq, m) {
				return
			}
		}
	} else if s := q.Session(l.holder.session); s != nil {
		for seq := range s.Messages.From(l.cursor) {
			if l.cursor = seq + 1; !yield(seq, q.Messages.Get(seq)) {
				return
			}
		}
	}
}

// Take locks up to limit of the messages that are ready for r.
func (d *Dispatcher) Take(r *Receiver, limit int, now int64) (h Handout) {
	q := r.lane.queue
	if r.err != nil || limit <= 0 || q.returning[r.session] > 0 {
		return h
	}
	d.Touch(q.Entity, now)
	for seq, m := range r.lane.candidates {
		// An expired message is left to its timer.
		if _, locked := q.locks[seq]; locked || m.State != message.Active || q.Expires(m) && m.ExpiresAt <= now {
			continue
		}
		if h.Deliveries == nil {
			room := min(limit, q.Messages.Len()-len(q.locks), maxHandoutBytes/int(m.Body.Framed())+1)
			h.Deliveries, h.Bodies = make([]message.Delivery, 0, room), make([]blob.Ref, 0, room)
		}
		if h.add(d.lock(q, seq, m, r.lane.holder, now), m.Body); len(h.Bodies) == limit || h.size >= maxHandoutBytes {
			break
		}
	}
	return h
}

// Wait queues r, after a [Dispatcher.Take] that found nothing. Unless it stops
// waiting first, serve gets its messages, or none if r ends.
func (*Dispatcher) Wait(r *Receiver, limit int, serve func(Handout)) {
	r.limit, r.serve, r.place = limit, serve, r.lane.waiting.PushBack(r)
}

// StopWaiting undoes [Dispatcher.Wait], unless r has been served.
func (*Dispatcher) StopWaiting(r *Receiver) {
	if r.place != nil {
		r.lane.waiting.Remove(r.place)
		r.place = nil
	}
}

func (d *Dispatcher) stir(l *lane) {
	if !l.stirred && l.waiting.Len() > 0 {
		l.stirred, d.stirred = true, append(d.stirred, l)
	}
}

func (d *Dispatcher) serve(l *lane, now int64) {
	for l.waiting.Len() > 0 {
		r := l.waiting.Front().Value.(*Receiver)
		h := d.Take(r, r.limit, now)
		if len(h.Bodies) == 0 {
			return
		}
		d.StopWaiting(r)
		r.serve(h)
	}
}
