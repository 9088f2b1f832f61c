package gossip

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/lookup"
)

// A watcher counts rounds of probes and not time, so a router that was itself paused does not
// wake to find every region overdue.
const (
	// overdueRounds without an answer bring in witnesses, and silentRounds make a broker unreachable.
	overdueRounds = 3
	silentRounds  = 8
	// A region that has failed must be well for steadyRounds before it is called healthy.
	steadyRounds = 5
	// giveUpAfter is how long a broker is still probed once it has left the pool. From then on
	// only reunite looks for it.
	giveUpAfter = time.Minute
)

// Status is a region as one router sees it.
type Status struct {
	Region
	Health lookup.Health
}

// Regions returns what a router knows, by name. It is empty until each region that the router
// first heard of has had time to answer. The caller must not change the result.
func (m *Member) Regions() []Status { return *m.watcher.view.Load() }

// watcher turns the answers to probes into each region's health.
type watcher struct {
	logger *slog.Logger
	view   atomic.Pointer[[]Status]

	mu      sync.Mutex
	round   int64
	brokers map[string]*observation
	sites   map[site]verdict
}

type observation struct {
	round  int64         // the latest that was answered or, before any answer, the first asked
	health lookup.Health // "" before any answer
}

type verdict struct {
	Status
	heldUntil int64
}

type target struct {
	card
	overdue bool
}

func newWatcher(logger *slog.Logger) *watcher {
	w := &watcher{logger: logger}
	w.view.Store(new([]Status))
	return w
}

func (w *watcher) answered(p probe) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if o := w.brokers[p.Broker]; o != nil && o.round <= p.Round && p.Round <= w.round {
		*o = observation{p.Round, p.Health}
	}
}

// advance starts a round. It publishes what is known by now, and says whom to probe.
func (w *watcher) advance(cards []card) (round int64, targets []target) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.round++
	brokers, best, undecided := map[string]*observation{}, map[site]Status{}, false
	for _, c := range cards {
		o := cmp.Or(w.brokers[c.ID], &observation{round: w.round})
		brokers[c.ID] = o
		health, unanswered := o.health, w.round-o.round
		if unanswered > silentRounds {
			health = lookup.Unreachable
		}
		if c.Silent < giveUpAfter || health != lookup.Unreachable {
			targets = append(targets, target{c, unanswered > overdueRounds})
		}
		// A broker's last run can still be in the pool beside its present one.
		if other, seen := best[c.site()]; health == "" {
			undecided = true
		} else if !seen || health.Compare(other.Health) < 0 {
			best[c.site()] = Status{c.Region, health}
		}
	}
	for _, c := range cards {
		if _, decided := best[c.site()]; !decided && w.sites[c.site()].Health != "" {
			best[c.site()] = w.sites[c.site()].Status
		}
	}
	if w.brokers = brokers; len(w.sites) > 0 || !undecided {
		w.publish(best)
	}
	return w.round, targets
}

func (w *watcher) publish(best map[site]Status) {
	sites, view := make(map[site]verdict, len(best)), make([]Status, 0, len(best))
	for at, status := range best {
		before := w.sites[at]
		now := verdict{status, before.heldUntil}
		if status.Health.Compare(lookup.Draining) > 0 {
			now.heldUntil = w.round + steadyRounds
		} else if w.round <= now.heldUntil {
			now.Health = before.Health
		}
		if now.Health != before.Health {
			w.logger.Info("region is "+string(now.Health), "region", status.Name, "namespace", status.Namespace)
		}
		sites[at], view = now, append(view, now.Status)
	}
	slices.SortFunc(view, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
	w.sites = sites
	w.view.Store(&view)
}
