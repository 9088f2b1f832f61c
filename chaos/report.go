package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/chaos/ledger"
)

// Verdict is the result of one check.
type Verdict string

// The verdicts. Only Broken fails a drill.
const (
	Held        Verdict = "held"
	Broken      Verdict = "broken"
	NotPromised Verdict = "not promised"
)

// Check is one of Twinbus's promises, or one of the scenario's expectations.
type Check struct {
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
}

// Report is the outcome of a drill. It holds no key.
type Report struct {
	Name    string    `json:"name"`
	About   string    `json:"about,omitempty"`
	Seed    uint64    `json:"seed"`
	Started time.Time `json:"started"`
	Passed  bool      `json:"passed"`
	ledger.Counts

	// Recovery runs from the end of the last fault until all that was sent
	// before then had been delivered, and every sender was back on the primary.
	// It is nil if that never happened, or there was no fault.
	Recovery *ledger.Millis `json:"recovery_ms"`
	// Failovers is the most that any one sender made.
	Failovers int           `json:"failovers"`
	Duration  ledger.Millis `json:"duration_ms"`

	Checks    []Check         `json:"checks"`
	Tested    []string        `json:"tested"`
	NotTested []string        `json:"not_tested"`
	Faults    []Outage        `json:"faults"`
	Events    []Event         `json:"events"`
	Timeline  []ledger.Sample `json:"timeline"`
}

// Unfinished is the report of a drill that [Run] could not carry out, so that
// a report file never passes, or goes stale, for want of one.
func Unfinished(s Scenario, cause error) *Report {
	return &Report{
		Name: s.Name, Seed: s.Seed, Started: time.Now().UTC().Truncate(time.Second),
		Checks:    []Check{{"Carried out", Broken, cause.Error()}},
		NotTested: []string{"Anything: the drill did not run to its end."},
	}
}

// Broken names the checks that failed.
func (r *Report) Broken() (names []string) {
	for _, c := range r.Checks {
		if c.Verdict == Broken {
			names = append(names, c.Name)
		}
	}
	return names
}

func (d *drill) report() *Report {
	s, j := d.scenario, d.journal
	audit := d.ledger.Audit(d.now(), s.Load.Sessions > 0)
	j.mu.Lock()
	defer j.mu.Unlock()
	r := &Report{
		Name: s.Name, About: strings.TrimSpace(s.About), Seed: s.Seed, Started: d.zero.Load().UTC().Truncate(time.Second),
		Counts: audit.Counts, Failovers: slices.Max(j.failovers), Duration: ledger.Millis(d.now()),
		Faults: append([]Outage{}, j.outages...), Events: append([]Event{}, j.events...), Timeline: audit.Timeline,
	}
	if len(j.outages) > 0 && len(j.parked) == 0 && audit.Lost == 0 {
		var healed time.Duration
		for _, outage := range j.outages {
			healed = max(healed, time.Duration(outage.To))
		}
		r.Recovery = new(ledger.Millis(max(d.ledger.CaughtUp(healed), j.failedBack) - healed))
	}
	r.checkPromises(s, audit, j.firstError)
	r.checkExpectations(s, j)
	r.Passed = r.Broken() == nil
	r.describeScope(s, d.stage)
	return r
}

func (r *Report) check(name string, promised, held bool, format string, args ...any) {
	c := Check{name, Held, fmt.Sprintf(format, args...)}
	if !promised {
		c.Verdict = NotPromised
	} else if !held {
		c.Verdict = Broken
	}
	r.Checks = append(r.Checks, c)
}

