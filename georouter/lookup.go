package georouter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
)

func (r *Router) serveLookup(w http.ResponseWriter, request *http.Request) {
	status, body := r.lookUp(request)
	r.metrics.lookups.WithLabelValues(strconv.Itoa(status)).Inc()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store") // it is for one client, and one moment
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (r *Router) lookUp(request *http.Request) (status int, body any) {
	var query lookup.Query
	// Not URL.Query, which drops in silence what it cannot parse: perhaps the namespace.
	values, err := url.ParseQuery(request.URL.RawQuery)
	if err == nil {
		query, err = lookup.ParseQuery(values)
	}
	if err != nil {
		return http.StatusBadRequest, lookup.Refusal{Error: err.Error()}
	}
	client := r.clientOf(request)
	q, _ := r.atlas.locate(netip.PrefixFrom(client, client.BitLen()), query.Namespace)
	query.Position = cmp.Or(query.Position, q.Position)
	q.Query = query

	regions := r.regions()
	q.findHome(regions)
	ranked := rank(regions, &q)
	answer := q.explain(ranked)
	switch answer.Client = client; {
	case ranked.usable > 0:
		r.metrics.chosen.WithLabelValues(ranked.allowed[0].Name).Inc()
		return http.StatusOK, answer
	case len(regions) == 0:
		return http.StatusServiceUnavailable, lookup.Refusal{Error: "this router has not yet heard of any region"}
	case len(ranked.barred) == 0:
		return http.StatusNotFound, lookup.Refusal{Error: fmt.Sprintf("no region that this router knows of serves the namespace %.80q", q.Namespace)}
	case q.hopeless(regions):
		return http.StatusForbidden, lookup.Refusal{Error: lookup.ErrForbidden.Error(), Excluded: answer.Excluded}
	}
	return http.StatusServiceUnavailable, lookup.Refusal{Error: "this router has not heard of any region that data residency allows", Excluded: answer.Excluded}
}

// clientOf follows X-Forwarded-For backwards for as long as a configured proxy is speaking.
// What lies further back is the client's own word. The result is zero if it cannot be read.
func (r *Router) clientOf(request *http.Request) netip.Addr {
	client := parseHop(request.RemoteAddr)
	for _, header := range slices.Backward(request.Header.Values("X-Forwarded-For")) {
		for _, hop := range slices.Backward(strings.Split(header, ",")) {
			if proxy, _ := r.proxies.find(client); proxy == 0 || !client.IsValid() {
				return client
			}
			client = parseHop(strings.TrimSpace(hop))
		}
	}
	return client
}

// parseHop reads an address, which some proxies write with its port.
func parseHop(text string) netip.Addr {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		ip = withPort.Addr()
	}
	return ip.Unmap().WithZone("")
}

func (q *question) explain(r ranking) lookup.Answer {
	regions := make([]lookup.Region, len(r.allowed))
	for i, c := range r.allowed {
		regions[i] = lookup.Region{Name: c.Name, Namespace: c.Namespace, Health: c.Health, StandsByFor: c.StandsByFor, Why: q.why(c)}
		for _, endpoint := range c.Endpoints {
			regions[i].Endpoints = append(regions[i].Endpoints, endpoint.String())
		}
		if i < r.usable && c.Health != lookup.Healthy {
			regions[i].Why += "; offered because no allowed region is healthy"
		}
	}
	answer := lookup.Answer{Namespace: q.Namespace, Regions: regions[:r.usable], Unavailable: regions[r.usable:]}
	for _, region := range r.barred {
		answer.Excluded = append(answer.Excluded, lookup.Exclusion{Name: region.Name, Why: q.whyNot(region)})
	}
	return answer
}

func (q *question) why(c candidate) string {
	why := string(c.Health) + "; "
	switch {
	case c.roundTrip != unmeasured:
		why += fmt.Sprintf("a measured round trip of %v", c.roundTrip.Round(100*time.Microsecond))
	case c.preference != math.MaxInt:
		why += "choice " + strconv.Itoa(c.preference+1) + " for the client's " + q.preferredBy
	case !math.IsInf(c.kilometres, 0):
		why += strconv.FormatFloat(c.kilometres, 'f', 0, 64) + " km away"
	case c.fallback != math.MaxInt:
		why += "choice " + strconv.Itoa(c.fallback+1) + " in the default order"
	default:
		why += "placed by name, as nothing says how near it is"
	}
	if c.kept {
		why += "; in use, and no other is clearly better"
	}
	return why
}

func (q *question) whyNot(region *gossip.Status) string {
	if i := q.fenceAgainst(region.Name); i >= 0 {
		return "a residency rule allows only " + strings.Join(q.fences[i], ", ")
	}
	return "it would pass messages on to " + q.barredHome + ", the namespace's home, which a residency rule forbids"
}
