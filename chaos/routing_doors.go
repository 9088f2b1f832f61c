package chaos

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/internal/lookup"
)

const (
	askEvery   = 50 * time.Millisecond
	askTimeout = 5 * time.Second
)

// door is one way of asking one router, and a record of what it left out.
type door struct {
	name    string
	offered func(context.Context) (regions []string, err error)
	close   func()

	absences          []absence
	asked, unanswered int
	firstError        error
}

// absence is a spell in which a door did not offer a region. One with no end has a zero until.
type absence struct {
	region      string
	from, until time.Time
}

// strike is a fault that routers should notice. It was in force from began until ending, and
// the region was ready again at ended.
type strike struct {
	Fault
	began, ending, ended time.Time
}

func lookupDoor(router, address string) *door {
	client, _ := lookup.NewClient([]string{"http://" + address}, nil) // the address is our own
	return &door{name: router + "'s lookup", close: client.Close, offered: func(ctx context.Context) (regions []string, err error) {
		answer, err := client.Lookup(ctx, lookup.Query{})
		for _, region := range answer.Regions {
			regions = append(regions, region.Name)
		}
		return regions, err
	}}
}

func dnsDoor(router, address string) *door {
	client := dns.Client{Timeout: askTimeout}
	return &door{name: router + "'s DNS", close: func() {}, offered: func(ctx context.Context) (regions []string, err error) {
		for name, kind := range map[string]uint16{routedHost: dns.TypeA, "_amqp._tcp." + routedHost: dns.TypeSRV} {
			reply, _, err := client.ExchangeContext(ctx, new(dns.Msg).SetQuestion(name, kind), address)
			if err != nil {
				return nil, err
			}
			if len(reply.Answer) == 0 {
				return nil, fmt.Errorf("%s: %s, with no answer", name, dns.RcodeToString[reply.Rcode])
			}
			for _, record := range reply.Answer {
				for _, region := range routedRegions {
					if text := record.String(); strings.HasSuffix(text, "\t"+regionAddress(region)) || strings.HasSuffix(text, " "+region+"."+routedHost) {
						regions = append(regions, region)
					}
				}
			}
		}
		return regions, nil
	}}
}

func (d *door) offersAll(ctx context.Context) bool {
	offered, _ := d.offered(ctx)
	return !slices.ContainsFunc(routedRegions, func(region string) bool { return !slices.Contains(offered, region) })
}

func (d *door) watch(ctx context.Context, tell func(string)) {
	for sleep(ctx, askEvery) {
		d.ask(ctx, tell)
	}
}

func (d *door) ask(ctx context.Context, tell func(string)) {
	offered, err := d.offered(ctx)
	if ctx.Err() != nil {
		return
	}
	if d.asked++; err != nil {
		d.unanswered, d.firstError = d.unanswered+1, cmp.Or(d.firstError, err)
		return
	}
	for _, region := range routedRegions {
		open := slices.IndexFunc(d.absences, func(a absence) bool { return a.region == region && a.until.IsZero() })
		switch present := slices.Contains(offered, region); {
		case !present && open < 0:
			d.absences = append(d.absences, absence{region: region, from: time.Now()})
			tell(fmt.Sprintf("%s leaves out the %s region", d.name, region))
		case present && open >= 0:
			d.absences[open].until = time.Now()
			tell(fmt.Sprintf("%s offers the %s region again", d.name, region))
		}
	}
}

// explains reports whether an absence began during the strike and lasted to its end.
func (s strike) explains(a absence) bool {
	return a.region == s.target() && a.from.After(s.began) && a.from.Before(s.ending) && (a.until.IsZero() || a.until.After(s.ending))
}

// checkRouting holds each door to one absence for each strike, and to no other.
func (r *Report) checkRouting(limits *Routing, strikes []strike, doors []*door, conditions string) {
	for n, s := range strikes {
		var leave, back time.Duration
		var failure string
		for _, d := range doors {
			if i := slices.IndexFunc(d.absences, s.explains); i < 0 {
				failure = d.name + " did not keep it out"
			} else if a := d.absences[i]; a.until.IsZero() {
				failure = d.name + " never offered it again"
			} else {
				leave, back = max(leave, a.from.Sub(s.began)), max(back, a.until.Sub(s.ended))
			}
		}
		r.check(fmt.Sprint("Reroute ", n+1), true, failure == "" && leave <= limits.Leave && back <= limits.Return, "%v: %s", s.Fault, cmp.Or(failure,
			fmt.Sprintf("out of every answer in %v, limit %v; back in %v, limit %v", ledger.Millis(leave), limits.Leave, ledger.Millis(back), limits.Return)))
	}
	var asked, unanswered, dropped int
	var firstError error
	for _, d := range doors {
		asked, unanswered, firstError = asked+d.asked, unanswered+d.unanswered, cmp.Or(firstError, d.firstError)
		for _, a := range d.absences {
			if !slices.ContainsFunc(strikes, func(s strike) bool { return s.explains(a) }) {
				dropped++
			}
		}
	}
	r.check("Not dropped", true, dropped == 0, "a region left an answer %d times with no fault to explain it, %s", dropped, conditions)
	r.check("Answered", true, unanswered == 0 && asked > 0, "%d of %d questions to the routers failed%s", unanswered, asked, because(firstError))
}
