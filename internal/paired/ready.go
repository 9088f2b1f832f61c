package paired

import (
	"cmp"
	"context"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/stream"
)

// Ready returns the limit on one send once a region is known to take them, or
// the refusal that a send would meet. Unless a link is up already, it finds out
// by a send of no messages, which fails over like any other.
func (s *Sender) Ready(ctx context.Context) (maxSend int, err error) {
	links := s.Status().Links
	primary, secondary := links[failover.Primary], links[failover.Secondary]
	if !primary.Up && (!secondary.Up || stream.IsVerdict(primary.Err)) {
		if _, err := s.Send(ctx, nil); err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.sides[failover.Primary].maxSend, s.sides[failover.Secondary].maxSend), nil
}
