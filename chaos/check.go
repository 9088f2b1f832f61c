package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/drillpoint"
)

// Limits on a scenario, which bound the drill's own memory.
const (
	maxMessages = 10_000_000
	maxLanes    = 4096
	maxSendSize = 200 << 10
	maxSyphons  = 8
	maxDuration = 24 * time.Hour
	maxSteps    = 10_000
)

// Check reports the first thing that is wrong with the scenario.
func (s *Scenario) Check() error {
	err := cmp.Or(
		within("duration", s.Duration, time.Millisecond, maxDuration),
		within("patience", s.Patience, time.Millisecond, time.Hour),
		within("regions.round-trip", s.Regions.RoundTrip, 0, 10*time.Second),
		oneOf("regions.senders-in", s.Regions.SendersIn, targetPrimary, targetSecondary),
		within("regions.syphons", s.Regions.Syphons, 0, maxSyphons),
		within("load.senders", s.Load.Senders, 1, maxLanes),
		within("load.sessions", s.Load.Sessions, 0, maxLanes/max(s.Load.Senders, 1)),
		within("load.size", s.Load.Size, 1, maxSendSize),
		within("load.batch", s.Load.Batch, 1, max(maxSendSize/(max(s.Load.Size, 0)+messageOverhead), 1)),
		within("load.timeout", s.Load.Timeout, time.Millisecond, time.Hour),
		within("expect.longest-send", s.Expect.LongestSend, 0, maxDuration),
		within("expect.recovery", s.Expect.Recovery, 0, maxDuration),
		within("expect.min-failovers", s.Expect.MinFailovers, 0, maxSteps),
	)
	if most := s.Expect.MaxFailovers; most != nil {
		err = cmp.Or(err, within("expect.max-failovers", *most, s.Expect.MinFailovers, maxSteps))
	}
	if err = cmp.Or(err, s.checkFaults(), s.checkRouting(), s.checkGateway()); err != nil {
		return err
	}
	longest := int((s.length() + s.Patience).Seconds()) + 1
	return within("load.rate", s.Load.Rate, 1, maxMessages/longest)
}

func (f Fault) check(syphons int) error {
	targets := []string{targetPrimary, targetSecondary}
	for i := 0; i < syphons && f.Kind.stopsProcess(); i++ {
		targets = append(targets, syphonName(i))
	}
	if f.Target == syphonName(0) && syphons == 0 {
		return config.At("target", errors.New("the syphon runs inside the secondary; set regions.syphons to give it a process"))
	}
	sources := []string{fromSenders, fromSyphon}
	if f.target() == targetPrimary {
		sources = append(sources, fromReceivers)
	}
	longest := maxDuration
	if f.Kind == FullDisk {
		longest = drillpoint.MaxDuration
	}
	return cmp.Or(
		oneOf("kind", f.Kind, kinds...),
		oneOf("target", f.target(), targets...),
		within("at", f.At, 0, maxDuration),
		within("times", f.Times, 0, maxSteps),
		within("jitter", f.Jitter, 0, maxDuration),
		f.option("for", f.For != 0, f.Kind != Reset, within("for", f.For, time.Millisecond, longest)),
		f.option("delay", f.Delay != 0, f.Kind == Delay, within("delay", f.Delay, time.Millisecond, f.For)),
		f.option("bandwidth", f.Bandwidth != 0, f.Kind == Bandwidth, within("bandwidth", f.Bandwidth, 1, 1<<40)),
		f.option("from", f.From != "", f.Kind.onNetwork(), oneOf("from", cmp.Or(f.From, fromSenders), sources...)),
		f.option("only", f.Only != "", f.Kind == Blackhole, oneOf("only", cmp.Or(f.Only, holdRequests), holdRequests, holdReplies)),
		f.checkEvery(),
	)
}

// option judges a key that only some kinds take; bad is what is wrong with its value if this one does.
func (f Fault) option(key string, set, taken bool, bad error) error {
	switch {
	case set && !taken:
		return config.At(key, fmt.Errorf("means nothing for a %s fault", f.Kind))
	case !taken:
		return nil
	case !set && bad != nil:
		return config.At(key, fmt.Errorf("is needed for a %s fault", f.Kind))
	}
	return bad
}

func (f Fault) checkEvery() error {
	switch {
	case f.Times > 1:
		return within("every", f.Every, f.For+f.Jitter+time.Millisecond, maxDuration)
	case f.Every != 0:
		return config.At("every", errors.New("needs times: the number of repeats"))
	}
	return nil
}

func (s *Scenario) checkFaults() error {
	steps := 0
	for i, f := range s.Faults {
		err := f.check(s.Regions.Syphons)
		if steps += max(f.Times, 1); steps > maxSteps {
			err = fmt.Errorf("brings the faults, with their repeats, to %d, limit %d", steps, maxSteps)
		}
		for j, earlier := range s.Faults[:i] {
			if err == nil && f.clashes(earlier) {
				err = fmt.Errorf("overlaps faults[%d], while the %s is not running", j, f.target())
			}
		}
		if err != nil {
			return config.At(config.Item("faults", i), err)
		}
	}
	return nil
}

// clashes reports whether both faults need the same process at the same time.
func (f Fault) clashes(other Fault) bool {
	return f.target() == other.target() && !f.Kind.onNetwork() && !other.Kind.onNetwork() &&
		f.At < other.latestEnd() && other.At < f.latestEnd()
}

func within[T cmp.Ordered](key string, value, least, most T) error {
	if value < least || value > most {
		return config.At(key, fmt.Errorf("must be from %v to %v, not %v", least, most, value))
	}
	return nil
}

func oneOf[T ~string](key string, value T, choices ...T) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return config.At(key, fmt.Errorf("must be one of %q, not %q", choices, value))
}
