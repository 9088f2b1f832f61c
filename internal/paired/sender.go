package paired

import (
	"context"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
)

// minWeight is the least that a send counts for in a window, which thereby
// bounds the number of sends too.
const minWeight = 1 << 10

// Sender is one user of a destination, which lasts while it has any. It is safe
// for concurrent use.
type Sender struct {
	*Destination
	released bool // guarded by the destination's lock
}

// Weight is what a send of these messages counts for in a window of this size.
func Weight(messages [][]byte, window int) int64 {
	size := 0
	for _, m := range messages {
		size += len(m)
	}
	return int64(min(max(size, minWeight), window))
}

// Submit waits for room in the window, and gives the send its place in the
// order. ctx bounds only that wait. The messages must not change afterwards.
func (s *Sender) Submit(ctx context.Context, send *Send, messages [][]byte) error {
	send.sender, send.done, send.state.Owner = s, make(chan struct{}), send
	send.weight = Weight(messages, s.pair.config.Window)
	if err := s.room.Acquire(ctx, send.weight); err != nil {
		return err
	}
	var err error
	s.update(func() {
		switch {
		case s.closed || s.released:
			err = ErrClosed
		case s.spooler != nil:
			err = s.spooler.accept(send, messages)
		default:
			s.machine.Submit(time.Now(), &send.state, messages)
		}
	})
	if err != nil {
		s.room.Release(send.weight)
	}
	return err
}

// Send submits messages and waits for the answer. It gives the send up if ctx ends first.
func (s *Sender) Send(ctx context.Context, messages [][]byte) (Outcome, error) {
	return s.send(ctx, new(Send), messages)
}

// Resend is [Sender.Send] for messages that take room in the spool already.
func (s *Sender) Resend(ctx context.Context, messages [][]byte) (Outcome, error) {
	return s.send(ctx, &Send{overdraw: true}, messages)
}

func (s *Sender) send(ctx context.Context, send *Send, messages [][]byte) (Outcome, error) {
	if err := s.Submit(ctx, send, messages); err != nil {
		return Failed, err
	}
	send.awaitOrCancel(ctx)
	return send.Outcome(), send.Err()
}

// Flush waits for the answers to the sends made so far, or returns ctx's error.
func (s *Sender) Flush(ctx context.Context) error {
	for _, send := range s.outstanding() {
		if !send.Await(ctx) {
			return ctx.Err()
		}
	}
	return nil
}

// Release refuses further sends. Those under way go on.
func (s *Sender) Release() {
	s.mu.Lock()
	first := !s.released
	s.released = true
	s.mu.Unlock()
	if first {
		s.pair.release(s.Destination)
	}
}

// Close releases the sender and waits for its answers. It gives up the sends
// that have none when ctx ends.
func (s *Sender) Close(ctx context.Context) {
	s.Release()
	for _, send := range s.outstanding() {
		send.awaitOrCancel(ctx)
	}
}

// outstanding lists the sender's sends that may not be done yet.
func (s *Sender) outstanding() (sends []*Send) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spooler != nil {
		for _, c := range s.spooler.callers {
			if c.sender == s {
				sends = append(sends, c.Send)
			}
		}
		return sends
	}
	for _, state := range append(s.machine.Pending(), s.finishing...) {
		if send := state.Owner.(*Send); send.sender == s {
			sends = append(sends, send)
		}
	}
	return sends
}

// MaxSend is the entity's limit on one send, or 0 if no broker has told it. In
// a destination's first moments it waits for the primary to.
func (d *Destination) MaxSend(ctx context.Context) (int, error) {
	for _, which := range []failover.Side{failover.Primary, failover.Secondary} {
		if err := d.awaitContact(ctx, which); err != nil {
			return 0, err
		}
		d.mu.Lock()
		limit := d.sides[which].maxSend
		d.mu.Unlock()
		if limit > 0 {
			return limit, nil
		}
	}
	return 0, nil
}
