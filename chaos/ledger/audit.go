package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const maxExamples = 5

// Counts are in messages.
type Counts struct {
	// Acknowledged sends returned no error.
	Acknowledged int `json:"acknowledged"`
	// Delivered messages reached a receiver at least once.
	Delivered int `json:"delivered"`
	// Lost messages were acknowledged and never delivered.
	Lost int `json:"lost"`
	// Duplicated counts each extra copy that was enqueued, and each delivery of
	// a message whose completion had been confirmed.
	Duplicated int `json:"duplicated"`
	// Redelivered counts further deliveries of a message not yet completed,
	// which peek-lock allows.
	Redelivered int `json:"redelivered"`
	// Reordered messages were overtaken by a later one from the same sender.
	Reordered int `json:"reordered"`
	// Altered messages differed from what was sent.
	Altered int `json:"altered"`
	// Unexpected messages were delivered though refused, or never sent.
	Unexpected int `json:"unexpected"`
	// SendErrors includes Unknown.
	SendErrors int `json:"send_errors"`
	// Unknown sends failed in a way that left their fate open.
	Unknown int `json:"unknown"`

	LongestSend Millis `json:"longest_send_ms"`
}

// Audit is the ledger's last word.
type Audit struct {
	Counts
	// The first few messages behind each count.
	LostIDs, DuplicatedIDs, ReorderedIDs []ID

	Timeline []Sample
}

// Audit closes the books, once every send has ended. With sessions, each lane's
// messages must also have reached their receiver in order; without, a message
// whose lock was lost may fairly arrive late.
func (l *Ledger) Audit(now time.Duration, sessions bool) Audit {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := Audit{Counts: l.counts, DuplicatedIDs: l.doubled, Timeline: l.timeline.samples(now)}
	for id, e := range l.entries {
		switch {
		case e.outcome == Acknowledged && !e.delivered:
			a.LostIDs = keepExample(a.LostIDs, ID(id))
		case e.outcome == Refused && e.delivered:
			a.Unexpected++
		}
	}

	overtaken := map[ID]bool{}
	if sessions {
		l.findOvertakenInLane(l.arrivals, overtaken)
	}
	enqueued := slices.Clone(l.arrivals)
	slices.SortFunc(enqueued, func(a, b ID) int { return cmp.Compare(l.entries[a].sequence, l.entries[b].sequence) })
	l.findOvertakenInLane(enqueued, overtaken)
	l.findOvertakenInSender(enqueued, overtaken)
	a.Reordered = len(overtaken)
	a.ReorderedIDs = slices.Sorted(maps.Keys(overtaken))[:min(a.Reordered, maxExamples)]
	return a
}

func (l *Ledger) findOvertakenInLane(order []ID, overtaken map[ID]bool) {
	latest := map[Lane]ID{}
	for _, id := range order {
		e := &l.entries[id]
		if e.outcome == Acknowledged && latest[e.lane] > id {
			overtaken[id] = true
		}
		latest[e.lane] = max(latest[e.lane], id)
	}
}

// Sends on different lanes of a sender may overlap in time, and then either
// may go first. One that ended before another began must be ahead of it.
func (l *Ledger) findOvertakenInSender(order []ID, overtaken map[ID]bool) {
	latest := map[int32]ID{}
	for _, id := range order {
		e := &l.entries[id]
		if e.outcome == Acknowledged && latest[e.lane.Sender] >= e.successors {
			overtaken[id] = true
		}
		latest[e.lane.Sender] = max(latest[e.lane.Sender], id)
	}
}

// CaughtUp returns when the last of the messages sent before a moment was
// delivered, which is never earlier than that moment.
func (l *Ledger) CaughtUp(moment time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := moment
	for _, e := range l.entries {
		if e.began < moment {
			last = max(last, e.received)
		}
	}
	return last
}

func keepExample(ids []ID, id ID) []ID {
	if len(ids) < maxExamples {
		return append(ids, id)
	}
	return ids
}
