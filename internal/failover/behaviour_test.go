package failover_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
)

const (
	ms   = time.Millisecond
	near = ms / 2
)

// warm returns a stream with default settings that has been sending for a while.
func warm(oneWay time.Duration) *sim {
	s := newSim(1, failover.Config{}, oneWay)
	s.load(2*time.Second, 10*ms)
	s.run(time.Second)
	return s
}

func (s *sim) mustKeepPromises(t *testing.T) {
	t.Helper()
	s.run(3 * time.Minute)
	if err := errors.Join(s.broken()...); err != nil {
		t.Error(err)
	}
}

func (s *sim) mustHaveEvents(t *testing.T, kind failover.EventKind, want int) {
	t.Helper()
	if got := s.count(kind); got != want {
		t.Errorf("%v %d times, want %d; events: %v", kind, got, want, s.events)
	}
}

func TestOutageDelaysNoSendForLong(t *testing.T) {
	for _, tc := range []struct {
		name    string
		fault   func(*road, time.Duration)
		longest time.Duration
	}{
		{"crash", (*road).crash, 50 * ms},
		{"black hole", (*road).freeze, 300 * ms},
		{"lost acknowledgements", (*road).mute, 300 * ms},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := warm(near)
			s.primaryRegion(tc.fault, 8*time.Second)
			s.load(20*time.Second, 2*ms)
			if s.route() != failover.Direct || s.longest() > tc.longest {
				t.Errorf("under load the route is %v and the longest send took %v; want direct and at most %v", s.route(), s.longest(), tc.longest)
			}
			s.mustHaveEvents(t, failover.FailedOver, 1)
			s.mustKeepPromises(t)
		})
	}
}

func TestDistantPrimary(t *testing.T) {
	t.Run("causes no failover at 80 ms", func(t *testing.T) {
		s := warm(40 * ms)
		s.load(10*time.Second, ms)
		s.mustHaveEvents(t, failover.FailedOver, 0)
	})
	t.Run("is failed back to under load", func(t *testing.T) {
		s := warm(40 * ms)
		s.primaryRegion((*road).crash, 2*time.Second)
		s.load(10*time.Second, 2*ms)
		s.mustHaveEvents(t, failover.FailedBack, 1)
		s.mustKeepPromises(t)
	})
	t.Run("is learnt when it moves beyond the floor", func(t *testing.T) {
		s := warm(near)
		s.roads[failover.Primary].oneWay = 300 * ms
		s.load(time.Minute, 700*ms)
		s.mustHaveEvents(t, failover.FailedOver, 1)
		s.mustHaveEvents(t, failover.FailedBack, 1)
	})
}

func TestHoldDownGrowsWithFlapping(t *testing.T) {
	s := warm(near)
	for range 10 {
		s.primaryRegion((*road).crash, time.Second)
		s.load(6*time.Second, 20*ms)
	}
	// Five good seconds outlast hold-downs of 2 and 4 s, and not one of 8 s.
	s.mustHaveEvents(t, failover.FailedOver, 3)
	s.mustKeepPromises(t)

	s.primaryRegion((*road).crash, time.Second)
	s.load(4*time.Second, 20*ms)
	if s.route() != failover.Direct {
		t.Error("the hold-down did not shrink again after a calm")
	}
}

func TestStallsAreNotLearntAsNormal(t *testing.T) {
	s := warm(near)
	for range 30 {
		s.primaryRegion((*road).freeze, 600*ms)
		s.load(1500*ms, 10*ms)
	}
	s.mustHaveEvents(t, failover.FailedOver, 1)
	s.mustHaveEvents(t, failover.FailedBack, 0)
	s.mustKeepPromises(t)
}

func TestFailsBackThoughTheSyphonAlwaysLags(t *testing.T) {
	s := warm(near)
	s.syphons[mainID].road.oneWay = 200 * ms
	s.primaryRegion((*road).crash, time.Second)
	s.load(20*time.Second, 20*ms)
	s.mustHaveEvents(t, failover.FailedBack, 1)
	s.mustKeepPromises(t)
}

func TestVerdictsGoToTheCaller(t *testing.T) {
	s := warm(near)
	before, poison, after := s.submit(&record{}), s.submit(&record{poison: true}), s.submit(&record{})
	s.run(time.Second)
	if before.Err != nil || after.Err != nil || !errors.Is(poison.Err, fault.TooLarge) || errors.Is(poison.Err, failover.ErrOutcomeUnknown) {
		t.Errorf("sharing an envelope gave %v, %v and %v; want only the second refused, for certain", before.Err, poison.Err, after.Err)
	}

	s.primary.attachVerdict = fault.NotFound.Errorf("deleted")
	s.roads[failover.Primary].reset()
	s.run(time.Minute)
	refused := s.submit(&record{})
	s.run(50 * ms)
	s.primary.attachVerdict = nil
	taken := s.submit(&record{})
	s.run(50 * ms)
	if !errors.Is(refused.Err, fault.NotFound) || taken.enqueued != 1 {
		t.Errorf("got %v while the entity was missing, and %d messages right after it was made", refused.Err, taken.enqueued)
	}
	s.mustHaveEvents(t, failover.FailedOver, 0)
}

