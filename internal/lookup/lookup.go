// Package lookup is the question that a sender asks a router, the answer, and a client that
// asks several routers.
package lookup

import (
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Path is where a router serves lookups.
const Path = "/v1/lookup"

// MaxRoundTrips is how many measurements one query may carry.
const MaxRoundTrips = 64

// Health says whether a region should be sent to.
type Health string

// The states of a region, from best to worst.
const (
	Healthy     Health = "healthy"     // a durable write has just succeeded there
	Draining    Health = "draining"    // it works, but its operator wants senders elsewhere
	Unwritable  Health = "unwritable"  // it answers, but cannot write
	Unreachable Health = "unreachable" // it answers neither the router nor the router's witnesses
)

// Compare is negative if h is the better state.
func (h Health) Compare(other Health) int { return h.severity() - other.severity() }

func (h Health) severity() int {
	switch h {
	case Healthy:
		return 0
	case Draining:
		return 1
	case Unwritable:
		return 2
	default:
		return 3
	}
}

// Answer ranks the regions that a sender may use.
type Answer struct {
	Namespace string `json:"namespace,omitempty"`
	// Client is the address that the ranking is for.
	Client netip.Addr `json:"client,omitzero"`
	// Regions are the ones to use, best first: those that are healthy or, when none is, all
	// that are allowed.
	Regions []Region `json:"regions"`
	// Unavailable are allowed too, but in a worse state. A namespace's home is here during
	// its outage.
	Unavailable []Region `json:"unavailable,omitempty"`
	// Excluded are the regions that must not be used.
	Excluded []Exclusion `json:"excluded,omitempty"`
}

// Region is one broker, and its place in an answer.
type Region struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Endpoints are amqp:// or amqps:// URLs, each with a port.
	Endpoints   []string `json:"endpoints"`
	Health      Health   `json:"health"`
	StandsByFor []string `json:"stands_by_for,omitempty"`
	// Why explains the region's rank, for people.
	Why string `json:"why"`
}

// Exclusion is a region that an answer leaves out on purpose.
type Exclusion struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

// Allowed returns every region that may be used, best first, whatever its health.
func (a Answer) Allowed() []Region { return slices.Concat(a.Regions, a.Unavailable) }

// Home returns the region that is primary for the answer's namespace. There is none if the
// router has never heard from it, or if the client may not use it.
func (a Answer) Home() (Region, bool) {
	for _, r := range a.Allowed() {
		if strings.EqualFold(r.Namespace, a.Namespace) {
			return r, true
		}
	}
	return Region{}, false
}

// Standbys returns the allowed regions other than the home, best first.
func (a Answer) Standbys() []Region {
	return slices.DeleteFunc(a.Allowed(), func(r Region) bool { return strings.EqualFold(r.Namespace, a.Namespace) })
}

// Query is what a sender tells a router. Every field is optional.
type Query struct {
	// Namespace limits the answer to that namespace's home and the regions that stand by for it.
	Namespace string
	// Current is the region in use. It stays first unless another is clearly better.
	Current string
	// RoundTrips are the sender's own measurements by region. They decide the order among
	// the regions measured; one that was not keeps its estimated place.
	RoundTrips map[string]time.Duration
	// Position is where the sender is.
	Position *Position
}

// Values encodes the query for a URL.
func (q Query) Values() url.Values {
	values := url.Values{}
	if q.Namespace != "" {
		values.Set("namespace", q.Namespace)
	}
	if q.Current != "" {
		values.Set("current", q.Current)
	}
	if q.Position != nil {
		values.Set("position", q.Position.String())
	}
	for _, region := range slices.Sorted(maps.Keys(q.RoundTrips)) {
		ms := float64(q.RoundTrips[region].Microseconds()) / 1000
		values.Add("rtt", region+":"+strconv.FormatFloat(ms, 'f', -1, 64))
	}
	return values
}

// ParseQuery is the inverse of Values. It refuses a parameter that it does not know, since a
// misspelt namespace parameter would escape that namespace's residency rule.
func ParseQuery(values url.Values) (Query, error) {
	var q Query
	for name, given := range values {
		if name != "rtt" && len(given) != 1 {
			return Query{}, fmt.Errorf("the parameter %.64q is given %d times", name, len(given))
		}
		var err error
		switch name {
		case "namespace":
			q.Namespace = given[0]
		case "current":
			q.Current = given[0]
		case "position":
			q.Position = new(Position)
			err = q.Position.UnmarshalText([]byte(given[0]))
		case "rtt":
			q.RoundTrips, err = parseRoundTrips(given)
		default:
			err = fmt.Errorf("unknown parameter %.64q; use namespace, current, position or rtt", name)
		}
		if err != nil {
			return Query{}, err
		}
	}
	return q, nil
}

func parseRoundTrips(given []string) (map[string]time.Duration, error) {
	if len(given) > MaxRoundTrips {
		return nil, fmt.Errorf("%d rtt parameters, limit %d", len(given), MaxRoundTrips)
	}
	trips := make(map[string]time.Duration, len(given))
	for _, text := range given {
		region, number, _ := strings.Cut(text, ":")
		ms, err := strconv.ParseFloat(number, 64)
		if valid := err == nil && ms >= 0 && ms <= float64(time.Hour.Milliseconds()); !valid {
			return nil, fmt.Errorf("rtt %.64q: want REGION:MILLISECONDS, such as eu-west:12.5", text)
		}
		trips[region] = time.Duration(ms * float64(time.Millisecond)).Round(time.Microsecond)
	}
	return trips, nil
}
