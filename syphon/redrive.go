package syphon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// A redrive holds no more parcels than these at once.
	redriveParcels, redriveBytes = 256, 16 << 20
	maxReasons                   = 20
)

var errLocked = errors.New("another receiver has it locked")

// RedriveOptions choose what to send again.
type RedriveOptions struct {
	// Destination, if set, leaves the dead letters of all others alone.
	Destination string `json:"destination,omitempty"`
	// TrustRevoked delivers even what was parked with a key that had been revoked.
	TrustRevoked bool `json:"trust_revoked,omitempty"`
}

// Redriven is the result of a redrive, in messages.
type Redriven struct {
	Namespace string `json:"namespace"`
	Delivered int    `json:"delivered"`
	// Left are still dead-lettered; Reasons counts them by the first few reasons.
	Left    int            `json:"left"`
	Reasons map[string]int `json:"reasons,omitempty"`
}

// redrive is one pass over the dead-letter queues.
type redrive struct {
	*Syphon
	RedriveOptions
	home, away *connection
	ways       map[string]*way
	closed     map[string]error // why a way could not be opened
	unpaid     int              // messages sent, and not yet taken from the rate limit
	result     Redriven
}

// Redrive sends the dead letters of the transfer queues home again: of each
// envelope, only the sends that were refused. They keep their stamps, so it is
// safe to repeat or interrupt, but they arrive after their successors. It works
// on connections of its own, whether or not the syphon is running or paused.
func (s *Syphon) Redrive(ctx context.Context, options RedriveOptions) (Redriven, error) {
	r := &redrive{Syphon: s, RedriveOptions: options, ways: map[string]*way{}, closed: map[string]error{}}
	r.result = Redriven{Namespace: s.config.Namespace, Reasons: map[string]int{}}
	err := s.secondary.withConnection(ctx, func(ctx context.Context, away *connection) error {
		return s.primary.withConnection(ctx, func(ctx context.Context, home *connection) error {
			r.home, r.away = home, away
			for _, queue := range s.transferQueues(away) {
				if err := r.queue(ctx, deadLetters(queue)); err != nil && !away.lacks(err) {
					return fmt.Errorf("redrive %s: %w", queue, err)
				}
			}
			return nil
		})
	})
	return r.result, err
}

func (p *peer) withConnection(ctx context.Context, work func(context.Context, *connection) error) error {
	c, err := p.connect(ctx)
	if err != nil {
		return err
	}
	lost := c.serve(ctx, func(ctx context.Context, c *connection) { err = work(ctx, c) })
	if err != nil && lost != nil {
		return lost
	}
	return err
}

func (r *redrive) queue(ctx context.Context, address string) error {
	wanted, largest, err := r.list(ctx, address)
	if len(wanted) == 0 || err != nil {
		return err
	}
	source, err := intake.Open(ctx, r.away.Conn, address)
	if err != nil {
		return err
	}
	defer source.Close()
	// What stays behind is kept locked until the end, or it would be offered again at once.
	passed := map[int64]amqp.UUID{}
	defer func() { _ = source.GiveBack(ctx, slices.Collect(maps.Values(passed))) }()
	fullest, credit, repeats := slices.Max(slices.Collect(maps.Values(wanted))), 0, 0
	for lastNews := time.Now(); len(wanted) > 0; {
		// The rate limit is paid while nothing is locked but a second's worth, or
		// the locks would run out before what was delivered could be removed.
		if r.unpaid > 0 {
			r.payFor(ctx, r.unpaid)
			r.unpaid, lastNews = 0, time.Now()
		}
		if more := r.room(largest, fullest) - credit; more > 0 {
			source.Grant(more)
			credit += more
		}
		waiting, cancel := context.WithDeadline(ctx, lastNews.Add(r.away.peer.currentPatience()+crossingTime(largest)))
		batch, err := source.Take(waiting)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			for _, messages := range wanted {
				r.leave(messages, errLocked)
			}
			return nil
		} else if err != nil {
			return err
		}
		before, chosen := len(passed), []*amqp.Message{}
		for _, m := range batch {
			sequence := intake.Sequence(m)
			if passed[sequence] = intake.Token(m); wanted[sequence] > 0 {
				delete(wanted, sequence)
				chosen = append(chosen, m)
			}
		}
		// Those whose locks have run out come first, and may all do so once before the next new one.
		if repeats += len(batch); len(passed) > before {
			repeats = 0
		}
		news := repeats <= len(passed)
		var delivered []amqp.UUID
		for _, p := range r.send(ctx, chosen) {
			delivered = append(delivered, p.token)
			delete(passed, p.sequence)
			r.result.Delivered += p.refusedMessages()
		}
		if err := source.Complete(ctx, delivered); err != nil {
			return err
		}
		if credit -= len(batch); news {
			lastNews = time.Now()
		}
	}
	return nil
}

