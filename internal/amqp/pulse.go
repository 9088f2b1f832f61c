package amqp

import "time"

const (
	heartbeat = "\x00\x00\x00\x08\x02\x00\x00\x00"
	// fastestPulse keeps a peer from asking for a flood of heartbeats.
	fastestPulse = 50 * time.Millisecond
)

// startPulse starts the one timer that shows the peer that we are alive, and
// notices when the peer is not.
func (c *Conn) startPulse(peerTimeout time.Duration) {
	interval := c.config.IdleTimeout / 4
	if peerTimeout > 0 {
		interval = min(interval, max(peerTimeout/2, fastestPulse))
	}
	var silence time.Duration
	heard := c.in.total.Load()
	c.pulse = time.AfterFunc(interval, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.err != nil {
			return
		}
		silence += interval
		// While we hold too much to read on, the silence is not the peer's.
		if total := c.in.total.Load(); total != heard || c.heldBytes >= c.config.MaxHeld {
			heard, silence = total, 0
		}
		if silence >= c.config.IdleTimeout {
			c.close(Errorf(ConnectionForced, "nothing has arrived on the connection for %v", c.config.IdleTimeout))
			return
		}
		if peerTimeout > 0 && !c.writing {
			c.writeBytes(heartbeat)
		}
		c.pulse.Reset(interval)
	})
}
