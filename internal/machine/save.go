package machine

import (
	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
)

// saver writes a checkpoint; load.go reads it in the same order. Most of a
// message's fields are written as their difference from the message before.
type saver struct {
	pack.Writer
	live     []blob.Ref
	lastBody blob.Ref
}

// Save appends the state to b, and lists the blobs that it refers to. Equal
// states give equal bytes.
func (m *Machine) Save(b []byte) (state []byte, live []blob.Ref) {
	blobs := 0
	for e := range m.byID.Values() {
		blobs += e.Scheduled.Len() + e.shares.Len()
		if e.Topic == nil {
			blobs += e.Main().Messages.Len()
		}
	}
	w := &saver{Writer: b, live: make([]blob.Ref, 0, blobs)}
	w.Int(m.createdAt)
	w.Uint(m.lastID)
	w.Uint(m.version)
	w.Int(m.quiet)
	w.Bytes(encode(m.keys))
	w.Bytes(encode(m.issuers))
	w.Bytes(encode(m.partners))
	w.Count(m.revoked.Len())
	for fingerprint, r := range m.revoked.All() {
		w.Text(string(fingerprint))
		w.Int(r.at)
		w.Int(r.quiet)
	}
	w.Count(m.byID.Len())
	for e := range m.byID.Values() {
		w.entity(e)
	}
	return w.Writer, w.live
}

func (w *saver) entity(e *Entity) {
	w.Uint(e.ID)
	w.Bytes(e.settings)
	w.Int(e.CreatedAt)
	w.Int(e.UpdatedAt)
	w.Int(e.AccessedAt)
	w.Uint(uint64(e.lastSeq))
	w.Count(e.Rules.Len())
	for rule := range e.Rules.Values() {
		w.Bytes(rule.encoded)
	}
	e.seenIDs.save(&w.Writer)
	e.retired.save(&w.Writer)
	w.streams(e)
	w.scheduled(e)
	for sub := range e.Queues {
		w.queue(&e.Queues[sub])
	}
	for body := range e.shares.All() {
		w.live = append(w.live, body)
	}
}

func (w *saver) body(e *Entity, body blob.Ref) {
	w.Int(int64(body.Index - w.lastBody.Index))
	w.Int(int64(body.Offset) - int64(w.lastBody.Offset))
	w.Uint(uint64(body.Size))
	w.lastBody = body
	if e.Topic == nil { // a subscription's are listed once, by its topic
		w.live = append(w.live, body)
	}
}

func (w *saver) streams(e *Entity) {
	w.Count(e.streams.Len())
	for id, state := range e.streams.All() {
		s := *state
		w.Fixed(id[:])
		w.Uint(s.usedIndex)
		w.Int(s.usedQuiet)
		w.Int(s.closedAt)
		s.seen.Save(&w.Writer)
	}
}

func (w *saver) scheduled(e *Entity) {
	w.Count(e.Scheduled.Len())
	var lastSeq Seq
	var last Scheduled
	for seq, s := range e.Scheduled.All() {
		w.Uint(uint64(seq - lastSeq))
		w.body(e, s.Body)
		w.Int(s.At - last.At)
		w.Int(s.sentAt - last.sentAt)
		w.Int(s.handle)
		lastSeq, last = seq, *s
	}
}

func (w *saver) queue(q *Queue) {
	w.Uint(uint64(q.forwardFrom))
	// Slots depend on history, so sessions are numbered by their order instead.
	numbers := make([]uint32, len(q.slots)+1)
	w.Count(q.Sessions.Len())
	var number uint32
	for s := range q.Sessions.Values() {
		number++
		numbers[s.slot+1] = number
		w.Text(s.ID)
		w.Int(s.StateSetAt)
		w.Bool(s.State != blob.Ref{})
		if s.State != (blob.Ref{}) {
			w.body(q.Entity, s.State)
		}
	}
	w.Count(q.Messages.Len())
	var lastSeq Seq
	var last Message
	var lastEdits message.Edits
	for seq, msg := range q.Messages.All() {
		w.Uint(uint64(seq - lastSeq))
		w.body(q.Entity, msg.Body)
		w.Int(msg.EnqueuedAt - last.EnqueuedAt)
		w.Int(msg.ExpiresAt - last.ExpiresAt)
		w.Uint(uint64(msg.Failures))
		w.Uint(uint64(numbers[msg.session]))
		w.Uint(uint64(msg.weight))
		w.Uint(uint64(msg.State))
		w.Uint(uint64(msg.hops))
		edits := q.Edits(seq)
		if w.Bool(edits != lastEdits); edits != lastEdits {
			w.Text(string(edits))
		}
		lastSeq, last, lastEdits = seq, *msg, edits
	}
}
