package paired

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/remote"
)

const (
	// candidates is how many of the best standbys are measured, besides the home.
	candidates = 3
	// A measurement, which costs a connection, serves for this many lookups.
	measurementLife = 30
	// lookupPause is the least time between lookups.
	lookupPause = 250 * time.Millisecond
)

func (a *Atlas) follow(ctx context.Context) {
	for pause := lookupPause; ctx.Err() == nil; {
		if a.ask(ctx); a.measure(ctx) {
			a.ask(ctx)
		}
		// Senders that lose a region together must not keep asking together.
		regular := time.After(a.config.Every*3/4 + rand.N(a.config.Every/2+1))
		if pause *= 2; a.View().Problem == nil && a.View().Home != "" {
			pause = lookupPause
		}
		pause = min(pause, a.config.Every)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		select {
		case <-regular:
		case <-a.nudge:
		case <-ctx.Done():
		}
	}
}

func (a *Atlas) ask(ctx context.Context) {
	before := a.View()
	answer, err := a.routers.Lookup(ctx, a.query(before))
	if ctx.Err() != nil {
		return
	}
	forbidden := errors.Is(err, lookup.ErrForbidden)
	if (err == nil || forbidden) && a.config.Keep != nil {
		a.config.Keep(answer)
	}
	a.update(func() {
		switch a.problem = err; {
		case err == nil:
			a.adopt(answer)
		case forbidden:
			a.answer, a.home = answer, ""
			clear(a.places)
		}
	})
	if err != nil && before.Problem == nil {
		a.config.Logger.Warn("the lookup failed; still trying", "error", err)
	}
}

func (a *Atlas) query(v *View) lookup.Query {
	q := lookup.Query{Namespace: a.config.Namespace, Current: v.Standby, RoundTrips: map[string]time.Duration{}}
	if a.config.Nearest && !v.StandbyIsNearer {
		q.Current = v.Home
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, region := range a.answer.Allowed() {
		if p := a.places[region.Name]; p.roundTrip > 0 && len(q.RoundTrips) < lookup.MaxRoundTrips {
			q.RoundTrips[region.Name] = p.roundTrip
		}
	}
	return q
}

// due lists the best regions whose measurements are missing, old or in doubt.
func (a *Atlas) due() (names []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	standbys := a.answer.Standbys()
	regions := standbys[:min(len(standbys), candidates)]
	if home, named := a.answer.Home(); named {
		regions = append(regions, home)
	}
	for _, region := range regions {
		p := a.places[region.Name]
		worthTrying := region.Health != lookup.Unreachable || a.problem != nil
		if worthTrying && (p.doubted || time.Since(p.measuredAt) > measurementLife*a.config.Every) {
			names = append(names, region.Name)
		}
	}
	return names
}

// measure reports whether it has learnt a round trip.
func (a *Atlas) measure(ctx context.Context) (learnt bool) {
	var probes sync.WaitGroup
	for _, name := range a.due() {
		probes.Go(func() {
			took, err := a.roundTrip(ctx, name)
			a.update(func() {
				p := a.places[name] // only this goroutine's parent removes one
				if p.doubted = err != nil; p.doubted {
					p.failures++
				} else {
					p.roundTrip, p.measuredAt, learnt = took, time.Now(), true
				}
			})
		})
	}
	probes.Wait()
	return learnt
}

// roundTrip times an exchange with the broker itself. Timing the connect would
// measure only the way to the nearest proxy or load balancer.
func (a *Atlas) roundTrip(ctx context.Context, region string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, SetupTimeout)
	defer cancel()
	config := remote.Config{TLS: a.config.TLS, Fallback: a.config.Fallback}
	if err := a.View().Aim(&config, region); err != nil {
		return 0, err
	}
	conn, err := remote.Dial(ctx, config)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	least := SetupTimeout
	for range 3 {
		began := time.Now()
		if _, err := conn.NewSession(ctx); err != nil {
			return 0, err
		}
		least = min(least, time.Since(began))
	}
	return max(least, time.Microsecond), nil
}
