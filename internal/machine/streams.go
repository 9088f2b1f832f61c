package machine

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// MaxStreams is how many streams one entity remembers.
	MaxStreams = 100_000
	// quietLife is how much quiet time passes before an idle stream, a retired
	// handle or a revocation is forgotten.
	quietLife = int64(7 * entity.Day)
	// closeGrace outlasts any envelope still in the socket of a hop that gave up on it.
	closeGrace = int64(15 * entity.Minute)
)

type streamID stream.ID

func (a streamID) Compare(b streamID) int { return bytes.Compare(a[:], b[:]) }

type streamState struct {
	seen      stream.Set
	usedIndex uint64 // the entry that last used it
	usedQuiet int64  // the machine's quiet time then
	closedAt  int64  // or 0
}

var noStamps stream.Set

func (e *Entity) stampsOf(id stream.ID) *stream.Set {
	if s := e.streams.Value(streamID(id)); s != nil {
		return &s.seen
	}
	return &noStamps
}

// Streams is the number of streams whose stamps the entity keeps.
func (e *Entity) Streams() int { return e.streams.Len() }

func (m *Machine) recordStamps(e *Entity, stamps *stream.Stamps) {
	s := e.streams.Value(streamID(stamps.Stream))
	if s == nil {
		if len(stamps.Sends) == 0 {
			return
		}
		if e.streams.Len() >= MaxStreams {
			m.evictStreams(e)
		}
		s = &streamState{}
		e.streams.Put(streamID(stamps.Stream), s)
	}
	s.usedIndex, s.usedQuiet = m.index, m.quiet
	for _, send := range stamps.Sends {
		if s.seen.Add(send.Number) {
			m.Totals.StampEvictions++
		}
	}
	if stamps.Close {
		s.closedAt = m.now
	}
}

// evictStreams forgets a tenth of the streams at once, which spreads the cost
// of finding them: closed ones first, then those idle for longest.
func (m *Machine) evictStreams(e *Entity) {
	type candidate struct {
		id   streamID
		rank uint64
	}
	candidates := make([]candidate, 0, e.streams.Len())
	for id, s := range e.streams.All() {
		rank := (*s).usedIndex
		if (*s).closedAt != 0 {
			rank = 0
		}
		candidates = append(candidates, candidate{id, rank})
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
	for _, c := range candidates[:len(candidates)/10] {
		if e.streams.Delete(c.id); c.rank != 0 {
			m.Totals.StampEvictions++
		}
	}
}

// Age forgets what has grown old. The leader proposes it every few minutes.
type Age struct {
	// Quiet is how long, since the last Age, the shard ran while every partner's
	// transfer queues were known to be empty. A stream must not expire by the
	// wall clock, as its sends may lie parked for any length of time.
	Quiet int64
}

// Append implements [Command].
func (c Age) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeAge))
	w.Int(c.Quiet)
	return w
}

func (m *Machine) applyAge(in *input) {
	m.quiet += in.Int()
	horizon := m.quiet - quietLife
	for e := range m.byID.Values() {
		e.seenIDs.forgetThrough(m.now - int64(e.DuplicateWindow))
		e.retired.forgetThrough(horizon)
		e.streams.DeleteFunc(func(s **streamState) bool {
			return (*s).usedQuiet <= horizon || (*s).closedAt != 0 && (*s).closedAt <= m.now-closeGrace
		})
	}
	m.revoked.DeleteFunc(func(r *revocation) bool { return r.quiet <= horizon })
}
