package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/failover"
)

const (
	probeEvery = time.Second
	// The secondary is clearly nearer if it answers in two thirds of the
	// primary's time, and this much sooner.
	clearlyNearer = 20 * time.Millisecond
)

var errNotProbed = errors.New("it has not answered yet")

var anonymous = amqp.Credentials{Mechanism: "ANONYMOUS"}

// watch probes until ctx ends, and calls changed when the first choice may have.
func (r *regions) watch(ctx context.Context, changed func()) {
	var probes sync.WaitGroup
	for _, side := range []failover.Side{failover.Primary, failover.Secondary} {
		probes.Go(func() {
			for ctx.Err() == nil {
				took, err := r.greet(ctx, side, anonymous)
				if ctx.Err() == nil && r.record(side, took, err) {
					changed()
				}
				if err != nil && r.atlas != nil {
					r.atlas.Doubt(regionOf(r.atlas.View(), side))
				}
				select {
				case <-time.After(probeEvery):
				case <-ctx.Done():
				}
			}
		})
	}
	probes.Wait()
}

func (r *regions) record(side failover.Side, took time.Duration, err error) (changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch before := r.errs[side]; {
	case err != nil && (before == nil || errors.Is(before, errNotProbed)):
		r.config.Logger.Warn("a region does not answer", "region", side, "error", err)
	case err == nil && before != nil:
		r.config.Logger.Info("a region answers", "region", side)
	}
	if r.errs[side] = err; err != nil {
		if side == failover.Primary {
			r.homeLost(err)
			r.homeWell, r.homeLost = context.WithCancelCause(context.Background())
		}
		return false
	}
	// One slow answer says little about distance, so the estimate rises slowly.
	if known := r.took[side]; known != 0 {
		took = min(took, known+known/4+time.Millisecond)
	}
	r.took[side] = took
	was := r.nearer
	if r.nearer = secondaryIsNearer(was, r.took[failover.Primary], r.took[failover.Secondary]); r.atlas != nil {
		r.nearer = r.atlas.View().StandbyIsNearer
	}
	return r.nearer != was
}

// secondaryIsNearer changes its mind only for a clear reason. Zero is unmeasured.
func secondaryIsNearer(was bool, primary, secondary time.Duration) bool {
	if was {
		return secondary+clearlyNearer/2 < primary
	}
	return secondary != 0 && secondary+clearlyNearer < primary && 3*secondary < 2*primary
}

// parkFirst reports whether the secondary is the first choice for sends.
func (r *regions) parkFirst() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.config.Prefer == PreferSecondary || r.config.Prefer == PreferNearest && r.nearer
}

// soonest orders the sides by which is likely to answer first.
func (r *regions) soonest() [2]failover.Side {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.errs[failover.Secondary] == nil && (r.nearer || r.errs[failover.Primary] != nil) {
		return [...]failover.Side{failover.Secondary, failover.Primary}
	}
	return [...]failover.Side{failover.Primary, failover.Secondary}
}

// untilHomeFails returns a context that ends, with the cause, when a probe of the primary next fails.
func (r *regions) untilHomeFails() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.homeWell
}

func (r *regions) troubles() [2]error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.errs
}

// health is nil while either region answers, as sends then have somewhere to go.
func (r *regions) health() error {
	errs := r.troubles()
	if errs[0] == nil || errs[1] == nil {
		return nil
	}
	return fmt.Errorf("no region answers (primary: %w; secondary: %w)", errs[0], errs[1])
}
