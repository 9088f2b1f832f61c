package failover

import (
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

const (
	pingEvery = 250 * time.Millisecond
	// The hold-down doubles, up to maxHoldDown times its setting, if the stream
	// fails over again within calm of failing back.
	maxHoldDown = 32
	calm        = time.Minute

	// The syphon has nearly caught up when a marker gets home within the
	// allowance. That starts at firstAllowance plus the round trips, and grows
	// if markers miss it and the syphon is no longer gaining. New sends are held
	// for twice as long at most.
	firstAllowance = 25 * time.Millisecond
	maxAllowance   = 500 * time.Millisecond
	markerPause    = 50 * time.Millisecond
	// markerLife is the least time after which a marker is presumed lost, as
	// when it was dead-lettered.
	markerLife = 5 * time.Second
)

// failback is the state of the way back from [Parked] and [Bypass].
//
// A first marker, which holds nothing up, measures how far behind the syphon
// is. When that is little, a second is parked and new sends are held until the
// primary has seen it.
type failback struct {
	backlog backlog

	wellSince time.Time // zero until the primary answers, and after any trouble
	holdDown  time.Duration
	manual    bool // the failover was forced, so there is no hold-down
	endedAt   time.Time
	refused   bool // the secondary's last answer was a verdict

	asking  bool
	askedAt time.Time

	marker     *Send
	markerAt   time.Time
	markerDone bool // the secondary has acknowledged it
	nextMarker time.Time
	grace      time.Duration // what the allowance has grown by
	lag        time.Duration // how long the last marker took
	caughtUp   bool
	holdUntil  time.Time
	held       []*Send
}

func (f *failback) begin(now time.Time, holdDown time.Duration, fromDirect, manual bool) {
	f.wellSince, f.askedAt, f.nextMarker = time.Time{}, time.Time{}, time.Time{}
	f.manual, f.refused, f.grace, f.lag, f.caughtUp = manual, false, 0, 0, false
	switch {
	case f.holdDown == 0 || fromDirect && now.Sub(f.endedAt) >= max(calm, f.holdDown):
		f.holdDown = holdDown
	case !manual:
		f.holdDown = min(2*f.holdDown, maxHoldDown*holdDown)
	}
}

func (f *failback) primaryLost() { f.asking, f.askedAt, f.wellSince = false, time.Time{}, time.Time{} }

func (f *failback) holding() bool { return !f.holdUntil.IsZero() }

func (f *failback) endHold() (held []*Send) {
	held, f.held, f.holdUntil = f.held, nil, time.Time{}
	return held
}

// parkingAnswered takes note of the secondary's acceptance or verdict.
func (m *Machine) parkingAnswered(flight *stream.Flight[*Send], err error) {
	f := &m.failback
	f.refused = err != nil
	for _, it := range flight.Items {
		switch s := it.Value; {
		case s == f.marker && err != nil:
			f.marker, f.nextMarker = nil, m.now.Add(time.Second)
			m.placeAll(f.endHold())
		case s == f.marker:
			f.markerDone, f.askedAt = true, time.Time{}
		case err == nil && !s.marker && !s.bypassed:
			f.backlog.add(m.now, it.Number)
		}
	}
}

func (m *Machine) stepFailback() {
	f := &m.failback
	if f.holding() && m.due(f.holdUntil) {
		m.placeAll(f.endHold())
	}
	m.notePrimary()
	if !f.wellSince.IsZero() {
		m.returnIfAble()
	}
	if m.route != Direct {
		m.ping()
	}
}

// notePrimary keeps wellSince. A primary that refuses the link is well: it has
// a verdict for the caller.
func (m *Machine) notePrimary() {
	f := &m.failback
	switch {
	case m.primary.refusal() == nil && m.trouble(&m.primary) != nil:
		f.wellSince, f.manual = time.Time{}, m.forced
	case m.primary.refusal() != nil && f.wellSince.IsZero():
		f.wellSince = m.now
	}
}

func (m *Machine) returnIfAble() {
	f := &m.failback
	// When parking does not work there is nothing to be gained by waiting.
	stranded := m.trouble(&m.secondary) != nil
	if !stranded && (m.forced || !f.manual && !f.refused && !m.due(f.wellSince.Add(f.holdDown))) {
		return
	}
	if m.primary.stampless() && (stranded || m.lasting || f.markerDone && f.marker != nil) {
		m.markerHome(m.last) // there is no asking, and no order to keep
	}
	switch {
	case f.backlog.empty() && (stranded || !m.weak() || m.secondary.window.Flights() == 0):
		f.endedAt = m.now
		m.switchTo(Direct, FailedBack, nil)
	case m.route == Parked && m.due(m.bypassAt(stranded)):
		m.switchTo(Bypass, Bypassed, ErrStalled)
		m.due(m.now.Add(markerPause))
	case !stranded && m.lasting:
		m.awaitBacklog()
	case !stranded:
		m.parkMarker()
	}
}

func (m *Machine) bypassAt(stranded bool) time.Time {
	f := &m.failback
	wait, since := m.config.BypassAfter, f.wellSince
	if stranded {
		wait /= 3
	}
	if f.backlog.movedAt.After(since) {
		since = f.backlog.movedAt
	}
	return since.Add(wait)
}

func (m *Machine) allowance() time.Duration {
	trips := 2*m.primary.clock.least + m.secondary.clock.least
	return firstAllowance + trips + m.failback.grace
}

func (m *Machine) parkMarker() {
	f := &m.failback
	if f.marker != nil {
		// Replace it only if nothing is moving, and ever more seldom.
		stalled := m.now.Sub(f.backlog.movedAt)
		life := min(max(stalled/4, markerLife), calm)
		if !f.markerDone || !m.due(f.markerAt.Add(life)) || !m.due(f.backlog.movedAt.Add(markerLife)) {
			return
		}
	} else if !m.due(f.nextMarker) {
		return
	}
	m.placeAll(f.endHold())
	f.marker, f.markerAt, f.markerDone = &Send{marker: true, window: &m.secondary.window}, m.now, false
	m.number(f.marker)
	m.secondary.window.Push(&f.marker.item)
	if f.caughtUp {
		f.caughtUp, f.holdUntil = false, m.now.Add(2*min(m.allowance(), maxAllowance))
		m.due(f.holdUntil)
	}
}

// markerHome records that everything parked before number has reached the primary.
func (m *Machine) markerHome(number uint64) {
	f := &m.failback
	f.backlog.homeThrough(m.now, number)
	if f.marker == nil || f.marker.item.Number > number {
		return
	}
	f.marker, f.nextMarker = nil, m.now
	lag := m.now.Sub(f.markerAt)
	if f.caughtUp = lag <= m.allowance(); !f.caughtUp {
		if gaining := f.lag == 0 || lag < f.lag*3/4; !gaining {
			f.grace = min(f.grace+m.allowance()/8, maxAllowance)
		}
		f.nextMarker = m.now.Add(markerPause)
	}
	f.lag = lag
}

// ping asks the primary whether it has seen a parked send. Any answer shows
// that it can commit.
func (m *Machine) ping() {
	f := &m.failback
	if f.asking || m.primary.state != up {
		return
	}
	pause, number, proves := pingEvery, f.backlog.last, true
	if f.marker != nil && f.markerDone {
		pause, number = min(m.now.Sub(f.markerAt)/8+time.Millisecond, pingEvery), f.marker.item.Number
	} else if m.lasting && f.holding() {
		pause = firstAllowance
	}
	if !m.due(f.askedAt.Add(pause)) {
		return
	}
	if f.backlog.empty() || !m.primary.stamps {
		number = 0
	} else if pause == pingEvery && f.backlog.sampleNext() {
		number, proves = f.backlog.sample(), false
	}
	f.asking, f.askedAt = true, m.now
	m.ask(&m.primary, stream.Stamps{Stream: m.primary.window.Stream, After: number}, func(err error) {
		f.asking = false
		if isAnswer(err) && f.wellSince.IsZero() {
			f.wellSince = m.now
		}
		switch {
		case !proves:
			f.backlog.sampled(m.now, number, err == nil)
		case err == nil && number != 0:
			m.markerHome(number)
		}
	})
}
