package failover

import "time"

const (
	maxLate = 5 * time.Second
	// A link may be this slow and not count as late, or as hung.
	lateAllowancePerByte = 100 * time.Nanosecond // 10 MB/s
	hungAllowancePerByte = 10 * time.Microsecond // 100 kB/s
)

// clock learns how long a broker takes to answer, as TCP learns its timeout.
type clock struct {
	smoothed, deviation time.Duration
	sampled             bool
}

// sample takes in one answer's delay. Counting it as twice the limit at most
// lets the limit follow a broker that has become slower, while one long stall
// is soon forgotten.
func (c *clock) sample(delay, limit time.Duration) {
	delay = min(delay, 2*limit)
	if !c.sampled {
		*c = clock{smoothed: delay, deviation: delay / 4, sampled: true}
		return
	}
	c.deviation += ((delay - c.smoothed).Abs() - c.deviation) / 4
	c.smoothed += (delay - c.smoothed) / 8
}

// limit is the silence that would be unusual.
func (c *clock) limit() time.Duration { return min(2*c.smoothed+4*c.deviation, maxLate) }
