package failover_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

var mainID, canaryID = stream.ID{1}, stream.ID{2}

// record is what became of one send.
type record struct {
	failover.Send
	session, poison bool
	messages        int
	submitted       time.Time
	took            time.Duration
	finished        int
	enqueued        int // messages
	deadLettered    bool
}

// sim drives a machine as the client does.
type sim struct {
	*world
	machine            *failover.Machine
	primary, secondary *broker
	roads              [2]*road
	syphons            map[stream.ID]*syphon

	effects  failover.Effects
	alarm    time.Time
	stepping bool
	closing  bool
	closed   bool

	records []*record
	order   []int // of enqueued sends, as indices of records
	events  []failover.Event
}

func newSim(seed uint64, config failover.Config, oneWay time.Duration) *sim {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), now: epoch}
	s := &sim{world: w, machine: failover.New(config, mainID, canaryID), syphons: map[stream.ID]*syphon{}}
	s.primary = &broker{world: w, sets: map[stream.ID]*stream.Set{}, stored: s.enqueue}
	s.primary.poisoned = func(encoded []byte) bool { return s.records[indexOf(encoded)].poison }
	s.secondary = &broker{world: w, sets: map[stream.ID]*stream.Set{}, stored: s.park, transfer: true}
	s.roads = [2]*road{{world: w, broker: s.primary, oneWay: oneWay}, {world: w, broker: s.secondary, oneWay: oneWay}}
	for _, id := range []stream.ID{mainID, canaryID} {
		s.syphons[id] = &syphon{road: road{world: w, broker: s.primary, oneWay: oneWay}, id: id, deadLetter: func(messages [][]byte) {
			s.records[indexOf(messages[0])].deadLettered = true
		}}
	}
	s.nudge()
	return s
}

func indexOf(encoded []byte) int { return int(binary.BigEndian.Uint32(encoded[len(encoded)-4:])) }

func (s *sim) enqueue(e *stream.Envelope) {
	for _, encoded := range e.Messages {
		i := indexOf(encoded)
		if s.records[i].enqueued++; s.records[i].enqueued == 1 {
			s.order = append(s.order, i)
		}
	}
}

func (s *sim) park(e *stream.Envelope) {
	syphon := s.syphons[e.Stamps.Stream]
	syphon.queue = append(syphon.queue, &parked{Envelope: e})
	s.after(0, syphon.pump)
}

// primaryRegion applies a fault to every road into the primary.
func (s *sim) primaryRegion(fault func(*road, time.Duration), d time.Duration) {
	for _, r := range []*road{s.roads[failover.Primary], &s.syphons[mainID].road, &s.syphons[canaryID].road} {
		fault(r, d)
	}
}

func (s *sim) crashSecondary(d time.Duration) {
	s.roads[failover.Secondary].crash(d)
	s.stopSyphon(d)
}

func (s *sim) stopSyphon(d time.Duration) {
	s.syphons[mainID].crash(d)
	s.syphons[canaryID].crash(d)
}

var sessionHead = func() []byte {
	m := new(message.Message).Edited(message.Edits("").SetField(message.SessionID, "s"))
	return m.Append(nil)
}()

func (s *sim) close() {
	s.closing = true
	s.machine.Close()
	s.nudge()
}

func (s *sim) submit(r *record) *record {
	if s.closing {
		return r
	}
	var encoded []byte
	if r.session {
		encoded = slices.Clone(sessionHead)
	}
	encoded = append(encoded, message.DataBody(binary.BigEndian.AppendUint32(nil, uint32(len(s.records))))...)
	r.Owner, r.submitted, r.messages = r, s.now, max(r.messages, 1)
	s.records = append(s.records, r)
	s.machine.Submit(s.now, &r.Send, slices.Repeat([][]byte{encoded}, r.messages))
	s.nudge()
	return r
}

