package failover

import (
	"errors"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

const firstCanaryAsk = 20 * time.Millisecond

// canary tests the standby path while the stream is direct: it parks a marker,
// and asks the primary until it has seen it. A marker holds no message, and
// these belong to a stream of their own, so they deliver nothing, hold nothing
// up and leave no gaps in the real stream's numbers.
type canary struct {
	id   stream.ID
	last uint64

	standby  Standby
	err      error
	provedAt time.Time

	round    *round
	nextTest time.Time
}

// round is one test. Answers for a round that has been dropped change nothing.
type round struct {
	startedAt time.Time
	parked    bool
	asking    bool
	askAt     time.Time
}

// restart drops a test whose result would say nothing about the standby path.
func (c *canary) restart() {
	if c.round != nil {
		c.round, c.nextTest = nil, time.Time{}
	}
}

func (m *Machine) stepCanary() {
	c, every := &m.canary, m.config.CanaryEvery
	if err := m.secondary.err; err != nil {
		c.round, c.nextTest = nil, time.Time{}
		m.conclude(err)
		return
	}
	if every < 0 || m.closing.asked || m.route != Direct || !m.secondary.usable() || !m.primary.usable() {
		return
	}
	if r := c.round; r != nil && r.parked {
		if m.due(r.startedAt.Add(every/3)) && m.trouble(&m.primary) == nil {
			m.conclude(ErrStalled)
		}
		if !r.asking && m.due(r.askAt) {
			m.seekCanary(r)
		}
	}
	if (c.round == nil || c.round.parked) && m.due(c.nextTest) {
		m.parkCanary()
	}
}

func (m *Machine) parkCanary() {
	c, r := &m.canary, &round{startedAt: m.now}
	c.last++
	c.round, c.nextTest = r, m.now.Add(m.config.CanaryEvery)
	m.ask(&m.secondary, stream.Stamps{Stream: c.id, Sends: []stream.Send{{Number: c.last}}}, func(err error) {
		switch {
		case c.round != r:
		case err != nil || !m.primary.stamps: // such a primary cannot say what it has seen
			c.round = nil
			m.conclude(err)
		default:
			r.parked, r.askAt = true, m.now.Add(firstCanaryAsk)
		}
	})
}

func (m *Machine) seekCanary(r *round) {
	c := &m.canary
	r.asking = true
	m.ask(&m.primary, stream.Stamps{Stream: c.id, After: c.last}, func(err error) {
		switch {
		case c.round != r:
		case err == nil:
			c.round = nil
			m.conclude(nil)
		case errors.Is(err, fault.OutOfTurn):
			r.asking, r.askAt = false, m.now.Add(min(m.now.Sub(r.startedAt), m.config.CanaryEvery/10))
		default: // the primary's own trouble, or its verdict on the destination
			c.round = nil
		}
	})
}

func (m *Machine) conclude(err error) {
	c := &m.canary
	standby, kind := Failing, StandbyFailing
	if err == nil {
		standby, kind, c.provedAt = Healthy, StandbyHealthy, m.now
	}
	if standby != c.standby {
		m.announce(kind, err)
	}
	c.standby, c.err = standby, err
}
