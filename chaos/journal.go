package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/fault"
)

const (
	// Senders that do the same thing within this time make one event.
	together  = 400 * time.Millisecond
	maxEvents = 5000
)

// Event is something that happened during a drill.
type Event struct {
	At ledger.Millis `json:"at_ms"`
	// Kind is "fault", "healed", "failover", "failback", "error" or "note".
	Kind string `json:"kind"`
	Text string `json:"text"`

	// The same thing can happen to many: what, to how many, and why to the first.
	subject, verb, cause string
	count                int
}

// Outage is a fault as it was played.
type Outage struct {
	Kind   Kind          `json:"kind"`
	Target string        `json:"target"`
	Text   string        `json:"text"`
	From   ledger.Millis `json:"from_ms"`
	// To is when it was over: for a kill, when the process was ready again.
	To ledger.Millis `json:"to_ms"`
}

// journal records what happens to the regions and the senders; the ledger
// records what happens to the messages.
type journal struct {
	mu         sync.Mutex
	events     []Event
	shown      int
	outages    []Outage
	inForce    []*Fault
	parked     map[int]bool // by sender
	failovers  []int        // by sender
	failedBack time.Duration
	firstError error
}

func newJournal(senders int) *journal {
	return &journal{parked: map[int]bool{}, failovers: make([]int, senders)}
}

func (j *journal) add(now time.Duration, e Event) {
	e.At, e.count = ledger.Millis(max(now, 0)), 1
	for i := len(j.events) - 1; i >= j.shown && e.verb != "" && e.At-j.events[i].At < ledger.Millis(together); i-- {
		if like := &j.events[i]; like.verb == e.verb {
			like.count++
			like.Text = fmt.Sprintf("%d %ss %s%s", like.count, like.subject, like.verb, like.cause)
			return
		}
	}
	if e.verb != "" {
		article := "a"
		if e.subject == "sender" && len(j.failovers) == 1 {
			article = "the"
		}
		e.Text = fmt.Sprintf("%s %s %s%s", article, e.subject, e.verb, e.cause)
	}
	if len(j.events) < maxEvents {
		j.events = append(j.events, e)
	}
}

func because(cause error) string {
	if cause == nil {
		return ""
	}
	return " (" + cause.Error() + ")"
}

func (j *journal) note(now time.Duration, text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.add(now, Event{Kind: "note", Text: text})
}

func (j *journal) faultBegan(now time.Duration, f Fault) (ended func(now time.Duration)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := len(j.outages)
	j.outages = append(j.outages, Outage{Kind: f.Kind, Target: f.target(), Text: f.String(), From: ledger.Millis(now)})
	j.inForce = append(j.inForce, &f)
	j.add(now, Event{Kind: "fault", Text: f.String()})
	return func(now time.Duration) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.outages[i].To = ledger.Millis(now)
		j.inForce = slices.DeleteFunc(j.inForce, func(other *Fault) bool { return other == &f })
		if f.Kind != Reset {
			j.add(now, Event{Kind: "healed", Text: f.ending()})
		}
	}
}

func (j *journal) senderChanged(now time.Duration, sender int, e client.Event) {
	if now < 0 {
		return // still connecting
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	event := Event{subject: "sender", cause: because(e.Cause)}
	if errors.Is(e.Cause, fault.Detached) {
		event.cause = " (lost the connection)" // a socket's own words would add only port numbers
	}
	switch e.Kind {
	case client.FailedOver:
		j.parked[sender] = true
		j.failovers[sender]++
		event.Kind, event.verb = "failover", "failed over to the secondary"
	case client.FailedBack:
		delete(j.parked, sender)
		j.failedBack = now
		event.Kind, event.verb = "failback", "went back to the primary"
	case client.Bypassed:
		event.Kind, event.verb = "note", "began to bypass a stalled backlog"
	default:
		return
	}
	j.add(now, event)
}

func (j *journal) sendFailed(now time.Duration, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.firstError = cmp.Or(j.firstError, err)
	j.add(now, Event{Kind: "error", subject: "send", verb: "failed", cause: because(err)})
}

func (j *journal) parking() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.parked)
}

// describe fills in the journal's part. It holds back an event that others may yet join.
func (j *journal) describe(p *Progress, last bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	p.Senders, p.Parking = len(j.failovers), len(j.parked)
	for _, f := range j.inForce {
		p.Faults = append(p.Faults, *f)
	}
	for ; j.shown < len(j.events); j.shown++ {
		e := j.events[j.shown]
		full := e.subject == "sender" && e.count >= len(j.failovers)
		if !last && e.verb != "" && !full && p.Elapsed-time.Duration(e.At) < together {
			break
		}
		p.Events = append(p.Events, e)
	}
}
