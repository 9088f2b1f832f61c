// Package machine is a shard's durable state, and the only place where a
// messaging rule is written.
//
// It changes only by [Machine.Apply], reads no clock and draws no random
// number, so every replica, and every replay of the log, reaches the same
// state. It holds references to message bodies, never the bodies. Locks and
// credit are not here: they are volatile, and belong to package dispatch.
package machine

import (
	"fmt"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Seq is a message's sequence number within its entity.
type Seq = sorted.Int

// Bodies reads stored messages back, for the few commands that route a message
// after it arrived. What it returns depends only on the log.
type Bodies interface {
	Read(refs []blob.Ref) ([][]byte, error)
}

// Observer hears of each change as it is made. It must not change the machine.
type Observer interface {
	// Rested is a message that has arrived in q, or has stayed in it after a settlement.
	Rested(q *Queue, seq Seq, m *Message)
	// Removed is a message that has left q.
	Removed(q *Queue, seq Seq, m *Message)
	// Updated is an entity whose settings have changed.
	Updated(e *Entity)
	// Deleting is an entity that is about to go, with all that it holds.
	Deleting(e *Entity)
}

// Machine is the state. It is not safe for concurrent use.
type Machine struct {
	// Observer may be nil.
	Observer Observer
	// Totals count what has been applied since the machine was made or loaded.
	Totals Totals

	bodies Bodies
	broken error // a body could not be read, so the state is no longer the log's

	// The entry being applied.
	index uint64
	now   int64

	createdAt int64
	lastID    uint64
	byID      sorted.Map[sorted.Int, *Entity]
	keys      []Key
	issuers   []role.Issuer
	// version rises with each change to what a secondary's catalog copy holds.
	version  uint64
	partners []string
	// quiet is the time that has passed while nothing could still be on its way
	// home. Stamps and revocations age by it; see [Age].
	quiet   int64
	revoked sorted.Map[sorted.String, revocation]

	// Derived from the above.
	byPath     map[string]*Entity
	queues     Directory
	topics     Directory
	alarms     sorted.Set[alarm]
	backlogged sorted.Map[sorted.Int, *Queue] // forwarding queues with older messages still to move

	scratch []arrival
}

// Directory lists entities by their folded names.
type Directory = sorted.Map[sorted.String, *Entity]

// Totals are for metrics, and are not part of the state.
type Totals struct {
	Enqueued, Completed, DeadLettered, Expired uint64
	// Duplicates were dropped for their message id, and Repeats for their stamp.
	Duplicates, Repeats uint64
	StampEvictions      uint64
}

// New returns an empty machine.
func New(bodies Bodies) *Machine {
	return &Machine{bodies: bodies, byPath: map[string]*Entity{}}
}

// Result is a command's outcome. Err is a refusal: the command changed nothing.
type Result struct {
	Err error
	// Sequences answers an [Enqueue] that asked for them.
	Sequences []int64
}

// Apply applies the log entry at index, and appends each command's result to
// results. It keeps no reference to data. After an error the machine is unusable.
func (m *Machine) Apply(index uint64, data []byte, results []Result) ([]Result, error) {
	in := input{Reader: pack.NewReader(data), index: index, size: len(data)}
	m.index, m.now = index, int64(little.Uint64(in.Fixed(EntryHeader)))
	if m.createdAt == 0 {
		m.createdAt = m.now
	}
	for in.Len() > 0 && m.broken == nil {
		results = append(results, m.applyNext(&in))
	}
	if in.Err() != nil {
		m.broken = in.Err()
	}
	if m.broken != nil {
		return results, fmt.Errorf("apply log entry %d: %w", index, m.broken)
	}
	return results, nil
}

// Find returns the entity at a path, in any case.
func (m *Machine) Find(path string) (*Entity, error) {
	if e := m.byPath[entity.Fold(path)]; e != nil {
		return e, nil
	}
	return nil, fault.NoSuchEntity(path)
}

// Entities lists every entity, in the order of creation.
func (m *Machine) Entities() *sorted.Map[sorted.Int, *Entity] { return &m.byID }

// Directory lists the queues or the topics, transfer queues aside.
func (m *Machine) Directory(kind entity.Kind) *Directory {
	if kind == entity.Topic {
		return &m.topics
	}
	return &m.queues
}

// Bytes is what all entities count against their quotas.
func (m *Machine) Bytes() (total int64) {
	for e := range m.byID.Values() {
		total += e.bytes
	}
	return total
}

// CreatedAt is the time of the first entry.
func (m *Machine) CreatedAt() int64 { return m.createdAt }

// Version changes whenever an entity's settings, a rule or a key does.
func (m *Machine) Version() uint64 { return m.version }

// read fetches a body that the state refers to.
func (m *Machine) read(ref blob.Ref) []byte {
	bodies, err := m.bodies.Read([]blob.Ref{ref})
	switch {
	case err != nil:
		m.broken = err
	case bodies[0] == nil:
		m.broken = fmt.Errorf("the log has lost the message at entry %d, offset %d", ref.Index, ref.Offset)
	default:
		return bodies[0]
	}
	return nil
}
