package client

import (
	"context"

	"github.com/twinbus/twinbus/internal/paired"
)

// Receipt is the promise of an answer to one send.
type Receipt struct {
	send   paired.Send
	sender *Sender
}

// Done is closed once the send has its answer.
func (r *Receipt) Done() <-chan struct{} { return r.send.Done() }

// Wait returns the send's answer: nil once it is on disk in either region. If
// ctx ends first, Wait returns its error and the send goes on.
func (r *Receipt) Wait(ctx context.Context) error {
	if !r.send.Await(ctx) {
		return ctx.Err()
	}
	return r.sender.failure(r.send.Err())
}
