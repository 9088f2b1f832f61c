package failover

import "time"

const (
	maxLate = 5 * time.Second
	// persistent is the number of late round trips in a row that the clock ignores.
	persistent = 2
	// A link may be this slow and not count as late, or as hung.
	lateAllowancePerByte = 100 * time.Nanosecond // 10 MB/s
	hungAllowancePerByte = 10 * time.Microsecond // 100 kB/s
)

// clock learns how long a broker takes to answer, as TCP learns its timeout.
type clock struct {
	smoothed, deviation time.Duration
	// least is the round trip without queueing. It drifts up slowly.
	least   time.Duration
	sampled bool

	lateRounds int // round trips in a row that were over the limit
	lastLate   time.Time
}

// sample takes in one answer. A late one counts only when lateness persists, so
// that the limit follows a broker which has become slower, and not one which
// stalls now and then.
func (c *clock) sample(sent, now time.Time, limit time.Duration) {
	delay := min(now.Sub(sent), 2*limit)
	if !c.sampled {
		*c = clock{smoothed: delay, deviation: delay / 4, least: delay, sampled: true}
		return
	}
	if delay <= limit {
		c.lateRounds = 0
	} else if c.lateRounds < persistent {
		if !sent.Before(c.lastLate) {
			c.lateRounds, c.lastLate = c.lateRounds+1, now
		}
		return
	}
	c.deviation += ((delay - c.smoothed).Abs() - c.deviation) / 4
	c.smoothed += (delay - c.smoothed) / 8
	c.least = min(delay, c.least+(delay-c.least)/256)
}

// limit is the silence that would be unusual.
func (c *clock) limit() time.Duration { return min(2*c.smoothed+4*c.deviation, maxLate) }
