package client

import (
	"context"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
)

// minWeight is the least that a send counts for in the window, which thereby
// bounds the number of sends too.
const minWeight = 1 << 10

// Receipt is the promise of an answer to one send.
type Receipt struct {
	send   failover.Send
	sender *Sender
	weight int64
	async  bool
	done   chan struct{}
	err    error
}

// Done is closed once the send has its answer.
func (r *Receipt) Done() <-chan struct{} { return r.done }

// Wait returns the send's answer: nil once it is on disk in either region. If
// ctx ends first, Wait returns its error and the send goes on.
func (r *Receipt) Wait(ctx context.Context) error {
	if !r.await(ctx) {
		return ctx.Err()
	}
	return r.err
}

func (r *Receipt) await(ctx context.Context) (answered bool) {
	select {
	case <-r.done:
		return true
	default:
	}
	select {
	case <-r.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// waitOrCancel returns the send's answer, and gives the send up if ctx ends first.
func (r *Receipt) waitOrCancel(ctx context.Context) error {
	if !r.await(ctx) {
		d := r.sender.destination
		d.update(func() { d.machine.Cancel(&r.send, ctx.Err()) })
		<-r.done
	}
	return r.err
}

func (r *Receipt) complete() {
	if r.send.Err != nil {
		failure := newError(r.sender.destination.path, r.send.Err)
		if r.err = failure; r.async {
			r.sender.unreported.CompareAndSwap(nil, failure)
		}
	}
	close(r.done)
}

// submit waits for room in the window, and gives the send its place in the order.
func (s *Sender) submit(ctx context.Context, messages [][]byte, async bool) (*Receipt, error) {
	d := s.destination
	size := 0
	for _, m := range messages {
		size += len(m)
	}
	r := &Receipt{sender: s, async: async, done: make(chan struct{})}
	r.send.Owner, r.weight = r, int64(min(max(size, minWeight), d.client.options.Window))
	if err := d.room.Acquire(ctx, r.weight); err != nil {
		return nil, newError(d.path, err)
	}
	var closed bool
	d.update(func() {
		if closed = d.closed || s.closed; !closed {
			d.machine.Submit(time.Now(), &r.send, messages)
		}
	})
	if closed {
		d.room.Release(r.weight)
		return nil, newError(d.path, ErrClosed)
	}
	return r, nil
}

// outstanding lists the sender's sends whose receipts may not be done yet.
func (s *Sender) outstanding() (receipts []*Receipt) {
	d := s.destination
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, send := range append(d.machine.Pending(), d.finishing...) {
		if r := send.Owner.(*Receipt); r.sender == s {
			receipts = append(receipts, r)
		}
	}
	return receipts
}
