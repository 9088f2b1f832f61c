package paired

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/stream"
)

// Destination drives the [failover.Machine] of one queue or topic: it feeds it
// what happens, and one goroutine carries out what it decides.
type Destination struct {
	pair  *Pair
	path  string
	id    stream.ID
	born  time.Time
	room  *semaphore.Weighted // the window
	wake  chan struct{}
	life  context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	spooler *spooler // nil without a spool

	// Guarded by the pair's lock.
	senders int
	idle    *time.Timer

	mu        sync.Mutex
	machine   *failover.Machine
	sides     [2]side // by failover.Side
	standby   string  // the region of the secondary's link, and of the backlog
	closed    bool
	hindrance error // the refusal that a spooled send is waiting out
	// transferQueues is their number when the stream chose one.
	transferQueues int
	// finishing are the last step's sends, whose callers not have been told yet.
	finishing []*failover.Send

	Counts Counts
}

func newDestination(p *Pair, path string) *Destination {
	d := &Destination{
		pair: p, path: path, id: stream.NewID(), born: time.Now(),
		room: semaphore.NewWeighted(int64(p.config.Window)),
		wake: make(chan struct{}, 1),
	}
	if p.config.Spool != nil {
		d.id = p.config.Spool.Lane(path).Stream
	}
	d.machine = failover.New(p.config.Failover, d.id, stream.NewID())
	if p.config.Spool != nil {
		d.spooler = newSpooler(d, p.config.Spool.Lane(path))
	}
	d.life, d.stop = context.WithCancel(context.Background())
	for i := range d.sides {
		d.sides[i].tried = make(chan struct{})
	}
	return d
}

// update changes the machine under the lock, and has it stepped.
func (d *Destination) update(change func()) {
	d.mu.Lock()
	change()
	d.mu.Unlock()
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// Path is the queue or topic, as its first sender spelled it.
func (d *Destination) Path() string { return d.path }

// Status describes the stream.
func (d *Destination) Status() failover.Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.machine.Status()
}

func (d *Destination) close() {
	d.update(func() {
		if d.closed = true; d.spooler != nil {
			d.spooler.signal() // it closes the machine once its callers have their answers
		} else {
			d.machine.Close()
		}
	})
}

func (d *Destination) run() {
	defer d.tasks.Wait()
	defer d.stop()
	if d.spooler != nil {
		d.tasks.Go(d.spooler.run)
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	var effects failover.Effects
	var alarm time.Time
	for {
		stopped, news := d.life.Err() != nil, d.pair.viewChanged()
		if effects = d.step(effects, stopped); effects.Closed || stopped {
			return
		}
		// An alarm that rings early costs one idle step, which is cheaper than
		// moving the timer for every send.
		if wake := effects.Wake; !wake.IsZero() && (alarm.IsZero() || wake.Before(alarm)) {
			alarm = wake
			timer.Reset(time.Until(wake))
		}
		select {
		case <-d.wake:
		case <-news:
		case <-timer.C:
			alarm = time.Time{}
		case <-d.life.Done():
		}
	}
}

func (d *Destination) step(spent failover.Effects, last bool) failover.Effects {
	d.mu.Lock()
	if last {
		for _, s := range d.machine.Pending() {
			d.machine.Cancel(s, ErrClosed)
		}
	}
	d.checkRegions()
	effects := d.machine.Step(time.Now(), spent)
	d.finishing = effects.Finished
	for _, drop := range effects.Drop {
		d.dropLink(drop)
	}
	links := [2]*link{d.sides[0].link, d.sides[1].link}
	d.mu.Unlock()

	for _, side := range effects.Open {
		d.tasks.Go(func() { d.keepLink(side) })
	}
	for _, a := range effects.Transmit {
		links[a.Side].Send(a.Envelope, nil, func(err error) {
			d.update(func() { d.machine.Answered(time.Now(), a, err) })
		})
	}
	// Events first, so that a caller whose send has returned finds them counted.
	for _, event := range effects.Events {
		d.Counts.Events[event.Kind].Add(1)
		d.pair.config.OnEvent(d.path, event)
	}
	d.complete(effects.Finished)
	return effects
}

func (d *Destination) complete(finished []*failover.Send) {
	var freed int64
	for _, s := range finished {
		send := s.Owner.(*Send)
		freed += send.weight
		d.Counts.Sends[send.Outcome()].Add(1)
		send.complete()
	}
	if freed > 0 {
		d.room.Release(freed)
	}
}
