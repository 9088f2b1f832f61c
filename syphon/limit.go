package syphon

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// limit is one setting of the rate limit. Each begins with no debts, so that a
// wait that was reckoned at a low rate does not outlast it.
type limit struct {
	perSecond int // 0 is no limit
	limiter   *rate.Limiter
	replaced  chan struct{}
}

func newLimit(perSecond int) *limit {
	const burstsPerSecond = 20
	return &limit{perSecond, rate.NewLimiter(rate.Limit(perSecond), perSecond/burstsPerSecond+1), make(chan struct{})}
}

// SetRate changes [Config.Rate].
func (s *Syphon) SetRate(messagesPerSecond int) {
	if old := s.limit.Swap(newLimit(max(messagesPerSecond, 0))); old != nil {
		close(old.replaced)
	}
}

// reserve takes n messages from the limit, and returns how long they must wait.
func (l *limit) reserve(n int) (wait time.Duration) {
	for ; n > 0 && l.perSecond > 0; n -= l.limiter.Burst() {
		wait = l.limiter.ReserveN(time.Now(), min(n, l.limiter.Burst())).Delay()
	}
	return wait
}

// payFor waits until the limit has made room for n messages, or ctx has ended.
func (s *Syphon) payFor(ctx context.Context, n int) {
	for {
		l := s.limit.Load()
		select {
		case <-l.replaced:
			continue
		case <-time.After(l.reserve(n)):
		case <-ctx.Done():
		}
		return
	}
}