func (r *Report) checkPromises(s *Scenario, a ledger.Audit, firstError error) {
	// A drill in which nothing was acknowledged has shown nothing.
	r.check("Kept", true, a.Lost == 0 && a.Acknowledged > 0, "%d of %d acknowledged messages lost%s", a.Lost, a.Acknowledged, examples(a.LostIDs))
	r.check("Available", !s.Expect.SendErrors, a.SendErrors == 0, "%d send errors%s", a.SendErrors, because(firstError))
	once := fmt.Sprintf("%d enqueued twice%s", a.Duplicated, examples(a.DuplicatedIDs))
	if a.Unexpected > 0 {
		once += fmt.Sprintf(", and %d delivered though refused or never sent", a.Unexpected)
	}
	r.check("Once", s.keepsStamps() || a.Unexpected > 0, a.Duplicated+a.Unexpected == 0, "%s", once)
	r.check("In order", s.keepsStamps(), a.Reordered == 0, "%d overtaken%s", a.Reordered, examples(a.ReorderedIDs))
	r.check("Unchanged", true, a.Altered == 0, "%d of %d delivered messages altered", a.Altered, a.Delivered)
}

func examples(ids []ledger.ID) string {
	if len(ids) == 0 {
		return ""
	}
	return fmt.Sprint(", among them ", ids)
}

func (r *Report) checkExpectations(s *Scenario, j *journal) {
	e := s.Expect
	if e.LongestSend > 0 {
		limit := ledger.Millis(e.LongestSend)
		r.check("Longest send", true, r.LongestSend <= limit, "%v, limit %v", r.LongestSend, limit)
	}
	if e.MinFailovers > 0 || e.MaxFailovers != nil {
		fewest, wanted := slices.Min(j.failovers), fmt.Sprintf("%d or more", e.MinFailovers)
		if e.MaxFailovers != nil {
			wanted = span(e.MinFailovers, *e.MaxFailovers)
		}
		held := fewest >= e.MinFailovers && (e.MaxFailovers == nil || r.Failovers <= *e.MaxFailovers)
		r.check("Failovers", true, held, "%s by each sender, expected %s", span(fewest, r.Failovers), wanted)
	}
	switch limit := ledger.Millis(e.Recovery); {
	case len(j.outages) == 0:
	case len(j.parked) > 0:
		r.check("Recovery", true, false, "%d of %d senders still parking at the end", len(j.parked), s.Load.Senders)
	case r.Recovery == nil: // Kept has said why
	case limit > 0:
		r.check("Recovery", true, *r.Recovery <= limit, "%v after the last fault, limit %v", *r.Recovery, limit)
	default:
		r.check("Recovery", true, true, "%v after the last fault", *r.Recovery)
	}
}

func span(least, most int) string {
	if least == most {
		return fmt.Sprint(least)
	}
	return fmt.Sprintf("%d to %d", least, most)
}

func (r *Report) describeScope(s *Scenario, st stage) {
	load := s.Load
	queue := "a queue without sessions"
	if load.Sessions > 0 {
		queue = fmt.Sprintf("%d sessions of one queue", load.Senders*load.Sessions)
	}
	senders := "paired Go clients with default settings"
	if s.Gateway != nil {
		senders = "clients of the stock Go SDK with retries off, each through a gateway of its own"
	}
	r.Tested = []string{
		st.setting(),
		fmt.Sprintf("%d %s, sending to %s: about %d messages a second of %d bytes, %s in each send.",
			load.Senders, senders, queue, load.Rate, load.Size, span(1, load.Batch)),
	}
	for _, f := range s.Faults {
		played := "Fault: " + f.String()
		if f.For > 0 {
			played += fmt.Sprint(" for ", f.For)
		}
		if f.Times > 1 {
			played += fmt.Sprintf(", %d times", f.Times)
		}
		r.Tested = append(r.Tested, played+".")
	}

	r.NotTested = st.caveats()
	if s.has(FullDisk) {
		r.NotTested = append(r.NotTested, "A file system that is really full: the broker was told that it had no room.")
	}
	if r.Failovers == 0 {
		r.NotTested = append(r.NotTested, "Failover and the way back: no sender failed over.")
	}
	var absent []string
	for _, kind := range kinds {
		if !s.has(kind) {
			absent = append(absent, string(kind))
		}
	}
	if absent != nil {
		r.NotTested = append(r.NotTested, "These kinds of fault: "+strings.Join(absent, ", ")+".")
	}
	r.NotTested = append(r.NotTested, "Topics, scheduled messages, other SDKs, and the loss of a region's disk.")
}
