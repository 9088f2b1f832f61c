package syphon

import (
	"context"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
)

// resolve records the last word on a send: nil if it got home. A parcel is
// settled only when all its sends have had theirs.
func (h *haul) resolve(s *send, verdict error) {
	p := s.Value
	if verdict != nil && len(s.Messages) > 0 { // nobody would redrive a marker
		p.refuse(verdict)
	}
	if p.unanswered--; p.unanswered == 0 {
		h.answered = append(h.answered, p.parcel)
	}
}

// startSettling settles all that is ready in one go, unless the last lot is
// still under way. That gathers large lots under load, with no timer.
func (h *haul) startSettling() {
	if h.settling != nil || len(h.answered) == 0 {
		return
	}
	lot := h.answered
	h.settling, h.answered = lot, nil
	h.helper.Go(func() { h.settled <- h.settle(lot) })
}

func (h *haul) settle(lot []*parcel) error {
	// Not the shift's context: a syphon that is stopping still settles.
	ctx, cancel := context.WithTimeout(context.Background(), h.away.stallLimit(haulBytes))
	defer cancel()
	type grounds struct{ path, reason, description, sends string }
	delivered, refused, messages := make([]amqp.UUID, 0, len(lot)), map[grounds][]amqp.UUID{}, map[grounds]int{}
	for _, p := range lot {
		if p.refusal == nil {
			delivered = append(delivered, p.token)
			continue
		}
		g := grounds{path: p.path, reason: string(fault.Of(p.refusal)), description: p.refusal.Error()}
		if len(p.sends) > 0 {
			g.sends = p.refused.Text(16)
		}
		refused[g] = append(refused[g], p.token)
		messages[g] += p.refusedMessages()
	}
	for g, tokens := range refused {
		if err := h.source.DeadLetter(ctx, tokens, g.reason, g.description, map[string]any{propertyRefused: g.sends}); err != nil {
			return err
		}
		if h.destinations.get(g.path).deadLettered(messages[g]) {
			h.logger.Error("dead-lettering parked messages; mend the cause, then redrive them", "destination", g.path, "reason", g.description)
		}
	}
	return h.source.Complete(ctx, delivered)
}

func (h *haul) onSettled(err error) {
	lot := h.settling
	h.settling, h.lastNews = nil, time.Now()
	if err != nil {
		// They will come round again, and the primary will know them by their stamps.
		if h.away.Err() == nil {
			h.logger.Warn("cannot settle parked messages; they will be sent again", "error", err)
		}
		h.phase, h.answered, h.rest = leaving, nil, &rest{until: time.Now().Add(sitOut)}
		return
	}
	h.away.heard.Store(true)
	h.finished += len(lot)
	for _, p := range lot {
		h.held -= p.size
		h.doubtful = h.doubtful || p.refusal != nil
	}
}
