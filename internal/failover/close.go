package failover

import (
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

// closing is the state of a stream's retirement. A broker that forgets a stream
// can no longer drop its second copies, so the machine asks for that only when
// there can be none. Otherwise the stream is left to expire.
type closing struct {
	asked    bool
	repeated bool // a send was attempted twice, or an attempt is unanswered
	parked   bool // a syphon may make attempts that this machine never hears of

	deadline time.Time
	out      int
}

// Close lets the pending sends finish, retires the stream if that is safe, and
// then sets [Effects.Closed]. Nothing may be submitted after it.
func (m *Machine) Close() { m.closing.asked = true }

func (m *Machine) stepClose() {
	c := &m.closing
	if !c.asked {
		return
	}
	if m.expire(); len(m.pending) > 0 {
		return
	}
	if c.deadline.IsZero() {
		c.deadline = m.now.Add(m.lateLimit(&m.primary))
		if m.last > 0 && !c.repeated && !c.parked {
			m.retire(&m.primary, m.primary.window.Stream)
		}
		if m.canary.last > 0 {
			m.retire(&m.secondary, m.canary.id) // the syphon takes it on to the primary
		}
	}
	m.out.Closed = c.out == 0 || m.due(c.deadline)
}

func (m *Machine) retire(l *link, id stream.ID) {
	if l.usable() {
		m.closing.out++
		m.ask(l, stream.Stamps{Stream: id, Close: true}, func(error) { m.closing.out-- })
	}
}
