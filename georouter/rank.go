package georouter

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

// To take a client from its region, another must be better by this share, and by the least
// difference that is worth a reconnection.
const (
	clearShare      = 0.2
	clearRoundTrip  = 10 * time.Millisecond
	clearKilometres = 500
)

const unmeasured = time.Duration(-1)

// question is all that is known about a client.
type question struct {
	lookup.Query
	// fences are the residency rules that apply. A region must be in every one.
	fences [][]string
	// barredHome is the namespace's home, if that is outside a fence. No region is allowed then.
	barredHome string
	// prefer is the operator's order for the client's network or country.
	prefer       []string
	preferredBy  string
	defaultOrder []string
}

// candidate is a region, with each measure of its nearness. Less is nearer, and what is not
// known is as far as can be.
type candidate struct {
	*gossip.Status
	roundTrip            time.Duration
	preference, fallback int
	kilometres           float64
	kept                 bool // it is first only because the client uses it
}

// ranking is the regions that serve a question's namespace.
type ranking struct {
	// allowed is best first, and its first few are the ones to use.
	allowed []candidate
	usable  int
	barred  []*gossip.Status
}

// rank orders regions by residency, then health, then nearness. It is pure, and the order of its
// input does not matter, so routers that see the same health give the same answer.
func rank(regions []gossip.Status, q *question) (r ranking) {
	r.allowed = make([]candidate, 0, len(regions))
	for i := range regions {
		switch region := &regions[i]; {
		case !serves(region, q.Namespace):
		case q.allows(region.Name):
			r.allowed = append(r.allowed, q.measure(region))
		default:
			r.barred = append(r.barred, region)
		}
	}
	slices.SortFunc(r.allowed, func(a, b candidate) int {
		return cmp.Or(a.Health.Compare(b.Health), cmp.Compare(a.preference, b.preference), cmp.Compare(a.kilometres, b.kilometres),
			cmp.Compare(a.fallback, b.fallback), strings.Compare(a.Name, b.Name), strings.Compare(a.Namespace, b.Namespace))
	})
	// The client has a say only among the regions in the best state.
	best := r.allowed
	if worse := slices.IndexFunc(best, func(c candidate) bool { return c.Health != best[0].Health }); worse >= 0 {
		best = best[:worse]
	}
	obeyMeasurements(best)
	stay(best, q.Current)
	if r.usable = len(best); r.usable > 0 && best[0].Health.Compare(lookup.Draining) > 0 {
		r.usable = len(r.allowed) // none works, or this router is cut off: let the client try them all
	}
	return r
}

func serves(region *gossip.Status, namespace string) bool {
	return namespace == "" || strings.EqualFold(region.Namespace, namespace) || containsFold(region.StandsByFor, namespace)
}

func (q *question) allows(region string) bool {
	return q.barredHome == "" && q.fenceAgainst(region) < 0
}

// fenceAgainst returns the index of a fence that the region is outside, or -1.
func (q *question) fenceAgainst(region string) int {
	return slices.IndexFunc(q.fences, func(fence []string) bool { return !slices.Contains(fence, region) })
}

// findHome must see every region before any is ranked. Whatever a standby takes is syphoned to
// the namespace's home, so a client that may not use the home may not use a standby either.
func (q *question) findHome(regions []gossip.Status) {
	for _, region := range regions {
		if !strings.EqualFold(region.Namespace, q.Namespace) {
			continue
		}
		if q.barredHome = ""; q.allows(region.Name) {
			return // any other is where the namespace used to be
		}
		q.barredHome = region.Name
	}
}

func (q *question) measure(region *gossip.Status) candidate {
	c := candidate{
		Status: region, roundTrip: unmeasured, kilometres: math.Inf(1),
		preference: place(q.prefer, region.Name), fallback: place(q.defaultOrder, region.Name),
	}
	if roundTrip, measured := q.RoundTrips[region.Name]; measured {
		c.roundTrip = roundTrip
	}
	if q.Position != nil && region.Position != nil {
		c.kilometres = q.Position.Kilometres(*region.Position)
	}
	return c
}

func place(order []string, region string) int {
	if i := slices.Index(order, region); i >= 0 {
		return i
	}
	return math.MaxInt
}

// obeyMeasurements sorts the measured regions among the places that they hold. One that was not
// measured keeps its place, or a near region that had been down would never be tried again.
func obeyMeasurements(candidates []candidate) {
	var measured []candidate
	for _, c := range candidates {
		if c.roundTrip != unmeasured {
			measured = append(measured, c)
		}
	}
	slices.SortStableFunc(measured, func(a, b candidate) int { return cmp.Compare(a.roundTrip, b.roundTrip) })
	for i, c := range candidates {
		if c.roundTrip != unmeasured {
			candidates[i], measured = measured[0], measured[1:]
		}
	}
}

// stay moves the client's region to the front, unless the one there is clearly better.
func stay(candidates []candidate, current string) {
	i := slices.IndexFunc(candidates, func(c candidate) bool { return c.Name == current })
	if i <= 0 || candidates[0].clearlyBeats(candidates[i]) {
		return
	}
	kept := candidates[i]
	kept.kept = true
	copy(candidates[1:i+1], candidates[:i])
	candidates[0] = kept
}

func (c candidate) clearlyBeats(other candidate) bool {
	clearly := func(near, far, least float64) bool { return far-near > max(least, far*clearShare) }
	switch {
	case c.roundTrip != unmeasured && other.roundTrip != unmeasured:
		return clearly(float64(c.roundTrip), float64(other.roundTrip), float64(clearRoundTrip))
	case c.preference != other.preference:
		return c.preference < other.preference
	}
	// A distance that is not known, being infinite, fails this.
	return clearly(c.kilometres, other.kilometres, clearKilometres)
}

// hopeless reports whether a question with no allowed region would have none even if the router
// had heard of every region. Until then, "no" may only mean "not yet".
func (q *question) hopeless(regions []gossip.Status) bool {
	return len(q.fences) > 0 && !slices.ContainsFunc(q.fences[0], func(name string) bool {
		return q.allows(name) && !slices.ContainsFunc(regions, func(r gossip.Status) bool { return r.Name == name })
	})
}
