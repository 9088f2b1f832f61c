package syphon

import (
	"context"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/stream"
)

// accept puts the sends of newly arrived parcels into the haul's window.
func (h *haul) accept(ctx context.Context, batch []*amqp.Message) {
	h.lastNews = time.Now()
	var sends []*send
	for _, m := range batch {
		if h.phase != working {
			break // what is left goes back with the session
		}
		p := h.unpack(m)
		if p.refusal == nil && !h.belongs(p) {
			h.phase = finishing
			break
		}
		h.received++
		h.taken.Add(1)
		h.largest, h.held = max(h.largest, p.size), h.held+p.size
		h.doubtful = h.doubtful || m.Header != nil && m.Header.DeliveryCount > 0
		if p.unanswered = len(p.sends); p.unanswered == 0 {
			h.answered = append(h.answered, p)
		}
		for i := range p.sends {
			sends = append(sends, &p.sends[i])
		}
		if p.refusal == nil && p.stamps.Close {
			h.closes, h.phase = true, finishing
		}
	}
	if h.held > max(mostHeld, 2*h.largest) && h.phase != leaving {
		h.phase, h.rest = leaving, &rest{}
	} else if len(sends) > 0 || h.closes {
		h.enqueue(ctx, sends)
	}
}

// belongs reports whether a parcel goes the same way as the haul's first.
func (h *haul) belongs(p *parcel) bool {
	if h.way == nil {
		h.way = h.newWay(h.home, p.path)
		h.stream, h.window.Stream = p.stamps.Stream, streamOf(p)
	}
	return p.stamps.Stream == h.stream && h.way.leadsTo(p.path)
}

// streamOf gives parcels that came without stamps a stream of the syphon's own.
func streamOf(p *parcel) stream.ID {
	if p.stamps.Stream == (stream.ID{}) {
		return stream.NewID()
	}
	return p.stamps.Stream
}

func (h *haul) enqueue(ctx context.Context, sends []*send) {
	if err := h.way.open(ctx); err != nil {
		if !isFinal(err) {
			h.getStuck(err)
			return
		}
		for _, s := range sends {
			h.resolve(s, err)
		}
		return
	}
	for _, s := range sends {
		if h.scanning = h.scanning || mayHoldHandle(s); h.scanning {
			h.scannedTo = max(h.scannedTo, s.Value.sequence-1)
			h.sendCancelsAhead(ctx)
			break
		}
	}
	for _, s := range sends {
		if h.phase == leaving {
			return
		}
		switch wanted, err := h.way.adapt(ctx, s); {
		case wanted:
			h.window.Push(s)
		case err == nil || isFinal(err):
			h.resolve(s, err)
		default:
			h.getStuck(err)
		}
	}
}

// sendCancelsAhead searches the rest of the session for cancellations, and
// sends them now. In their turn they would come too late for a message whose
// time passed during the outage: the primary enqueues that as it arrives.
func (h *haul) sendCancelsAhead(ctx context.Context) {
	err := h.scan(ctx, h.source.Peek, h.scannedTo+1, func(p *parcel) error {
		if h.way.leadsTo(p.path) {
			if err := h.way.cancelAhead(p); err != nil {
				return err
			}
		}
		h.scannedTo = p.sequence
		return nil
	})
	if err != nil {
		h.getStuck(err)
	}
}

// scan peeks at parcels from a sequence number on, until it has seen all that
// were there when it began.
func (s *Syphon) scan(ctx context.Context, peek func(context.Context, int64, int) ([]*amqp.Message, error), from int64, visit func(*parcel) error) error {
	const page = 250
	for began := time.Now(); ; {
		messages, err := peek(ctx, from, page)
		if len(messages) == 0 {
			return err
		}
		var p *parcel
		for _, m := range messages {
			p = s.unpack(m)
			if err := visit(p); err != nil {
				return err
			}
		}
		if from = p.sequence + 1; len(messages) < page && p.parkedAt.After(began) {
			return nil
		}
	}
}
