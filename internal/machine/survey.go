package machine

import (
	"time"

	"github.com/twinbus/twinbus/internal/blob"
)

// Questions about a queue as a whole.

// SessionIDs lists a page of session ids, in order: those whose state was set
// after a time or, for the zero time, all.
func (q *Queue) SessionIDs(updatedAfter time.Time, skip, top int) (ids []string) {
	if updatedAfter.IsZero() {
		for _, s := range q.Sessions.Page(skip, top) {
			ids = append(ids, s.ID)
		}
		return ids
	}
	for s := range q.Sessions.Values() {
		if len(ids) >= top {
			break
		}
		if s.State != (blob.Ref{}) && s.StateSetAt > updatedAfter.UnixMilli() {
			if skip--; skip < 0 {
				ids = append(ids, s.ID)
			}
		}
	}
	return ids
}

// Run sums up messages that belong together.
type Run struct {
	First         Message
	Weight, Bytes int64
}

// Runs sums up each session that has messages or, without sessions, each message.
func (q *Queue) Runs() (runs []Run) {
	if !q.RequiresSession() {
		for m := range q.Messages.Values() {
			runs = append(runs, Run{m, int64(m.weight), int64(m.Body.Size)})
		}
	}
	for s := range q.Sessions.Values() {
		if seq, exists := s.Messages.First(); exists != nil {
			runs = append(runs, Run{q.Messages.Value(seq), s.Weight, s.Bytes})
		}
	}
	return runs
}
