package shard

import (
	"cmp"
	"context"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
)

const (
	// maxPending is how large the pending batch grows before senders must wait.
	maxPending = 4 << 20
	// maxCarried bounds the session states and modified properties in it. They
	// are proposed in the step that checks a lock, and so cannot wait.
	maxCarried = 32 << 20
)

// batch is the commands of one log entry, and who waits for each.
type batch struct {
	entry    []byte
	requests []request
	carried  int
}

type request struct {
	end   int  // of the command, in the entry
	grows bool // it stores new bytes, and so is refused when the disk is full
	// At most one of these is set. Most callers need only the error.
	done   func(error)
	result func(machine.Result)
}

func newBatch() *batch { return &batch{entry: make([]byte, machine.EntryHeader)} }

// reset empties the batch, and keeps its memory unless a large message swelled it.
func (b *batch) reset() *batch {
	if cap(b.entry) > 2*maxPending {
		return newBatch()
	}
	clear(b.requests)
	b.entry, b.requests, b.carried = b.entry[:machine.EntryHeader], b.requests[:0], 0
	return b
}

// checkCarry reports whether the batch is too full for a receiver's bytes.
func (b *batch) checkCarry(size int) error {
	if size > 0 && b.carried >= maxCarried {
		return fault.Busy.Errorf("over %d bytes of session states and modified properties are waiting to be written; try again", maxCarried)
	}
	return nil
}

func (r request) answer(result machine.Result) {
	switch {
	case r.done != nil:
		r.done(result.Err)
	case r.result != nil:
		r.result(result)
	}
}

func (b *batch) refuse(err error) {
	for _, r := range b.requests {
		r.answer(machine.Result{Err: err})
	}
	*b = *b.reset()
}

// refuseGrowth refuses the commands that store new bytes, and keeps the others.
func (b *batch) refuseGrowth(err error) {
	kept, start := newBatch(), machine.EntryHeader
	for _, r := range b.requests {
		command := b.entry[start:r.end]
		if start = r.end; r.grows {
			r.answer(machine.Result{Err: err})
			continue
		}
		kept.entry = append(kept.entry, command...)
		r.end = len(kept.entry)
		kept.requests = append(kept.requests, r)
	}
	*b = *kept
}

// add appends a command to the pending batch. The caller holds mu.
func (s *Shard) add(c machine.Command, r request) {
	b := s.pending
	b.entry = c.Append(b.entry)
	r.end = len(b.entry)
	if b.requests = append(b.requests, r); len(b.requests) == 1 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// propose is the dispatcher's [dispatch.Proposer].
func (s *Shard) propose(c machine.Command, done func(error)) { s.add(c, request{done: done}) }

// awaitRoom waits until the pending batch can take a command. The caller holds mu.
func (s *Shard) awaitRoom(grows bool) error {
	for grows && len(s.pending.entry) >= maxPending && s.refusal(grows) == nil {
		s.room.Wait()
	}
	return s.refusal(grows)
}

func (s *Shard) submit(c machine.Command, r request) {
	s.mu.Lock()
	err := s.awaitRoom(r.grows)
	if err == nil {
		s.add(c, r)
	}
	s.mu.Unlock()
	if err != nil {
		r.answer(machine.Result{Err: err})
	}
}

// Enqueue proposes a send. It copies the messages, and sends are applied in
// the order of the calls. It calls done once, perhaps before it returns; done
// must not block.
func (s *Shard) Enqueue(c *machine.Enqueue, done func(error)) {
	s.submit(c, request{grows: true, done: done})
}

// Commit proposes a command and waits for its result.
func (s *Shard) Commit(ctx context.Context, c machine.Command) (machine.Result, error) {
	_, grows := c.(*machine.Enqueue)
	result, err := await(ctx, func(done func(machine.Result)) { s.submit(c, request{grows: grows, result: done}) })
	return result, cmp.Or(err, result.Err)
}
