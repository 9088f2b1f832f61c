package amqpfront

import (
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

const (
	sessionFilter       = "com.microsoft:session-filter"
	timeoutProperty     = "com.microsoft:timeout"
	lockedUntilProperty = "com.microsoft:locked-until-utc"

	// longestSessionWait is Service Bus's own limit on a wait for the next session.
	longestSessionWait = 65 * time.Second
	// unixEpochTicks is 1970 in .NET's ticks, of which a millisecond has ticksPerMilli.
	unixEpochTicks = 621355968000000000
	ticksPerMilli  = 10000
)

// attachSession withholds the answer to the link until it has locked a session.
func (r *receiver) attachSession(filter any) error {
	// The Go SDK describes the id and the others leave it bare. Each can read only its own shape.
	shape, isDescribed := filter.(codec.Described)
	if isDescribed {
		filter = shape.Value
	}
	var wanted *string
	if id, isText := codec.Text(filter); isText {
		wanted = &id
	} else if filter != nil {
		return fault.BadArgument.Errorf("the session filter must hold a session id as a string, or null for the next available")
	}
	r.conn.Spawn(func() {
		if !r.lockSession(wanted) {
			return
		}
		id, lockedUntil, _ := r.source.Session()
		if shape.Value, filter = id, id; isDescribed {
			filter = shape
		}
		answer := r.link.Peer().Answer()
		answer.Source.Filter = codec.Map{{Key: codec.Symbol(sessionFilter), Value: filter}}
		answer.Properties = codec.Map{{Key: codec.Symbol(lockedUntilProperty), Value: lockedUntil.UnixMilli()*ticksPerMilli + unixEpochTicks}}
		r.conn.rememberSession(r)
		r.run(answer)
	})
	return nil
}

func (r *receiver) lockSession(id *string) (locked bool) {
	ctx, cancel := r.conn.LongWait(r.link.Context(), timeoutOf(r.link.Peer().Properties.Get(timeoutProperty), longestSessionWait))
	defer cancel()
	var err error
	r.source, err = r.conn.caller.AcceptSession(ctx, r.address, id, r.mode)
	if err != nil && r.link.Context().Err() == nil && r.conn.server.Stopping.Err() == nil {
		r.link.Detach(r.conn.server.Refusal(err))
	}
	return err == nil
}

// timeoutOf reads a client's timeout, which is in milliseconds.
func timeoutOf(value any, longest time.Duration) time.Duration {
	if ms, ok := codec.Integer(value); ok && ms > 0 && ms < longest.Milliseconds() {
		return time.Duration(ms) * time.Millisecond
	}
	return longest
}

func (c *connection) rememberSession(r *receiver) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sessions[r.link.Peer().Name] = r
}

func (c *connection) forgetSession(r *receiver) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name := r.link.Peer().Name; c.sessions[name] == r {
		delete(c.sessions, name)
	}
}

// findSession returns the connection's receiver that a management request
// means, by link name or session id: SDKs give one or both.
func (c *connection) findSession(node entity.Address, linkName string, id *string) *receiver {
	matches := func(r *receiver) bool {
		held, _, _ := r.source.Session()
		return (id == nil || *id == held) && entity.Fold(r.address.Path) == entity.Fold(node.Path) && r.address.Subqueue == node.Subqueue
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.sessions[linkName]; r != nil && matches(r) {
		return r
	}
	if id != nil {
		for _, r := range c.sessions {
			if matches(r) {
				return r
			}
		}
	}
	return nil
}
