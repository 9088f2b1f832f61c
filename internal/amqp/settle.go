package amqp

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Tag names a delivery within its link. A peer's longer tag is cut to fit.
type Tag [16]byte

// Delivery is a message, in either direction, that the application must settle
// exactly once.
type Delivery struct {
	Tag     Tag
	link    *Link
	id      uint32
	cost    uint32 // its share of the connection's held bytes
	settled bool
	// confirmed marks the answer to a proposal, which holds no place in the link's window.
	confirmed   bool
	kept        bool // see [Delivery.Keep]
	transaction string
}

type awaited struct {
	link *Link
	tag  Tag
}

// run is a range of accepted deliveries that will share a disposition frame.
type run struct {
	role         Role
	first, count uint32
}

// Settled reports whether the peer has settled already, and so expects no answer.
func (d Delivery) Settled() bool { return d.settled }

// Settle gives our last word on a delivery. It never waits. A message that was
// sent settled cannot be rejected, so its link is detached with the error instead.
func (d Delivery) Settle(state State) {
	c := d.link.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.kept {
		d.forget()
	}
	d.answer(state)
	d.discharge()
}

// Propose is [Delivery.Settle] for a receiver that settles second: the sender's
// confirmation goes to [Handler.OnOutcome].
func (d Delivery) Propose(state State) {
	l := d.link
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	if l.err == nil && !d.settled {
		d.await()
		l.session.writeDisposition(run{l.role, d.id, 1}, false, state)
	}
	d.discharge()
}

func (d Delivery) answer(state State) {
	l, s := d.link, d.link.session
	switch {
	case l.err != nil:
	case d.settled:
		if l.role == Receiver && !d.confirmed && state.Outcome == Rejected {
			l.detach(state.Error)
		}
	case state.Outcome != Accepted || d.transaction != "" || state.Transaction != "":
		state.Transaction = cmp.Or(state.Transaction, d.transaction)
		s.writeRun()
		s.writeDisposition(run{l.role, d.id, 1}, true, state)
	case s.run.count > 0 && s.run.role == l.role && s.run.first+s.run.count == d.id && d.id != 0:
		s.run.count++ // never across the wrap, which not every peer can follow
	default:
		if s.run.count == 0 {
			l.conn.runs = append(l.conn.runs, s)
			l.conn.startWriter()
		}
		s.writeRun()
		s.run = run{l.role, d.id, 1}
	}
}

// owe counts a delivery that is about to be handed to the application.
func (d *Delivery) owe(size int) {
	d.cost = uint32(size + heldOverhead)
	d.link.conn.owed++
	d.link.conn.heldBytes += int(d.cost)
}

// discharge undoes owe, and lets go whatever the delivery was holding back.
func (d Delivery) discharge() {
	if d.kept {
		return
	}
	l, c := d.link, d.link.conn
	if c.heldBytes >= c.config.MaxHeld {
		c.progress.Broadcast()
	}
	c.owed--
	c.heldBytes -= int(d.cost)
	c.noteQuiet()
	if l.role == Receiver && !d.confirmed {
		l.held--
		l.topUp()
	}
	if len(c.starved) > 0 && !c.crowded() {
		for hungry := range c.starved {
			hungry.topUp()
		}
		clear(c.starved)
	}
}

func (c *Conn) writeRuns() {
	for _, s := range c.runs {
		s.writeRun()
	}
	clear(c.runs)
	c.runs = c.runs[:0]
}

func (s *Session) writeRun() {
	if r := s.run; r.count > 0 {
		s.run = run{}
		s.writeDisposition(r, true, State{Outcome: Accepted})
	}
}

func (s *Session) writeDisposition(r run, settled bool, state State) {
	d := s.conn.draft(s.channel, dispositionCode)
	d.b = codec.AppendUint(codec.AppendUint(codec.AppendBool(d.b, r.role == Receiver), r.first), r.first+r.count-1)
	d.b = s.conn.appendState(codec.AppendBool(d.b, settled), state)
	s.conn.commit(d, 5)
}

// await remembers a delivery until the peer gives its word on it.
func (d Delivery) await() {
	l, s := d.link, d.link.session
	if d.kept {
		d.forget()
	}
	if s.awaited[l.role] == nil {
		s.awaited[l.role] = map[uint32]awaited{}
	}
	s.awaited[l.role][d.id] = awaited{l, d.Tag}
	l.countAwaited(1)
}

func (l *Link) countAwaited(change int) {
	if l.awaiting += change; l.role == Sender {
		l.conn.unsettled += change
	}
}

func (l *Link) forgetAwaited() {
	if l.awaiting > 0 {
		maps.DeleteFunc(l.session.awaited[l.role], func(_ uint32, a awaited) bool { return a.link == l })
		if l.role == Sender {
			l.session.forgotBefore, l.session.hasForgotten = l.session.nextDelivery, true
		}
		l.countAwaited(-l.awaiting)
	}
}

// mayHaveForgotten reports whether a range of our deliveries could hold one whose link has ended.
func (s *Session) mayHaveForgotten(first, span uint32) bool {
	for id := first; s.hasForgotten && id-first <= span && int32(id-s.forgotBefore) < 0; id++ {
		if _, ok := s.awaited[Sender][id]; !ok {
			return true
		}
	}
	return false
}

func (s *Session) onDisposition(f *fields) *Error {
	ours, first := f.role().opposite(), f.mandatory()
	span, settled, state := f.uintOr(first)-first, f.flag(), f.state()
	if err := f.check(); err != nil || !settled && state.Outcome == NoOutcome {
		return err
	}
	if state.Transaction != "" && ours == Sender && s.mayHaveForgotten(first, span) {
		s.conn.refuseWithin(state.Transaction, errCrossed)
	}
	if int(span) < max(len(s.awaited[ours]), 1) {
		for i := range span + 1 {
			s.conclude(ours, first+i, settled, state)
		}
		return nil
	}
	// The range is wider than what is awaited, and may be billions long.
	var offsets []uint32
	for id := range s.awaited[ours] {
		if id-first <= span {
			offsets = append(offsets, id-first)
		}
	}
	slices.Sort(offsets)
	for _, offset := range offsets {
		s.conclude(ours, first+offset, settled, state)
	}
	return nil
}

func (s *Session) conclude(ours Role, id uint32, settled bool, state State) {
	a, ok := s.awaited[ours][id]
	if !ok {
		return
	}
	delete(s.awaited[ours], id)
	a.link.countAwaited(-1)
	d := Delivery{Tag: a.tag, link: a.link, id: id, settled: settled, confirmed: ours == Receiver, transaction: state.Transaction}
	if onOutcome := a.link.handler.OnOutcome; onOutcome != nil {
		d.owe(0)
		s.conn.unlocked(func() { onOutcome(d, state) })
	} else {
		d.answer(state)
	}
}
