package machine

import (
	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/stream"
)

// Enqueue sends messages to a queue or a topic: all of them, or none.
type Enqueue struct {
	Path string
	// Messages have passed [message.Parse]. For a transfer queue there is one:
	// the envelope, whole.
	Messages [][]byte
	// Stamps, if set, divide Messages into sends. Otherwise they are one send.
	Stamps *stream.Stamps
	// AdmittedBy and ParkedAt, which has a time for each send, come with sends
	// that a syphon brings home.
	AdmittedBy string
	ParkedAt   []int64
	// WantSequences asks for [Result.Sequences].
	WantSequences bool
}

// Append implements [Command].
func (c *Enqueue) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeEnqueue))
	w.Text(c.Path)
	w.Bool(c.WantSequences)
	w.Bool(c.Stamps != nil)
	if c.Stamps != nil {
		w.Bytes(c.Stamps.Append(nil))
	}
	w.Text(c.AdmittedBy)
	w.Count(len(c.ParkedAt))
	for _, at := range c.ParkedAt {
		w.Int(at)
	}
	w.Count(len(c.Messages))
	for _, encoded := range c.Messages {
		writeBlob(&w, encoded)
	}
	return w
}

// arrival is a message on its way into a queue.
type arrival struct {
	Message
	content message.Message // with edits made
	edits   message.Edits
}

// send is the arrivals that one stamp covers.
type send struct {
	parkedAt int64
	arrivals []arrival
}

// enqueue is an [Enqueue] as it is read back.
type enqueue struct {
	path          []byte
	wantSequences bool
	stamps        *stream.Stamps
	admittedBy    []byte
	parkedAt      []int64
	arrivals      []arrival
}

func readEnqueue(in *input, scratch []arrival) (c enqueue) {
	c.path, c.wantSequences = in.Bytes(), in.Bool()
	if in.Bool() {
		var err error
		if c.stamps, err = stream.ParseStamps(in.Bytes()); err != nil {
			in.Fail()
		}
	}
	c.admittedBy = in.Bytes()
	c.parkedAt = make([]int64, in.Count())
	for i := range c.parkedAt {
		c.parkedAt[i] = in.Int()
	}
	c.arrivals = scratch[:0]
	for range in.Count() {
		ref, encoded := in.blob()
		c.arrivals = append(c.arrivals, arrival{Message: Message{Body: ref, weight: 1}, content: message.View(encoded)})
	}
	return c
}

func (m *Machine) applyEnqueue(in *input) (result Result) {
	c := readEnqueue(in, m.scratch)
	m.scratch = c.arrivals
	defer clear(c.arrivals)
	e := m.byPath[string(c.path)]
	if e == nil {
		if e, result.Err = m.Find(string(c.path)); result.Err != nil {
			return result
		}
	}
	if c.stamps != nil && !e.stampsOf(c.stamps.Stream).InTurn(c.stamps) {
		return Result{Err: fault.OutOfTurn.Errorf("%q has not yet seen send %d, which comes first", e.Path, c.stamps.After)}
	}
	var one [1]send
	sends := m.newSends(e, &c, one[:0])
	if result.Err = m.admit(e, &c, sends, nil); result.Err != nil {
		return result
	}
	for _, s := range sends {
		for i := range s.arrivals {
			if seq := m.accept(e, &s.arrivals[i], s.parkedAt); c.wantSequences {
				result.Sequences = append(result.Sequences, int64(seq))
			}
		}
	}
	if c.stamps != nil {
		m.recordStamps(e, c.stamps)
	}
	return result
}

