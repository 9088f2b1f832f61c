package machine

import (
	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Session is the messages of a queue that share a session id, and their state.
// It exists only while it has either.
type Session struct {
	ID       string
	Messages sorted.Set[Seq]
	// State is the zero Ref if the session has none.
	State      blob.Ref
	StateSetAt int64
	// Active counts the messages that are not deferred.
	Active int
	// Weight and Bytes sum the messages, counting each that an envelope holds.
	Weight, Bytes int64

	slot uint32
}

// Session returns the session with this id, or nil.
func (q *Queue) Session(id string) *Session { return q.Sessions.Value(sorted.String(id)) }

// SessionOf returns the session that a message of the queue is in, or nil.
func (q *Queue) SessionOf(m *Message) *Session {
	if m.session == 0 {
		return nil
	}
	return q.slots[m.session-1]
}

func (q *Queue) openSession(id string) *Session {
	if s := q.Session(id); s != nil {
		return s
	}
	s := &Session{ID: id}
	if free := len(q.freeSlots); free > 0 {
		s.slot, q.freeSlots = q.freeSlots[free-1], q.freeSlots[:free-1]
		q.slots[s.slot] = s
	} else {
		s.slot, q.slots = uint32(len(q.slots)), append(q.slots, s)
	}
	q.Sessions.Put(sorted.String(id), s)
	return s
}

func (q *Queue) dropIfEmpty(s *Session) {
	if s.Messages.Len() > 0 || s.State != (blob.Ref{}) {
		return
	}
	q.Sessions.Delete(sorted.String(s.ID))
	q.slots[s.slot], q.freeSlots = nil, append(q.freeSlots, s.slot)
	if q.Sessions.Len() == 0 {
		q.slots, q.freeSlots = nil, nil
	}
}

func (s *Session) add(seq Seq, m *Message) {
	m.session = s.slot + 1
	s.Messages.Add(seq)
	s.count(m, +1)
}

func (s *Session) remove(seq Seq, m *Message) {
	s.Messages.Delete(seq)
	s.count(m, -1)
}

func (s *Session) count(m *Message, sign int) {
	if m.State == message.Active {
		s.Active += sign
	}
	s.Weight += int64(sign) * int64(m.weight)
	s.Bytes += int64(sign) * int64(m.Body.Size)
}

// SetSessionState replaces a session's state. A nil State clears it.
type SetSessionState struct {
	Queue   QueueID
	Session string
	State   []byte
}

// Append implements [Command].
func (c SetSessionState) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeSessionState))
	w.Uint(uint64(c.Queue))
	w.Text(c.Session)
	w.Bool(c.State != nil)
	writeBlob(&w, c.State)
	return w
}

func (m *Machine) prepareSessionState(in *input, claimed claims) step {
	q, id, set := m.Queue(QueueID(in.Uint())), in.Text(), in.Bool()
	state, _ := in.blob()
	if q == nil {
		return step{refusal: fault.SessionLockLost.Errorf("session %q was lost: its entity has been deleted", id)}
	}
	if limit := q.Entity.top().MaxMessageBytes(); int64(state.Size) > limit {
		return step{refusal: fault.TooLarge.Errorf("the state of session %q is %d bytes, limit %d", id, state.Size, limit)}
	}
	growth := int64(state.Size)
	if s := q.Session(id); s != nil {
		growth -= int64(s.State.Size)
	}
	if growth > 0 {
		if err := claimed.claim(q.Entity, growth); err != nil {
			return step{refusal: err}
		}
	}
	if !set {
		state = blob.Ref{}
	}
	return step{perform: func() {
		s := q.openSession(id)
		q.setState(s, state, m.now)
		q.dropIfEmpty(s)
		q.Entity.touch(m.now)
	}}
}

func (q *Queue) setState(s *Session, state blob.Ref, at int64) {
	if s.State != (blob.Ref{}) {
		q.Entity.refund(s.State)
	}
	if state != (blob.Ref{}) {
		q.Entity.charge(state)
	}
	s.State, s.StateSetAt = state, at
}
