package machine

import (
	"time"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Entity is a queue, a topic or a subscription. Other packages only read it.
type Entity struct {
	entity.Description
	// ID is never reused, even when the path is.
	ID                               uint64
	CreatedAt, UpdatedAt, AccessedAt int64
	// Transfer marks a transfer queue, which stores each envelope whole.
	Transfer bool

	// Queues are indexed by [entity.Subqueue]. A topic uses only the last.
	Queues    [3]Queue
	Scheduled sorted.Map[Seq, Scheduled]

	// Topic and Rules belong to a subscription; Subscriptions to a topic.
	Topic         *Entity
	Rules         sorted.Map[sorted.String, *Rule]
	Subscriptions Directory

	lastSeq  Seq
	seenIDs  history // of message ids, for duplicate detection
	retired  history // of handles that are cancelled or spent
	streams  sorted.Map[streamID, *streamState]
	handles  map[int64]Seq                // derived: of the scheduled messages that have one
	bytes    int64                        // derived: counted on the top-level entity
	table    filter.Table                 // derived: the rules of all of a topic's subscriptions
	shares   sorted.Map[blob.Ref, uint32] // derived: how many of a topic's messages use each body
	settings []byte                       // derived: Description, encoded
}

// Rule is a subscription's rule.
type Rule struct {
	*filter.Compiled
	encoded []byte
}

// messageOverhead is what a message counts against the quota besides its
// bytes. It is the memory that a message takes, which the quota thus bounds.
const messageOverhead = 64

// Main is the entity's own queue.
func (e *Entity) Main() *Queue { return &e.Queues[entity.Main] }

// top is the entity whose quota this one uses.
func (e *Entity) top() *Entity {
	if e.Topic != nil {
		return e.Topic
	}
	return e
}

func (e *Entity) nextSeq() Seq {
	e.lastSeq++
	return e.lastSeq
}

// charge counts a message against the quota, and refund undoes that. A body
// that several subscriptions share is stored once, and counts once.
func (e *Entity) charge(body blob.Ref) {
	top := e.top()
	top.bytes += messageOverhead
	if e.Topic != nil {
		if users := top.shares.Get(body); users != nil {
			*users++
			return
		}
		top.shares.Put(body, 1)
	}
	top.bytes += int64(body.Size)
}

func (e *Entity) refund(body blob.Ref) {
	top := e.top()
	top.bytes -= messageOverhead
	if e.Topic != nil {
		if users := top.shares.Get(body); *users > 1 {
			*users--
			return
		}
		top.shares.Delete(body)
	}
	top.bytes -= int64(body.Size)
}

func (e *Entity) checkRoom(size int64) error {
	if top := e.top(); top.bytes+size > top.CapacityMB()<<20 {
		return fault.QuotaExceeded.Errorf("%q is full: it holds %d bytes, and %d more would pass its limit of %d MB; receive some messages or raise the limit",
			top.Path, top.bytes, size, top.CapacityMB())
	}
	return nil
}

// CheckReceive reports why the subqueue cannot be received from, if it cannot.
func (e *Entity) CheckReceive(sub entity.Subqueue) error {
	switch {
	case e.Kind == entity.Topic && sub != entity.TransferDeadLetters:
		return fault.NotAllowed.Errorf("%q is a topic; receive from one of its subscriptions", e.Path)
	case !e.Status.CanReceive() || e.top().Status == entity.Disabled:
		return fault.Disabled.Errorf("Messaging entity '%s' is currently disabled for receiving.", e.Path)
	case sub == entity.Main && e.ForwardTo != "":
		return fault.NotAllowed.Errorf("%q forwards its messages to %q, and cannot be received from", e.Path, e.ForwardTo)
	}
	return nil
}

// Info reports the entity's settings and counts.
func (e *Entity) Info(accessedAt int64) entity.Info {
	info := entity.Info{
		Description: e.Description,
		CreatedAt:   time.UnixMilli(e.CreatedAt).UTC(),
		UpdatedAt:   time.UnixMilli(e.UpdatedAt).UTC(),
		Counts: entity.Counts{
			Bytes:                e.bytes,
			Active:               int64(e.Main().Messages.Len()),
			Scheduled:            int64(e.Scheduled.Len()),
			DeadLettered:         int64(e.Queues[entity.DeadLetters].Messages.Len()),
			TransferDeadLettered: int64(e.Queues[entity.TransferDeadLetters].Messages.Len()),
			Subscriptions:        e.Subscriptions.Len(),
		},
	}
	info.SQLFilters, info.CorrelationFilters = e.table.Counts()
	if accessedAt != 0 {
		info.AccessedAt = time.UnixMilli(accessedAt).UTC()
	}
	return info
}

// touch records activity; a subscription's counts for its topic too.
func (e *Entity) touch(now int64) { e.AccessedAt, e.top().AccessedAt = now, now }