// newSends divides the command into sends, leaving out those seen before.
func (m *Machine) newSends(e *Entity, c *enqueue, sends []send) []send {
	parkedAt := func(i int) int64 {
		if i < len(c.parkedAt) {
			return min(c.parkedAt[i], m.now)
		}
		return m.now
	}
	if c.stamps == nil {
		return append(sends, send{parkedAt: parkedAt(0), arrivals: c.arrivals})
	}
	seen := e.stampsOf(c.stamps.Stream)
	if e.Transfer {
		// An envelope cannot be divided here. Home will drop the part that it has seen.
		if seen.HasAll(c.stamps.Sends) && !c.stamps.Close {
			m.Totals.Repeats += uint64(len(c.stamps.Sends))
			return nil
		}
		return append(sends, send{parkedAt: m.now, arrivals: c.arrivals})
	}
	rest := c.arrivals
	for i, stamp := range c.stamps.Sends {
		if seen.Has(stamp.Number) {
			m.Totals.Repeats++
		} else {
			sends = append(sends, send{parkedAt: parkedAt(i), arrivals: rest[:stamp.Messages]})
		}
		rest = rest[stamp.Messages:]
	}
	return sends
}

// admit finds any reason to refuse the sends, before anything has changed.
func (m *Machine) admit(e *Entity, c *enqueue, sends []send, claimed claims) error {
	var growth, copies int64
	for _, s := range sends {
		if err := m.checkRevoked(e, c.admittedBy, s.parkedAt); err != nil {
			return err
		}
		var size int64
		for i := range s.arrivals {
			a := &s.arrivals[i]
			if size += int64(a.Body.Size); isControl(&a.content) {
				continue
			}
			if err := CheckMessage(&e.Description, &a.content); err != nil {
				return err
			}
			growth += int64(a.Body.Size) + messageOverhead
			copies += int64(e.Subscriptions.Len())
		}
		if err := CheckSize(&e.Description, size); err != nil && !e.Transfer {
			return err
		}
	}
	if copies > maxCopies {
		return fault.TooLarge.Errorf("the batch could make %d copies in the subscriptions of %q, limit %d; split it", copies, e.Path, maxCopies)
	}
	if growth == 0 {
		return nil
	}
	if e.Transfer && c.stamps != nil && c.stamps.Messages() == 0 {
		growth -= markerRoom
	}
	return claimed.claim(e, growth)
}

// maxCopies bounds the memory that one command can take. The quota cannot, as
// it is checked before the rules have said how many copies there will be.
const maxCopies = 10_000_000

// markerRoom is how far markers may overfill a transfer queue, so that a full
// one does not stop a sender from failing back.
const markerRoom = 1 << 20

// accept takes in one admitted message, which a broker first took at sentAt.
func (m *Machine) accept(e *Entity, a *arrival, sentAt int64) Seq {
	if isControl(&a.content) {
		if a.content.HasContentType(stream.ContentCancel) {
			m.cancelListed(e, a.content.Data())
		}
		return 0
	}
	e.touch(m.now)
	handle, _ := a.content.Annotations.Get(stream.AnnotationHandle).Int()
	if handle < 0 && e.retired.has(handleKey(handle, cancelled)) || m.isDuplicate(e, &a.content) {
		return e.nextSeq()
	}
	m.Totals.Enqueued++
	due := a.content.ScheduledAt()
	if due > m.now {
		if _, taken := e.handles[handle]; taken {
			handle = 0 // a handle names one message, or a checkpoint could not tell which
		}
		return m.schedule(e, Scheduled{Body: a.Body, At: due, sentAt: sentAt, handle: min(handle, 0)})
	}
	m.retire(e, handle, spent)
	if e.Transfer {
		a.weight = uint16(min(len(a.content.Data()), stream.MaxMessages))
	}
	a.begin(max(sentAt, due))
	return m.route(e, a)
}

// begin starts a message's life.
func (a *arrival) begin(at int64) {
	a.EnqueuedAt, a.ExpiresAt = at, at+int64(entity.Never)
}

// recall fetches a stored message, to send it on.
func (m *Machine) recall(body blob.Ref, edits message.Edits) arrival {
	stored := message.View(m.read(body))
	return arrival{Message: Message{Body: body, weight: 1}, content: stored.Edited(edits), edits: edits}
}
