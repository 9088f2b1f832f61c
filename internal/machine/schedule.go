package machine

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Scheduled is a message that waits for its time. It then gets a new sequence
// number, and only then meets a topic's rules.
type Scheduled struct {
	Body   blob.Ref
	At     int64
	sentAt int64
	handle int64 // negative, or 0
}

// ScheduledDelivery describes a scheduled message for a peek, all but its stored bytes.
func (e *Entity) ScheduledDelivery(seq Seq, s *Scheduled) message.Delivery {
	return message.Delivery{
		Sequence: int64(seq), State: message.Scheduled, FallbackID: fingerprint(s.Body, e.CreatedAt),
		EnqueuedAt: s.sentAt, ExpiresAt: s.sentAt + int64(entity.Never),
	}
}

// alarm orders the scheduled messages of all entities by time.
type alarm struct {
	at     int64
	entity uint64
	seq    Seq
}

func (a alarm) Compare(b alarm) int {
	if a.at != b.at {
		return cmp.Compare(a.at, b.at)
	}
	return cmp.Or(cmp.Compare(a.entity, b.entity), cmp.Compare(a.seq, b.seq))
}

func (m *Machine) schedule(e *Entity, s Scheduled) Seq {
	seq := e.nextSeq()
	m.insertScheduled(e, seq, s)
	return seq
}

func (m *Machine) insertScheduled(e *Entity, seq Seq, s Scheduled) {
	e.Scheduled.Put(seq, s)
	e.charge(s.Body)
	m.alarms.Add(alarm{s.At, e.ID, seq})
	if s.handle != 0 {
		if e.handles == nil {
			e.handles = map[int64]Seq{}
		}
		e.handles[s.handle] = seq
	}
}

func (m *Machine) unschedule(e *Entity, seq Seq, fate byte) Scheduled {
	s := *e.Scheduled.Get(seq)
	e.Scheduled.Delete(seq)
	e.refund(s.Body)
	m.alarms.Delete(alarm{s.At, e.ID, seq})
	if e.handles[s.handle] == seq {
		delete(e.handles, s.handle)
	}
	m.retire(e, s.handle, fate)
	return s
}

// Resolve turns a handle into the sequence number of the scheduled message that
// has it. Any other number it returns as it is.
func (e *Entity) Resolve(number int64) int64 {
	if seq, scheduled := e.handles[number]; scheduled {
		return int64(seq)
	}
	return number
}

// Activate enqueues some of the scheduled messages whose time has come. The
// leader proposes it while [Machine.Due].
type Activate struct{}

// Append implements [Command].
func (Activate) Append(entry []byte) []byte { return append(entry, codeActivate) }

// Due reports whether an [Activate] at this time has work to do.
func (m *Machine) Due(now int64) bool {
	next, exists := m.alarms.First()
	return exists != nil && next.at <= now
}

func (m *Machine) applyActivate() {
	for effort := 0; effort < chore && m.Due(m.now) && m.broken == nil; {
		next, _ := m.alarms.First()
		e := m.byID.Value(sorted.Int(next.entity))
		a := m.recall(m.unschedule(e, next.seq, spent).Body, "")
		effort += a.effort()
		// Its life starts now, so that one that fell due during an outage is not born expired.
		a.begin(m.now)
		e.touch(m.now)
		m.route(e, &a)
	}
}

// Cancel removes scheduled messages, by sequence number or by handle. If some
// are not scheduled it removes the others all the same, and then says so.
type Cancel struct {
	Path    string
	Numbers []int64
}

// Append implements [Command].
func (c Cancel) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeCancel))
	w.Text(c.Path)
	w.Count(len(c.Numbers))
	for _, number := range c.Numbers {
		w.Int(number)
	}
	return w
}

// prepareCancel can both refuse and perform: alone, a Cancel does what it can.
func (m *Machine) prepareCancel(in *input) step {
	e, err := m.Find(in.Text())
	numbers := make([]int64, in.Count())
	for i := range numbers {
		if numbers[i] = in.Int(); err == nil && e.tooLateToCancel(numbers[i]) {
			err = fault.MessageNotFound.Errorf("%q has no scheduled message %d; it may have been enqueued already", e.Path, numbers[i])
		}
	}
	if e == nil {
		return step{refusal: err}
	}
	return step{refusal: err, perform: func() {
		for _, number := range numbers {
			m.cancel(e, number)
		}
	}}
}

// cancelListed acts on a [stream.ContentCancel] message. It has no way to answer.
func (m *Machine) cancelListed(e *Entity, sections [][]byte) {
	for _, section := range sections {
		for number := range slices.Chunk(section, 8) {
			if len(number) == 8 {
				m.cancel(e, int64(binary.BigEndian.Uint64(number)))
			}
		}
	}
}

func (e *Entity) tooLateToCancel(number int64) bool {
	return e.Scheduled.Get(Seq(e.Resolve(number))) == nil && (number >= 0 || e.retired.has(handleKey(number, spent)))
}

func (m *Machine) cancel(e *Entity, number int64) {
	if seq := Seq(e.Resolve(number)); e.Scheduled.Get(seq) != nil {
		m.unschedule(e, seq, cancelled)
	} else if !e.tooLateToCancel(number) {
		m.retire(e, number, cancelled) // its message may still be parked
	}
}

// The fates of a handle.
const (
	cancelled = iota
	spent
)

// maxRetired bounds the handles that an entity remembers.
const maxRetired = 1 << 20

func handleKey(handle int64, fate byte) (key historyKey) {
	little.PutUint64(key[:], uint64(handle))
	key[8] = fate
	return key
}

func (m *Machine) retire(e *Entity, handle int64, fate byte) {
	if handle < 0 {
		e.retired.add(handleKey(handle, fate), m.quiet)
		e.retired.keepLast(maxRetired)
	}
}
