// Package load drives any AMQP 1.0 broker as fast as it will go, and checks
// every message that comes back.
package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"
)

// Target is a queue on a broker.
type Target struct {
	Dial    func(context.Context) (*amqp.Conn, error)
	Address string
}

// Plan is the shape of a load. Each sender and receiver has its own connection.
type Plan struct {
	Senders, Receivers int
	// Window is the most messages that each may have unsettled.
	Window int
	// Senders stop after Duration, or sooner if the ledger is full.
	Duration time.Duration
	// Patience is how long the broker may make no progress.
	Patience time.Duration
}

// Result is what a run measured.
type Result struct {
	// Messages were received or, with no receivers, confirmed.
	Messages int64
	Elapsed  time.Duration
	// Median and P99 are times from a send to its confirmation.
	Median, P99 time.Duration
}

// Rate is in messages a second.
func (r Result) Rate() float64 { return float64(r.Messages) / r.Elapsed.Seconds() }

// run is the state that a plan's senders and receivers share.
type run struct {
	Plan
	target Target
	ledger *Ledger

	sending atomic.Int32 // senders that have not finished
	finish  func()       // stops the clock and the receivers

	mu        sync.Mutex
	latencies []time.Duration
}

// Run sends, receives, or does both. With receivers, it ends once every message
// that the ledger has seen confirmed, in this run or before, has arrived.
func Run(ctx context.Context, target Target, plan Plan, ledger *Ledger) (Result, error) {
	r := &run{Plan: plan, target: target, ledger: ledger}
	sessions := make([]*amqp.Session, plan.Senders+plan.Receivers)
	for i := range sessions {
		conn, err := target.Dial(ctx)
		if err != nil {
			return Result{}, err
		}
		defer conn.Close()
		if sessions[i], err = conn.NewSession(ctx, nil); err != nil {
			return Result{}, err
		}
	}
	counted := &ledger.arrived
	if plan.Receivers == 0 {
		counted = &ledger.confirmed
	}

	group, ctx := errgroup.WithContext(ctx)
	unfinished, stop := context.WithCancel(ctx)
	defer stop()
	var result Result
	began, before := time.Now(), counted.Load()
	r.finish = sync.OnceFunc(func() {
		result = Result{Messages: counted.Load() - before, Elapsed: time.Since(began)}
		stop()
	})
	r.sending.Store(int32(plan.Senders))
	r.finishIfDone()
	for _, session := range sessions[:plan.Senders] {
		group.Go(func() error { return r.send(ctx, session, began.Add(plan.Duration)) })
	}
	for _, session := range sessions[plan.Senders:] {
		group.Go(func() error { return r.receive(ctx, unfinished, session) })
	}
	group.Go(func() error { return r.watch(unfinished) })
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	if slices.Sort(r.latencies); len(r.latencies) > 0 {
		result.Median, result.P99 = r.latencies[len(r.latencies)/2], r.latencies[len(r.latencies)*99/100]
	}
	return result, nil
}

func (r *run) finishIfDone() {
	if r.sending.Load() == 0 && (r.Receivers == 0 || r.ledger.missing() <= 0) {
		r.finish()
	}
}

// watch fails a run that has stalled, which is how a lost message shows.
func (r *run) watch(unfinished context.Context) error {
	for last := int64(0); ; {
		select {
		case <-unfinished.Done():
			return nil
		case <-time.After(r.Patience):
		}
		progress := r.ledger.confirmed.Load() + r.ledger.arrived.Load()
		if progress == last {
			return fmt.Errorf("nothing happened for %v, and %d confirmed messages have not arrived", r.Patience, r.ledger.missing())
		}
		last = progress
	}
}
