package failover_test

import (
	"context"
	"errors"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
)

var schedules = flag.Uint64("schedules", 600, "seeds to simulate in each setting")

const turmoil = 12 * time.Second

// play runs one seeded schedule of sends and faults, and lets it come to rest.
func play(seed uint64, prepare func(*sim), disturb func(*sim)) *sim {
	config := failover.Config{
		HoldDown: 100 * time.Millisecond, Patience: 400 * time.Millisecond, CanaryEvery: 20 * time.Second,
		BypassAfter: []time.Duration{600 * time.Millisecond, time.Hour}[seed%2],
	}
	s := newSim(seed, config, time.Millisecond<<(seed/2%6))
	prepare(s)
	sessions := []float64{0, 0.5, 1}[s.IntN(3)]
	for range 40 {
		burst := s.upTo(turmoil)
		for range 1 + s.IntN(8) {
			s.after(burst+s.upTo(30*time.Millisecond), func() {
				s.submit(&record{session: s.chance(sessions), messages: 1 + s.IntN(2)})
			})
		}
		// Half the faults strike while sends are on the wire.
		if s.chance(0.2) {
			s.after(burst+s.upTo(40*time.Millisecond), func() { disturb(s) })
			s.after(s.upTo(turmoil), func() { disturb(s) })
		}
		// Some streams close with sends on the wire, or parked, and faults to come.
		if s.chance(0.01) {
			s.after(burst+s.upTo(100*time.Millisecond), s.close)
		}
	}
	s.run(turmoil + 100*time.Millisecond)
	s.machine.Force(false)
	if s.chance(0.3) {
		s.close()
	}
	s.nudge()
	s.run(5 * time.Second)
	s.primary.refusals, s.primary.hiccups, s.secondary.refusals, s.secondary.hiccups = 0, 0, 0, 0
	s.run(70 * time.Second)
	return s
}

func (s *sim) spell() time.Duration { return s.upTo(5 * time.Second >> s.IntN(6)) }

// primaryFault leaves the secondary alone, so every send must succeed.
func primaryFault(s *sim) {
	fault := []func(*road, time.Duration){(*road).crash, (*road).freeze, (*road).mute}[s.IntN(3)]
	switch s.IntN(5) {
	case 0:
		fault(s.roads[failover.Primary], s.spell())
	case 1:
		s.stopSyphon(s.spell())
	case 2:
		s.temporarily(&s.primary.hiccups, 0.3)
	default:
		s.primaryRegion(fault, s.spell())
	}
}

func anyFault(s *sim) {
	defer s.nudge()
	switch s.IntN(16) {
	case 0:
		s.crashSecondary(s.spell())
	case 1:
		s.roads[failover.Secondary].freeze(s.spell())
	case 2:
		s.roads[failover.Secondary].mute(s.spell())
	case 3, 4:
		s.temporarily(&s.primary.refusals, s.Float64())
	case 5:
		s.temporarily([]*float64{&s.secondary.refusals, &s.secondary.hiccups}[s.IntN(2)], 0.3)
	case 6:
		if s.now.Before(epoch.Add(turmoil)) {
			s.machine.Force(s.chance(0.5))
		}
	case 7:
		if pending := s.machine.Pending(); len(pending) > 0 {
			s.machine.Cancel(pending[s.IntN(len(pending))], context.Canceled)
		}
	case 8:
		r := s.roads[s.IntN(2)]
		r.broker.attachVerdict = fault.Unauthorized.Errorf("the key was removed")
		r.reset()
		s.after(s.spell(), func() { r.broker.attachVerdict = nil })
	case 9:
		s.submit(&record{poison: true})
	default:
		primaryFault(s)
	}
}

func (s *sim) temporarily(chance *float64, p float64) {
	*chance = p
	s.after(s.spell(), func() { *chance = 0 })
}

func TestPromisesHoldInEverySchedule(t *testing.T) {
	weaker := []error{errOnce, errInOrder}
	for _, tc := range []struct {
		name    string
		prepare func(*sim)
		disturb func(*sim)
		waived  []error
	}{
		{"any faults", func(*sim) {}, anyFault, []error{errAvailable}},
		{"the secondary stays up", func(*sim) {}, primaryFault, nil},
		{"no stamps on the primary, any faults", stampless(true, false), anyFault, append(weaker, errAvailable)},
		{"no stamps on the primary, the secondary stays up", stampless(true, false), primaryFault, weaker},
		{"no stamps on the secondary, any faults", stampless(false, true), anyFault, []error{errInOrder, errAvailable}},
		{"no stamps on the secondary, which stays up", stampless(false, true), primaryFault, []error{errInOrder}},
		{"no stamps at all", stampless(true, true), primaryFault, weaker},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			var failovers, failbacks int
			for seed := range *schedules {
				s := play(seed, tc.prepare, tc.disturb)
				for _, breach := range s.broken() {
					if !slices.ContainsFunc(tc.waived, func(promise error) bool { return errors.Is(breach, promise) }) {
						t.Fatalf("seed %d broke a promise: %v", seed, breach)
					}
				}
				failovers, failbacks = failovers+s.count(failover.FailedOver), failbacks+s.count(failover.FailedBack)
			}
			if want := int(*schedules); failovers < want || failbacks < want/2 {
				t.Errorf("only %d failovers and %d failbacks in %d schedules: the faults are too mild to prove much", failovers, failbacks, want)
			}
		})
	}
}

func stampless(primary, secondary bool) func(*sim) {
	return func(s *sim) { s.primary.stampless, s.secondary.stampless = primary, secondary }
}

func TestSimulationCatchesDefects(t *testing.T) {
	for _, tc := range []struct {
		name    string
		defect  func(*sim)
		promise error
	}{
		{"the primary ignores after", func(s *sim) { s.primary.ignoresAfter = true }, errInOrder},
		{"the transfer queue ignores after", func(s *sim) { s.secondary.ignoresAfter = true }, errInOrder},
		{"the primary keeps no stamp set", func(s *sim) { s.primary.forgetsStamps = true }, errOnce},
		{"the syphon never runs", func(s *sim) { s.stopSyphon(time.Hour) }, errKept},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for seed := range uint64(2000) {
				if errors.Is(errors.Join(play(seed, tc.defect, anyFault).broken()...), tc.promise) {
					return
				}
			}
			t.Errorf("no schedule broke the promise %q", tc.promise)
		})
	}
}
