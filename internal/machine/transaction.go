package machine

import (
	"cmp"
	"errors"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/pack"
)

// Transaction applies commands in order: all of them, or none. Each is an
// [Enqueue] with no stamps, a [Via], a [Settle], a [SetSessionState] or a [Cancel].
// It is one command in one entry, so a crash cannot divide it either.
type Transaction []Command

// Append implements [Command].
func (t Transaction) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeTransaction))
	w.Count(len(t))
	for _, c := range t {
		w = c.Append(w)
	}
	return w
}

// Via is a send by way of another entity. If the destination is disabled or
// full, the messages go to that entity's transfer dead-letter queue instead.
type Via struct {
	Entity string
	Send   Enqueue
}

// Append implements [Command].
func (c *Via) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeVia))
	w.Text(c.Entity)
	return c.Send.Append(w)
}

// step is a command that has been read and judged, and has changed nothing yet.
type step struct {
	refusal error
	perform func()
}

func (s step) run() error {
	if s.perform != nil {
		s.perform()
	}
	return s.refusal
}

// claims is the quota that a transaction's earlier steps will use. A command by
// itself has none, and passes nil.
type claims map[*Entity]int64

func (c claims) claim(e *Entity, size int64) error {
	err := e.checkRoom(c[e.top()] + size)
	if err == nil && c != nil {
		c[e.top()] += size
	}
	return err
}

func (m *Machine) applyTransaction(in *input) (refusal error) {
	steps, claimed := make([]step, in.Count()), claims{}
	for i := range steps {
		steps[i] = m.prepare(in, claimed)
		refusal = cmp.Or(refusal, steps[i].refusal)
	}
	if refusal = cmp.Or(refusal, in.Err()); refusal == nil {
		for _, s := range steps {
			s.perform()
		}
	}
	return refusal
}

func (m *Machine) prepare(in *input, claimed claims) step {
	switch in.Uint() {
	case codeEnqueue:
		c := readEnqueue(in, nil)
		return m.prepareEnqueue(&c, claimed)
	case codeVia:
		return m.prepareVia(in, claimed)
	case codeSettle:
		c := readSettle(in)
		_, _, err := m.findSettled(c)
		return step{err, func() { _ = m.settle(c) }} // no other step can take its message away
	case codeSessionState:
		return m.prepareSessionState(in, claimed)
	case codeCancel:
		return m.prepareCancel(in)
	}
	in.Fail()
	return step{}
}

func (m *Machine) prepareEnqueue(c *enqueue, claimed claims) step {
	e, err := m.Find(string(c.path))
	if err == nil {
		err = m.admit(e, c, []send{{parkedAt: m.now, arrivals: c.arrivals}}, claimed)
	}
	return step{err, func() {
		for i := range c.arrivals {
			m.accept(e, &c.arrivals[i], m.now)
		}
	}}
}

func (m *Machine) prepareVia(in *input, claimed claims) step {
	via, err := m.Find(in.Text())
	if in.Uint() != codeEnqueue {
		in.Fail()
	}
	c := readEnqueue(in, nil)
	if err != nil {
		return step{refusal: err}
	}
	direct := m.prepareEnqueue(&c, claimed)
	if !errors.Is(direct.refusal, fault.Disabled) && !errors.Is(direct.refusal, fault.QuotaExceeded) {
		return direct
	}
	var size int64
	for _, a := range c.arrivals {
		size += int64(a.Body.Size) + messageOverhead
	}
	why := because(hopFailure(direct.refusal), direct.refusal.Error()).SetAnnotation(message.AnnotationDeadLetterSource, via.Path)
	return step{claimed.claim(via, size), func() {
		for _, a := range c.arrivals {
			m.Totals.DeadLettered++
			a.begin(m.now)
			m.insert(&via.Queues[entity.TransferDeadLetters], via.nextSeq(), a.Message, nil, why)
		}
	}}
}
