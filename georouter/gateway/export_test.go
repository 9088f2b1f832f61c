package gateway

import (
	"context"
	"time"
)

// Tidy does one round of housekeeping, as of now.
func (g *Gateway) Tidy(ctx context.Context, now time.Time) { closeAll(ctx, g.accounts.removeIdle(now)) }
