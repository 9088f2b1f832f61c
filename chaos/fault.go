package chaos

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/impair"
)

// Kind is a sort of fault.
type Kind string

// The kinds.
const (
	Kill      Kind = "kill"
	Freeze    Kind = "freeze"
	Blackhole Kind = "blackhole"
	Delay     Kind = "delay"
	Bandwidth Kind = "bandwidth"
	Reset     Kind = "reset"
	FullDisk  Kind = "full-disk"
)

var kinds = []Kind{Kill, Freeze, Blackhole, Delay, Bandwidth, Reset, FullDisk}

func (k Kind) stopsProcess() bool { return k == Kill || k == Freeze }
func (k Kind) onNetwork() bool    { return !k.stopsProcess() && k != FullDisk }

const (
	targetPrimary   = "primary"
	targetSecondary = "secondary"

	fromSenders   = "senders"
	fromReceivers = "receivers"
	fromSyphon    = "syphon"

	holdRequests = "requests"
	holdReplies  = "replies"
)

// syphonName names the i'th syphon process: syphon, syphon-2, and so on.
func syphonName(i int) string {
	if i == 0 {
		return "syphon"
	}
	return "syphon-" + strconv.Itoa(i+1)
}

// Fault is something that goes wrong at a set time, and then comes right.
type Fault struct {
	Kind Kind `yaml:"kind" config:"required"`
	// Target is "primary" (the default), "secondary" or, to kill or freeze, a syphon process.
	Target string        `yaml:"target"`
	At     time.Duration `yaml:"at" config:"required"`
	// For is how long it lasts; a killed process is then started again.
	For time.Duration `yaml:"for"`

	// From limits a network fault to the connections of "senders", "receivers" or "syphon".
	From string `yaml:"from"`
	// Only makes a black hole one-way: it swallows just "requests" or "replies".
	Only string `yaml:"only"`
	// Delay is what a delay adds to the round trip.
	Delay time.Duration `yaml:"delay"`
	// Bandwidth is in bytes a second.
	Bandwidth int64 `yaml:"bandwidth"`

	// Times repeats the fault, with Every from one start to the next.
	Times int           `yaml:"times" config:"nonzero"`
	Every time.Duration `yaml:"every"`
	// Jitter puts off each start by a seeded share of this much.
	Jitter time.Duration `yaml:"jitter"`
}

func (f Fault) target() string { return cmp.Or(f.Target, targetPrimary) }

func (f Fault) latestEnd() time.Duration {
	return f.At + time.Duration(max(f.Times, 1)-1)*f.Every + f.Jitter + f.For
}

// effect is the fault as a network sees it. A running broker plays a killed or
// frozen process this way too.
func (f Fault) effect() impair.Effect {
	silent := f.Kind == Blackhole || f.Kind == Freeze
	return impair.Effect{
		HoldInbound: silent && f.Only != holdReplies, HoldOutbound: silent && f.Only != holdRequests,
		Delay: f.Delay, Bandwidth: f.Bandwidth, Reset: f.Kind == Reset || f.Kind == Kill, Refuse: f.Kind == Kill,
	}
}

// String says what goes wrong.
func (f Fault) String() string {
	switch path := f.path(); {
	case f.Kind == Kill:
		return f.subject() + " is killed"
	case f.Kind == Freeze:
		return f.subject() + " is frozen"
	case f.Kind == FullDisk:
		return "the " + f.target() + "'s disk is full"
	case f.Kind == Delay:
		return fmt.Sprintf("round trips %s take %v longer", path, f.Delay)
	case f.Kind == Bandwidth:
		return fmt.Sprintf("the link %s carries %d bytes a second", path, f.Bandwidth)
	case f.Kind == Reset:
		return "connections " + path + " are reset"
	case f.Only != "":
		return "the link " + path + " swallows " + f.Only
	}
	return "the link " + f.path() + " is a black hole"
}

// ending says what comes right.
func (f Fault) ending() string {
	switch f.Kind {
	case Kill:
		return f.subject() + " is running again"
	case Freeze:
		return f.subject() + " is thawed"
	case FullDisk:
		return "the " + f.target() + "'s disk has room again"
	case Delay:
		return "round trips " + f.path() + " are back to normal"
	case Bandwidth:
		return "the link " + f.path() + " has its bandwidth back"
	default:
		return "the link " + f.path() + " carries traffic again"
	}
}

// subject names what a kill or a freeze strikes.
func (f Fault) subject() string {
	if strings.Contains(f.Target, "-") {
		return f.Target // syphon-2
	}
	return "the " + f.target()
}

func (f Fault) path() string {
	if f.From == "" {
		return "to the " + f.target()
	}
	return "from the " + f.From + " to the " + f.target()
}

// schedule spells out each repeat of each fault, in order of time.
func (s *Scenario) schedule() (steps []Fault) {
	random := rand.New(rand.NewPCG(s.Seed, 0))
	for _, f := range s.Faults {
		for i := range max(f.Times, 1) {
			step := f
			step.Target = f.target()
			step.At += time.Duration(i)*f.Every + time.Duration(random.Int64N(int64(f.Jitter)+1))
			steps = append(steps, step)
		}
	}
	slices.SortStableFunc(steps, func(a, b Fault) int { return cmp.Compare(a.At, b.At) })
	return steps
}

func (s *Scenario) has(kind Kind) bool {
	return slices.ContainsFunc(s.Faults, func(f Fault) bool { return f.Kind == kind })
}
