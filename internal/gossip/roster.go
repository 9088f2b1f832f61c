package gossip

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// memory is how long a region that has gone is still looked for, and named in answers.
	memory = 7 * 24 * time.Hour
	// maxCards bounds the roster. The cards that have been silent longest give way.
	maxCards = 1024
)

// peer is a member that memberlist believes to be alive.
type peer struct {
	id      string
	address netip.AddrPort
	broker  bool
}

// card describes one run of a broker. Members pass cards on, so a new router learns even of
// a region that is down.
type card struct {
	ID      string         `json:"id"`
	Address netip.AddrPort `json:"address"`
	Region  Region         `json:"region"`
	// Silent is the time since it was last in the pool. Being a span, it needs no shared clock.
	Silent time.Duration `json:"silent"`
}

// site is what stays the same when a broker restarts or moves.
type site struct{ region, namespace string }

func (c card) site() site { return site{c.Region.Name, strings.ToLower(c.Region.Namespace)} }

// roster remembers brokers long after memberlist has forgotten them.
type roster struct {
	mu    sync.Mutex
	live  map[string]peer
	known map[string]entry
}

type entry struct {
	card
	seen time.Time
}

func newRoster() *roster { return &roster{live: map[string]peer{}, known: map[string]entry{}} }

func (r *roster) arrived(p peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live[p.id] = p
}

func (r *roster) departed(id string, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.live, id)
	if e, known := r.known[id]; known {
		r.known[id] = entry{e.card, now}
	}
}

func (r *roster) peers() []peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.live))
}

func (r *roster) merge(cards []card, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range cards {
		if seen := now.Add(-c.Silent); seen.After(r.known[c.ID].seen) {
			r.known[c.ID] = entry{c, seen}
		}
	}
}

// cards returns the cards, freshest first, after forgetting those that are too old or that
// a later run of the same broker has replaced.
func (r *roster) cards(now time.Time) []card {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]card, 0, len(r.known))
	for id, e := range r.known {
		if e.Silent = max(now.Sub(e.seen), 1); r.live[id].broker {
			e.Silent = 0
		}
		all = append(all, e.card)
	}
	slices.SortFunc(all, func(a, b card) int { return cmp.Or(cmp.Compare(a.Silent, b.Silent), cmp.Compare(a.ID, b.ID)) })
	kept, sites := all[:0], map[site]bool{}
	for _, c := range all {
		if c.Silent > 0 && (c.Silent > memory || sites[c.site()] || len(kept) >= maxCards) {
			delete(r.known, c.ID)
			continue
		}
		kept, sites[c.site()] = append(kept, c), true
	}
	return kept
}