// load submits a send at each interval, and lets the time pass.
func (s *sim) load(d, interval time.Duration) {
	for range d / interval {
		s.submit(&record{})
		s.run(interval)
	}
}

// nudge steps the machine soon. Other news may reach it first, as in the client.
func (s *sim) nudge() {
	if !s.stepping {
		s.stepping = true
		s.after(s.upTo(200*time.Microsecond), s.step)
	}
}

func (s *sim) step() {
	if s.stepping = false; s.closed {
		return
	}
	s.effects = s.machine.Step(s.now, s.effects)
	for _, drop := range s.effects.Drop {
		s.roads[drop.Side].hangUp()
	}
	for _, side := range s.effects.Open {
		s.open(side)
	}
	for _, a := range s.effects.Transmit {
		s.roads[a.Side].send(a.Envelope, func(err error) {
			s.machine.Answered(s.now, a, err)
			s.nudge()
		})
	}
	for _, send := range s.effects.Finished {
		r := send.Owner.(*record)
		r.took = s.now.Sub(r.submitted)
		r.finished++
	}
	s.events = append(s.events, s.effects.Events...)
	s.closed = s.effects.Closed
	if wake := s.effects.Wake; !wake.IsZero() && (!s.alarm.After(s.now) || wake.Before(s.alarm)) {
		s.alarm = wake
		s.at(wake, func() {
			if s.alarm.Equal(wake) {
				s.nudge()
			}
		})
	}
}

func (s *sim) open(side failover.Side) {
	r := s.roads[side]
	lost := func(err error) {
		s.machine.Lost(s.now, side, err)
		s.nudge()
	}
	r.open(func() { lost(errDropped) }, func(err error) {
		if err != nil {
			lost(err)
			return
		}
		s.machine.Opened(s.now, side, !r.broker.stampless, r.broker.limits())
		s.nudge()
	})
}

func (s *sim) count(kind failover.EventKind) (n int) {
	for _, e := range s.events {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

func (s *sim) route() failover.Route { return s.machine.Status().Route }

func (s *sim) longest() (d time.Duration) {
	for _, r := range s.records {
		d = max(d, r.took)
	}
	return d
}

// The promises, as the errors that say they were broken.
var (
	errKept      = errors.New("kept")
	errHonest    = errors.New("a failure without ErrOutcomeUnknown is not enqueued")
	errOnce      = errors.New("once")
	errInOrder   = errors.New("in order")
	errAvailable = errors.New("available")
	errSettles   = errors.New("every send is answered once, and the stream goes direct again")
)

// broken lists the promises that a run has broken, once it has come to rest.
func (s *sim) broken() (breaches []error) {
	breach := func(promise error, i int) {
		if !slices.ContainsFunc(breaches, func(err error) bool { return errors.Is(err, promise) }) {
			breaches = append(breaches, fmt.Errorf("%w: send %d (error %v)", promise, i, s.records[i].Err)) //nolint:errorlint // only the promise is to match
		}
	}
	for i, r := range s.records {
		switch {
		case r.finished != 1:
			breach(errSettles, i)
		case r.Err == nil && r.enqueued == 0 && !r.deadLettered:
			breach(errKept, i)
		case r.Err != nil && r.enqueued > 0 && !errors.Is(r.Err, failover.ErrOutcomeUnknown):
			breach(errHonest, i)
		case r.enqueued > r.messages:
			breach(errOnce, i)
		}
		if r.Err != nil {
			breach(errAvailable, i)
		}
	}
	bypassed, previous := s.count(failover.Bypassed) > 0, -1
	for _, i := range s.order {
		if r := s.records[i]; r.Err == nil && (r.session || !bypassed) {
			if i < previous {
				breach(errInOrder, i)
			}
			previous = i
		}
	}
	if !s.closed && s.route() != failover.Direct {
		breaches = append(breaches, fmt.Errorf("%w: the route is %v", errSettles, s.route()))
	}
	return breaches
}