func TestOutcomeIsUnknownOnlyAfterAnUnansweredAttempt(t *testing.T) {
	s := warm(near)
	s.secondary.refusals = 1
	s.primaryRegion((*road).mute, time.Minute)
	attempted := s.submit(&record{})
	s.run(time.Second)
	fresh := s.submit(&record{})
	s.run(time.Second)
	s.crashSecondary(time.Hour)
	s.primaryRegion((*road).crash, time.Hour)
	s.run(10 * time.Second)
	cancelled, expired := s.submit(&record{}), s.submit(&record{})
	s.machine.Cancel(&cancelled.Send, context.Canceled)
	s.run(time.Minute + ms)
	for _, tc := range []struct {
		name    string
		got     error
		want    error
		unknown bool
	}{
		{"refused after silence", attempted.Err, fault.QuotaExceeded, true},
		{"refused at its first attempt", fresh.Err, fault.QuotaExceeded, false},
		{"cancelled unsent", cancelled.Err, context.Canceled, false},
		{"timed out unsent", expired.Err, failover.ErrUnavailable, false},
	} {
		if !errors.Is(tc.got, tc.want) || errors.Is(tc.got, failover.ErrOutcomeUnknown) != tc.unknown {
			t.Errorf("%s: got %v; want %v, unknown: %v", tc.name, tc.got, tc.want, tc.unknown)
		}
	}
}

func TestLatePrimaryIsWaitedForWhenThereIsNoStandby(t *testing.T) {
	s := warm(near)
	s.secondary.attachVerdict = fault.Unauthorized.Errorf("wrong key")
	s.roads[failover.Secondary].reset()
	s.run(time.Second)
	s.primaryRegion((*road).freeze, 2*time.Second)
	s.load(3*time.Second, 10*ms)
	s.mustHaveEvents(t, failover.FailedOver, 0)
	s.mustKeepPromises(t)
}

// strand leaves a backlog on the secondary, with the syphon stopped and the primary well again.
func strand(s *sim, syphonStop time.Duration) {
	s.stopSyphon(syphonStop)
	s.primaryRegion((*road).crash, time.Second)
	s.load(time.Second, 5*ms)
}

func TestBypass(t *testing.T) {
	t.Run("lets only sends without a session overtake", func(t *testing.T) {
		s := warm(near)
		strand(s, time.Minute)
		s.run(29 * time.Second)
		s.mustHaveEvents(t, failover.Bypassed, 0)
		s.run(2 * time.Second)
		plain, session := s.submit(&record{}), s.submit(&record{session: true})
		s.run(100 * ms)
		if plain.enqueued != 1 || session.finished != 1 || !session.Parked {
			t.Errorf("the plain send was enqueued %d times, and the session's was parked: %v", plain.enqueued, session.Parked)
		}
		s.mustKeepPromises(t)
	})
	t.Run("takes no send that overtook as proof that the backlog is home", func(t *testing.T) {
		s := warm(near)
		strand(s, 2*time.Minute)
		s.submit(&record{session: true})
		s.run(31 * time.Second)
		s.roads[failover.Primary].mute(time.Second)
		s.submit(&record{}) // the primary takes it unheard, so it is parked as well
		s.run(20 * time.Second)
		s.submit(&record{session: true})
		s.mustHaveEvents(t, failover.FailedOver, 2)
		s.mustKeepPromises(t)
	})
	t.Run("refuses session sends with the secondary down", func(t *testing.T) {
		s := warm(near)
		strand(s, time.Minute)
		s.crashSecondary(time.Minute)
		s.run(10 * ms)
		plain, session := s.submit(&record{}), s.submit(&record{session: true})
		s.run(11 * time.Second)
		if plain.enqueued != 1 || !errors.Is(session.Err, failover.ErrBacklogUnreachable) {
			t.Errorf("the plain send was enqueued %d times, and the session's got %v", plain.enqueued, session.Err)
		}
	})
	t.Run("is not taken while a long backlog drains", func(t *testing.T) {
		s := warm(near)
		s.syphons[mainID].pace = 3 * time.Second
		strand(s, 0)
		s.run(90 * time.Second)
		if s.route() != failover.Parked {
			t.Errorf("the route is %v, want parked", s.route())
		}
		s.mustHaveEvents(t, failover.Bypassed, 0)
		s.mustKeepPromises(t)
	})
	t.Run("is not needed if the secondary dies with everything home", func(t *testing.T) {
		s := warm(near)
		strand(s, 0)
		s.run(time.Second)
		s.crashSecondary(time.Hour)
		s.run(10 * ms)
		session := s.submit(&record{session: true})
		s.run(500 * ms)
		if session.enqueued != 1 {
			t.Errorf("the send was not enqueued; error %v", session.Err)
		}
		s.mustHaveEvents(t, failover.Bypassed, 0)
	})
}

