package machine

import (
	"crypto/sha256"

	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
)

type historyKey [16]byte

// history is a set that forgets its keys in the order in which they came.
type history struct {
	order []historyEntry
	keys  map[historyKey]struct{}
}

type historyEntry struct {
	key historyKey
	at  int64
}

func (h *history) has(key historyKey) bool {
	_, found := h.keys[key]
	return found
}

// add reports whether the key is new.
func (h *history) add(key historyKey, at int64) bool {
	if h.has(key) {
		return false
	}
	if h.keys == nil {
		h.keys = map[historyKey]struct{}{}
	}
	h.keys[key] = struct{}{}
	h.order = append(h.order, historyEntry{key, at})
	return true
}

func (h *history) forgetThrough(at int64) {
	for len(h.order) > 0 && h.order[0].at <= at {
		h.keepLast(len(h.order) - 1)
	}
}

func (h *history) keepLast(n int) {
	for ; len(h.order) > n; h.order = h.order[1:] {
		delete(h.keys, h.order[0].key)
	}
	if len(h.order) == 0 {
		*h = history{}
	}
}

func (h *history) save(w *pack.Writer) {
	w.Count(len(h.order))
	var previous int64
	for _, entry := range h.order {
		w.Fixed(entry.key[:])
		w.Int(entry.at - previous)
		previous = entry.at
	}
}

func (h *history) load(r *pack.Reader) {
	var at int64
	for range r.Count() {
		key := historyKey(r.Fixed(len(historyKey{})))
		at += r.Int()
		h.add(key, at)
	}
}

// isDuplicate reports whether e has had this message id within its window, and
// remembers the id if it has not.
func (m *Machine) isDuplicate(e *Entity, msg *message.Message) bool {
	if !e.DetectDuplicates {
		return false
	}
	id := msg.Field(message.ID)
	if id.IsNull() {
		return false
	}
	if text, ok := id.Text(); ok {
		id = text // however its length is encoded
	}
	var partition []byte
	if e.Partitioned {
		var inSession bool
		if partition, inSession = msg.Text(message.SessionID); !inSession {
			partition, _ = msg.Annotations.Get(message.AnnotationPartitionKey).Text()
		}
	}
	w := make(pack.Writer, 0, 2*message.MaxIDLength)
	w.Bytes(partition)
	w.Fixed(id)
	sum := sha256.Sum256(w)
	e.seenIDs.forgetThrough(m.now - int64(e.DuplicateWindow))
	if e.seenIDs.add(historyKey(sum[:]), m.now) {
		return false
	}
	m.Totals.Duplicates++
	return true
}
