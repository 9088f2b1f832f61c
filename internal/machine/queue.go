package machine

import (
	"crypto/sha256"
	"unique"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Queue holds messages in sequence order. Queues, subscriptions, dead-letter
// queues and transfer queues are all this one type.
type Queue struct {
	Entity   *Entity
	Subqueue entity.Subqueue
	Messages sorted.Map[Seq, Message]
	// Sessions are those that have a message or a state.
	Sessions sorted.Map[sorted.String, *Session]

	edits map[Seq]unique.Handle[message.Edits]
	// forwardFrom is the next message to move since forwarding was set, or 0.
	forwardFrom Seq

	slots     []*Session // so that a Message needs no pointer
	freeSlots []uint32
}

// Message is all that memory holds of a message. It has no pointer, so a
// backlog costs the garbage collector nothing.
type Message struct {
	Body                  blob.Ref
	EnqueuedAt, ExpiresAt int64
	// Failures counts the deliveries that were abandoned or whose lock expired.
	Failures uint32
	session  uint32 // slot + 1, or 0
	// weight is 1, or in a transfer queue the number of messages in the envelope.
	weight uint16
	State  message.State
	hops   uint8
}

// QueueID names a queue in a command.
type QueueID uint64

// ID returns the queue's id.
func (q *Queue) ID() QueueID { return QueueID(q.Entity.ID<<2 | uint64(q.Subqueue)) }

// Queue returns the queue with this id, or nil if it has been deleted.
func (m *Machine) Queue(id QueueID) *Queue {
	if e := m.byID.Value(sorted.Int(id >> 2)); e != nil {
		return &e.Queues[id&3]
	}
	return nil
}

// RequiresSession reports whether the queue is read by session. Dead-letter
// queues never are.
func (q *Queue) RequiresSession() bool { return q.Subqueue == entity.Main && q.Entity.RequiresSession }

// Expires reports whether m, in this queue, has a time to live that applies.
func (q *Queue) Expires(m *Message) bool {
	return q.Subqueue == entity.Main && m.ExpiresAt-m.EnqueuedAt < int64(entity.Never)
}

// Edits returns the changes that have been made to a message.
func (q *Queue) Edits(seq Seq) message.Edits {
	if edits, edited := q.edits[seq]; edited {
		return edits.Value()
	}
	return ""
}

func (q *Queue) setEdits(seq Seq, edits message.Edits) {
	q.Entity.top().bytes += int64(len(edits) - len(q.Edits(seq)))
	if edits == "" {
		delete(q.edits, seq)
		return
	}
	if q.edits == nil {
		q.edits = map[Seq]unique.Handle[message.Edits]{}
	}
	q.edits[seq] = unique.Make(edits) // a million dead letters mostly share one reason
}

// Delivery describes a message of the queue, all but its stored bytes and its lock.
func (q *Queue) Delivery(seq Seq, m *Message) message.Delivery {
	return message.Delivery{
		Edits: q.Edits(seq), Sequence: int64(seq), State: m.State, Failures: m.Failures,
		EnqueuedAt: m.EnqueuedAt, ExpiresAt: m.ExpiresAt, FallbackID: fingerprint(m.Body, q.Entity.top().CreatedAt),
	}
}

// fingerprint is 128 bits that look random and are the same on every replica.
func fingerprint(body blob.Ref, at int64) [16]byte {
	var b [20]byte
	little.PutUint64(b[:], body.Index)
	little.PutUint32(b[8:], body.Offset)
	little.PutUint64(b[12:], uint64(at))
	sum := sha256.Sum256(b[:])
	return [16]byte(sum[:])
}

// insert puts a message into q, and into session s unless that is nil.
func (m *Machine) insert(q *Queue, seq Seq, msg Message, s *Session, edits message.Edits) {
	msg.session = 0
	if s != nil {
		s.add(seq, &msg)
	}
	q.Entity.charge(msg.Body)
	if edits != "" {
		q.setEdits(seq, edits)
	}
	m.rested(q, seq, q.Messages.Put(seq, msg))
}

func (m *Machine) rested(q *Queue, seq Seq, msg *Message) {
	if m.Observer != nil {
		m.Observer.Rested(q, seq, msg)
	}
}

// remove takes a message out of q. The caller's pointer to it is then stale.
func (m *Machine) remove(q *Queue, seq Seq, msg *Message) {
	s := q.SessionOf(msg)
	if s != nil {
		s.remove(seq, msg)
	}
	if m.Observer != nil {
		m.Observer.Removed(q, seq, msg)
	}
	q.Entity.refund(msg.Body)
	if len(q.edits) > 0 {
		q.setEdits(seq, "")
	}
	q.Messages.Delete(seq)
	if s != nil {
		q.dropIfEmpty(s)
	}
}
