package client

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/stream"
)

// destination drives the [failover.Machine] of one queue or topic: it feeds it
// what happens, and one goroutine carries out what it decides.
type destination struct {
	client *Client
	path   string
	id     stream.ID
	born   time.Time
	room   *semaphore.Weighted // the window
	wake   chan struct{}
	life   context.Context
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	transferQueues int // their number when the stream chose one; only the secondary's opener uses it

	// Guarded by the client's lock.
	senders map[*Sender]struct{}
	idle    *time.Timer

	mu      sync.Mutex
	machine *failover.Machine
	sides   [2]side // by failover.Side
	closed  bool
	// finishing are the last step's sends, whose receipts may not be done yet.
	finishing []*failover.Send

	counts counts
}

func newDestination(c *Client, path string) *destination {
	d := &destination{
		client: c, path: path, id: stream.NewID(), born: time.Now(),
		room:    semaphore.NewWeighted(int64(c.options.Window)),
		wake:    make(chan struct{}, 1),
		senders: map[*Sender]struct{}{},
	}
	d.machine = failover.New(c.options.failover(), d.id, stream.NewID())
	d.life, d.stop = context.WithCancel(context.Background())
	for i := range d.sides {
		d.sides[i].tried = make(chan struct{})
	}
	return d
}

// update changes the machine under the lock, and has it stepped.
func (d *destination) update(change func()) {
	d.mu.Lock()
	change()
	d.mu.Unlock()
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *destination) status() failover.Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.machine.Status()
}

func (d *destination) close() {
	d.update(func() {
		d.closed = true
		d.machine.Close()
	})
}

func (d *destination) run() {
	defer d.tasks.Wait()
	defer d.stop()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	var effects failover.Effects
	var alarm time.Time
	for {
		stopped := d.life.Err() != nil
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
		case <-timer.C:
			alarm = time.Time{}
		case <-d.life.Done():
		}
	}
}

func (d *destination) step(spent failover.Effects, last bool) failover.Effects {
	d.mu.Lock()
	if last {
		for _, s := range d.machine.Pending() {
			d.machine.Cancel(s, ErrClosed)
		}
	}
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
		d.counts.events[event.Kind].Add(1)
		d.client.events.publish(Event{Time: time.Now(), Path: d.path, Kind: event.Kind, Cause: named(event.Cause)})
	}
	d.complete(effects.Finished)
	return effects
}

func (d *destination) complete(finished []*failover.Send) {
	var freed int64
	for _, s := range finished {
		r := s.Owner.(*Receipt)
		freed += r.weight
		d.counts.sends[outcomeOf(s)].Add(1)
		r.complete()
	}
	if freed > 0 {
		d.room.Release(freed)
	}
}
