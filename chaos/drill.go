package chaos

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twinbus/twinbus/chaos/ledger"
)

const (
	pollEvery, watchEvery = 10 * time.Millisecond, 100 * time.Millisecond
	// afterglow is how long the senders go on once they are back on the primary,
	// and how long the receivers wait for stragglers and second copies.
	afterglow = 750 * time.Millisecond
	// A timeline has about this many samples at most.
	mostSamples = 600
)

// drill is one run of a scenario.
type drill struct {
	scenario *Scenario
	stage    stage
	watch    func(Progress)
	ledger   *ledger.Ledger
	journal  *journal
	senders  []sender
	stock    []stockSender // in their place, if the scenario has gateways

	life context.Context           //nolint:containedctx // ends if the drill is interrupted or breaks down
	zero atomic.Pointer[time.Time] // when the load began
}

func newDrill(s *Scenario, st stage, watch func(Progress)) *drill {
	step := max(s.length()/mostSamples, watchEvery).Round(watchEvery)
	return &drill{scenario: s, stage: st, watch: watch, ledger: ledger.New(step), journal: newJournal(s.Load.Senders)}
}

// now is the time since the load began, and negative before.
func (d *drill) now() time.Duration {
	if zero := d.zero.Load(); zero != nil {
		return time.Since(*zero)
	}
	return -1
}

func (d *drill) lanes() (lanes []ledger.Lane) {
	for sender := range d.scenario.Load.Senders {
		for i := range d.scenario.Load.lanesPerSender() {
			lanes = append(lanes, ledger.Lane{Sender: int32(sender), Index: int32(i)})
		}
	}
	return lanes
}

func (d *drill) run(ctx context.Context) (*Report, error) {
	ctx, stop := context.WithCancelCause(ctx)
	d.life = ctx
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop(nil)
	helpers.Go(func() { d.receive(ctx) })
	helpers.Go(func() { d.supervise(ctx, stop) })

	defer d.closeSenders()
	if err := d.openSenders(); err != nil {
		return nil, err
	}
	if err := d.awaitStandby(ctx); err != nil {
		return nil, err
	}
	helpers.Go(func() { d.watchGateways(ctx) })
	if err := d.sendThroughFaults(ctx); err != nil {
		stop(err)
	}
	d.awaitDeliveries(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return d.report(), nil
}

// supervise shows progress, and ends the drill if a process dies unbidden.
func (d *drill) supervise(ctx context.Context, stop context.CancelCauseFunc) {
	for alive := true; alive; {
		alive = sleep(ctx, watchEvery)
		if err := d.stage.err(); err != nil {
			stop(err)
		}
		if d.watch != nil && d.now() >= 0 {
			progress := Progress{Elapsed: d.now(), Counts: d.ledger.Counts()}
			d.journal.describe(&progress, !alive)
			d.watch(progress)
		}
	}
}

func (d *drill) sendThroughFaults(ctx context.Context) error {
	sending, stopSending := context.WithCancel(ctx)
	var lanes sync.WaitGroup
	defer lanes.Wait()
	defer stopSending()
	d.zero.Store(new(time.Now()))
	for _, lane := range d.lanes() {
		lanes.Go(func() { d.sendOn(sending, lane) })
	}

	faults, playing := errgroup.WithContext(ctx)
	// A process is back only once it is ready, which may be after its next fault is due.
	turns := map[string]*sync.Mutex{}
	for _, f := range d.scenario.schedule() {
		if !sleep(playing, f.At-d.now()) {
			break
		}
		if turns[f.target()] == nil {
			turns[f.target()] = new(sync.Mutex)
		}
		turn := turns[f.target()]
		faults.Go(func() error {
			if !f.Kind.onNetwork() {
				turn.Lock()
				defer turn.Unlock()
			}
			return d.play(playing, f)
		})
	}
	if err := faults.Wait(); err != nil {
		return err
	}
	d.awaitFailback(ctx)
	return nil
}

// awaitFailback returns once the scenario has had its time and all senders
// have stayed with the primary for a while, or when its patience runs out.
func (d *drill) awaitFailback(ctx context.Context) {
	calmSince := d.now()
	d.await(ctx, max(d.scenario.Duration-d.now(), afterglow)+d.scenario.Patience, func() bool {
		if d.journal.parking() > 0 {
			calmSince = d.now()
		}
		return d.now() >= max(d.scenario.Duration, calmSince+afterglow)
	})
}

func (d *drill) play(ctx context.Context, f Fault) error {
	ended := d.journal.faultBegan(d.now(), f)
	end, err := d.stage.begin(ctx, f)
	if err != nil {
		return fmt.Errorf("begin the fault in which %v: %w", f, err)
	}
	sleep(ctx, f.For)
	if err := end(ctx); err != nil {
		return fmt.Errorf("end the fault in which %v: %w", f, err)
	}
	ended(d.now())
	return nil
}

// awaitDeliveries returns once all that was acknowledged has arrived and
// nothing has followed it, or when the scenario's patience runs out.
func (d *drill) awaitDeliveries(ctx context.Context) {
	for {
		before := d.ledger.Counts()
		wait := afterglow
		if before.Lost > 0 {
			wait = d.scenario.Patience
		}
		news := d.await(ctx, wait, func() bool {
			now := d.ledger.Counts()
			// A broker that doubles without end must not keep the drill going.
			return now.Delivered > before.Delivered || now.Duplicated > before.Duplicated && now.Duplicated <= now.Delivered
		})
		if !news {
			return
		}
	}
}

// await reports whether done came true in time.
func (d *drill) await(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		if !sleep(ctx, pollEvery) {
			return false
		}
	}
	return true
}

// sleep reports whether ctx is still alive after d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