func TestLostMarkerIsReplaced(t *testing.T) {
	s := warm(near)
	strand(s, 10*time.Second)
	s.run(5 * time.Second)
	s.syphons[mainID].queue = nil // as when the destination was gone, and all was dead-lettered
	s.run(15 * time.Second)
	s.mustHaveEvents(t, failover.FailedBack, 1)
	s.mustHaveEvents(t, failover.Bypassed, 0)
}

func TestForce(t *testing.T) {
	s := warm(near)
	s.machine.Force(true)
	s.load(time.Minute, 100*ms)
	if last := s.records[len(s.records)-1]; !last.Parked {
		t.Error("a send went direct while failover was forced")
	}
	s.machine.Force(false)
	s.load(200*ms, 2*ms)
	s.mustHaveEvents(t, failover.FailedBack, 1)

	s.machine.Force(true)
	s.load(time.Second, 10*ms)
	s.run(time.Second)
	s.crashSecondary(time.Hour)
	s.load(time.Second, 10*ms)
	s.mustHaveEvents(t, failover.FailedBack, 2)
	s.mustKeepPromises(t)
}

func TestStamplessPrimaryIsLeftLessEagerly(t *testing.T) {
	s := newSim(1, failover.Config{}, near)
	s.primary.stampless = true
	s.load(time.Second, 10*ms)
	s.primaryRegion((*road).crash, 2*time.Second)
	s.load(4*time.Second, 10*ms)
	s.mustHaveEvents(t, failover.FailedOver, 0)
	s.primaryRegion((*road).crash, 5*time.Second)
	s.load(10*time.Second, 10*ms)
	s.mustHaveEvents(t, failover.FailedOver, 1)
	s.mustHaveEvents(t, failover.FailedBack, 1)
}

func TestCloseRetiresOnlyAStreamWithNoSecondCopies(t *testing.T) {
	for _, tc := range []struct {
		name    string
		history func(*sim)
		retired bool
	}{
		{"all answered at the first attempt", func(*sim) {}, true},
		{"resent on a new link", func(s *sim) {
			s.submit(&record{})
			s.run(ms / 2)
			s.roads[failover.Primary].reset()
		}, false},
		{"parked", func(s *sim) { strand(s, 0) }, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := warm(near)
			tc.history(s)
			s.run(10 * time.Second)
			s.machine.Close()
			s.nudge()
			s.run(time.Second)
			if retired := s.primary.sets[mainID] == nil; !s.closed || retired != tc.retired {
				t.Errorf("closed: %v, retired: %v; want retired: %v", s.closed, retired, tc.retired)
			}
			if s.secondary.sets[canaryID] != nil {
				t.Error("the canary's stream was not retired")
			}
		})
	}
}

func TestCanary(t *testing.T) {
	s := warm(near)
	expect := func(when string, standby failover.Standby, cause error) {
		t.Helper()
		if got := s.machine.Status(); got.Standby != standby || !errors.Is(got.StandbyErr, cause) {
			t.Errorf("%s: %v (%v), want %v (%v)", when, got.Standby, got.StandbyErr, standby, cause)
		}
	}
	expect("at the start", failover.Healthy, nil)

	s.stopSyphon(100 * time.Second)
	s.load(41*time.Second, time.Second)
	expect("with the syphon stopped", failover.Failing, failover.ErrStalled)
	s.load(65*time.Second, time.Second)
	expect("with the syphon back", failover.Healthy, nil)

	s.secondary.attachVerdict = fault.Unauthorized.Errorf("wrong key")
	s.roads[failover.Secondary].reset()
	s.run(time.Second)
	expect("with a wrong key", failover.Failing, fault.Unauthorized)
	s.secondary.attachVerdict = nil
	s.run(6 * time.Second)
	expect("with the key mended", failover.Healthy, nil)

	s.primaryRegion((*road).freeze, 2*time.Minute)
	s.run(100 * time.Second)
	expect("with the primary frozen", failover.Healthy, nil)

	s.mustHaveEvents(t, failover.StandbyFailing, 2)
	s.mustHaveEvents(t, failover.FailedOver, 0)
	s.mustKeepPromises(t)
}