// room is how many parcels to hold at once, given the most bytes and messages in one.
func (r *redrive) room(bytes, messages int) int {
	parcels := min(redriveParcels, redriveBytes/max(bytes, 1))
	if perSecond := r.limit.Load().perSecond; perSecond > 0 {
		parcels = min(parcels, perSecond/messages)
	}
	return max(parcels, 1)
}

// list counts the messages to redrive in each dead letter, by its sequence number, and
// sends the cancellations among them first.
func (r *redrive) list(ctx context.Context, address string) (wanted map[int64]int, largest int, err error) {
	wanted = map[int64]int{}
	err = r.scan(ctx, peeker(r.away, address), 1, func(p *parcel) error {
		largest = max(largest, p.size)
		if r.Destination != "" && entity.Fold(r.Destination) != entity.Fold(p.path) {
			return nil
		}
		w, err := r.wayFor(ctx, p)
		if err == nil {
			err = w.cancelAhead(p)
		}
		if err != nil {
			r.leave(p.refusedMessages(), err)
		} else {
			wanted[p.sequence] = p.refusedMessages()
		}
		return ctx.Err()
	})
	return wanted, largest, err
}

// wayFor readies a dead letter to be sent again.
func (r *redrive) wayFor(ctx context.Context, p *parcel) (*way, error) {
	if _, marked := p.refused.SetString(p.mask, 16); !marked {
		p.refused.SetInt64(-1) // every bit
	}
	if r.TrustRevoked {
		p.admittedBy = ""
	}
	if p.refusal != nil {
		return nil, p.refusal
	}
	if r.ways[p.path] == nil {
		r.ways[p.path] = r.newWay(r.home, p.path)
		r.closed[p.path] = r.ways[p.path].open(ctx)
	}
	return r.ways[p.path], r.closed[p.path]
}

// send returns the parcels that are now wholly home. Each send travels alone,
// as any may be refused again, but all are on their way at once.
func (r *redrive) send(ctx context.Context, messages []*amqp.Message) (delivered []*parcel) {
	var parcels []*parcel
	var waits []func()
	for _, m := range messages {
		p := r.unpack(m)
		parcels = append(parcels, p)
		w, err := r.wayFor(ctx, p)
		if p.refusal = err; err != nil {
			continue
		}
		for i := range p.sends {
			if p.refused.Bit(i) == 1 {
				waits = append(waits, r.start(ctx, w, streamOf(p), &p.sends[i]))
			}
		}
	}
	for _, wait := range waits {
		wait()
	}
	for _, p := range parcels {
		if p.refusal != nil {
			r.leave(p.refusedMessages(), p.refusal)
		} else {
			delivered = append(delivered, p)
		}
	}
	return delivered
}

// start sends one send, and returns a function that waits for its answer and notes it.
func (r *redrive) start(ctx context.Context, w *way, id stream.ID, s *send) (wait func()) {
	answer := make(chan error, 1)
	wanted, err := w.adapt(ctx, s)
	if wanted {
		r.unpaid += len(s.Messages)
		w.link.Send(alone(id, s), provenance(s), func(err error) { answer <- err })
	} else {
		answer <- err
	}
	return func() {
		if err := w.await(answer, s.Value.size); err != nil {
			s.Value.refuse(err)
		} else if wanted {
			w.destination.delivered(len(s.Messages))
		}
	}
}

func (r *redrive) leave(messages int, reason error) {
	r.result.Left += messages
	if text := reason.Error(); len(r.result.Reasons) < maxReasons || r.result.Reasons[text] > 0 {
		r.result.Reasons[text] += messages
	}
}
