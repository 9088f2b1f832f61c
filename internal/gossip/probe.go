package gossip

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/twinbus/twinbus/internal/lookup"
)

const (
	probeEvery = 200 * time.Millisecond
	witnesses  = 3
	// A broker writes this often, and is unwritable while one write takes longer than writeLimit.
	writeEvery = 500 * time.Millisecond
	writeLimit = 1500 * time.Millisecond
)

// probe goes from a router to a broker and back, perhaps by way of a witness.
type probe struct {
	// Router and Round tie an answer to its question, so a late or replayed one proves nothing new.
	Router string `json:"router"`
	Round  int64  `json:"round"`
	Broker string `json:"broker"`
	// Path is the hops that remain.
	Path []netip.AddrPort `json:"path"`
	// Health is filled in by the broker.
	Health lookup.Health `json:"health,omitempty"`
}

// probeRegions is one round of a router's probes.
func (m *Member) probeRegions() {
	round, targets := m.watcher.advance(m.roster.cards(time.Now()))
	peers := m.roster.peers()
	for _, t := range targets {
		p := probe{Router: m.id, Round: round, Broker: t.ID, Path: []netip.AddrPort{t.Address, m.address}}
		m.forward(p)
		if !t.overdue {
			continue
		}
		others := slices.DeleteFunc(slices.Clone(peers), func(w peer) bool { return w.id == m.id || w.id == t.ID })
		for _, i := range rand.Perm(len(others))[:min(witnesses, len(others))] {
			p.Path = []netip.AddrPort{others[i].address, t.Address, others[i].address, m.address}
			m.forward(p)
		}
	}
}

func (m *Member) handle(p probe) {
	if p.Broker == m.id && m.writer != nil && m.life.Err() == nil {
		p.Health = m.writer.health()
	}
	if len(p.Path) > 0 {
		m.forward(p)
	} else if p.Router == m.id && m.watcher != nil && p.Health != "" {
		m.watcher.answered(p)
	}
}

func (m *Member) forward(p probe) {
	next := memberlist.Address{Addr: p.Path[0].String()}
	p.Path = p.Path[1:]
	if message, err := json.Marshal(p); err == nil {
		_ = m.list.SendToAddress(next, message) // a probe that cannot be sent is a probe lost
	}
}

// writeProbe keeps finding out whether a broker can write. Routers read its latest result, so
// the cost does not grow with their number.
type writeProbe struct {
	Broker
	logger *slog.Logger

	mu      sync.Mutex
	tried   bool
	failed  bool
	pending time.Time // when the write in progress began
}

func (w *writeProbe) try(ctx context.Context) {
	w.mu.Lock()
	w.pending = time.Now()
	w.mu.Unlock()
	err := w.Write(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && !w.failed && ctx.Err() == nil {
		w.logger.Warn("cannot write, so routers will send nobody here", "error", err)
	}
	w.tried, w.failed, w.pending = true, err != nil, time.Time{}
}

// health is "" until the first write has shown something.
func (w *writeProbe) health() lookup.Health {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.failed || !w.pending.IsZero() && time.Since(w.pending) > writeLimit:
		return lookup.Unwritable
	case !w.tried:
		return ""
	case w.Draining():
		return lookup.Draining
	}
	return lookup.Healthy
}
