package machine

import (
	"fmt"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/sorted"
)

// loader reads what saver wrote, and rebuilds what is derived by the same
// steps that built it.
type loader struct {
	*pack.Reader
	m        *Machine
	lastBody blob.Ref
}

// Load restores a machine from what [Machine.Save] returned. An empty state is
// an empty machine.
func Load(state []byte, bodies Bodies) (*Machine, error) {
	m := New(bodies)
	if len(state) == 0 {
		return m, nil
	}
	r := &loader{Reader: pack.NewReader(state), m: m}
	m.createdAt, m.lastID, m.version, m.quiet = r.Int(), r.Uint(), r.Uint(), r.Int()
	decode(r.Reader, &m.keys)
	decode(r.Reader, &m.issuers)
	decode(r.Reader, &m.partners)
	for range r.Count() {
		m.revoked.Put(sorted.String(r.Text()), revocation{r.Int(), r.Int()})
	}
	for range r.Count() {
		if err := r.entity(); err != nil {
			return nil, fmt.Errorf("load the checkpoint: %w", err)
		}
	}
	if r.Err() != nil || r.Len() > 0 {
		return nil, fmt.Errorf("load the checkpoint: %w", pack.ErrMalformed)
	}
	return m, nil
}

func (r *loader) entity() error {
	id := r.Uint()
	var d entity.Description
	if decode(r.Reader, &d); r.Err() != nil {
		return r.Err()
	}
	e := r.m.register(id, d)
	e.CreatedAt, e.UpdatedAt, e.AccessedAt, e.lastSeq = r.Int(), r.Int(), r.Int(), Seq(r.Uint())
	for range r.Count() {
		var rule filter.Rule
		decode(r.Reader, &rule)
		if err := e.addRule(rule); err != nil {
			return err
		}
	}
	e.seenIDs.load(r.Reader)
	e.retired.load(r.Reader)
	r.streams(e)
	r.scheduled(e)
	for sub := range e.Queues {
		r.queue(&e.Queues[sub])
	}
	return r.Err()
}

func (r *loader) body() blob.Ref {
	r.lastBody = blob.Ref{
		Index:  r.lastBody.Index + uint64(r.Int()),
		Offset: uint32(int64(r.lastBody.Offset) + r.Int()),
		Size:   uint32(r.Uint()),
	}
	return r.lastBody
}

func (r *loader) streams(e *Entity) {
	for range r.Count() {
		id := streamID(r.Fixed(len(streamID{})))
		s := &streamState{usedIndex: r.Uint(), usedQuiet: r.Int(), closedAt: r.Int()}
		s.seen.Load(r.Reader)
		e.streams.Put(id, s)
	}
}

func (r *loader) scheduled(e *Entity) {
	var seq Seq
	var s Scheduled
	for range r.Count() {
		seq += Seq(r.Uint())
		s = Scheduled{Body: r.body(), At: s.At + r.Int(), sentAt: s.sentAt + r.Int(), handle: r.Int()}
		r.m.insertScheduled(e, seq, s)
	}
}

func (r *loader) queue(q *Queue) {
	r.m.setForwardFrom(q, Seq(r.Uint()))
	sessions := make([]*Session, r.Count()+1)
	for i := 1; i < len(sessions); i++ {
		s := q.openSession(r.Text())
		if s.StateSetAt = r.Int(); r.Bool() {
			q.setState(s, r.body(), s.StateSetAt)
		}
		sessions[i] = s
	}
	var seq Seq
	var msg Message
	var edits message.Edits
	for range r.Count() {
		seq += Seq(r.Uint())
		msg = Message{Body: r.body(), EnqueuedAt: msg.EnqueuedAt + r.Int(), ExpiresAt: msg.ExpiresAt + r.Int(), Failures: uint32(r.Uint())}
		number := r.Uint()
		msg.weight, msg.State, msg.hops = uint16(r.Uint()), message.State(r.Uint()), uint8(r.Uint())
		if r.Bool() {
			edits = message.Edits(r.Text())
		}
		if number >= uint64(len(sessions)) {
			r.Fail()
			return
		}
		r.m.insert(q, seq, msg, sessions[number], edits)
	}
}
