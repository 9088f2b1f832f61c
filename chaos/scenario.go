package chaos

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/config"
)

// Scenario describes a drill. Start from [NewScenario], which has the defaults.
type Scenario struct {
	Name  string `yaml:"name"`
	About string `yaml:"about"`
	// Seed decides the messages, their spacing and the faults' jitter.
	Seed uint64 `yaml:"seed"`
	// Duration is the least time for which the senders send. They go on until
	// the faults are over and they are back on the primary.
	Duration time.Duration `yaml:"duration" config:"nonzero"`
	// Patience is how long to wait for the senders to return to the primary,
	// and then for each further message, before calling the rest lost.
	Patience time.Duration `yaml:"patience" config:"nonzero"`

	Regions Regions `yaml:"regions"`
	Load    Load    `yaml:"load"`
	Faults  []Fault `yaml:"faults"`
	Expect  Expect  `yaml:"expect"`
	// Routing is nil in a drill without routers.
	Routing *Routing `yaml:"routing"`
	// Gateway is nil in a drill whose senders use the Go client.
	Gateway *Gateway `yaml:"gateway"`
}

// Regions describe what a drill builds. A drill on a running deployment builds nothing.
type Regions struct {
	// RoundTrip is added to every connection between the two regions.
	RoundTrip time.Duration `yaml:"round-trip"`
	// SendersIn is "primary" or "secondary". Receivers are beside the primary.
	SendersIn string `yaml:"senders-in"`
	Primary   Region `yaml:"primary"`
	Secondary Region `yaml:"secondary"`
	// Syphons is how many run as processes of their own. With none, one runs
	// inside the secondary.
	Syphons int `yaml:"syphons"`
}

// Region describes one broker.
type Region struct {
	// Stamps, if false, makes the broker keep none, as hosted Service Bus does not.
	Stamps bool `yaml:"stamps"`
}

// Load describes what is sent.
type Load struct {
	// Senders is the number of paired clients, each with its own connections.
	Senders int `yaml:"senders" config:"nonzero"`
	// Sessions is how many each sender sends to at once. With none, the queue is a plain one.
	Sessions int `yaml:"sessions"`
	// Rate is the messages a second that the senders attempt between them.
	Rate int `yaml:"rate" config:"nonzero"`
	// Size is the bytes in a body.
	Size int `yaml:"size" config:"nonzero"`
	// Batch is the most messages in one send; each send has from one to this many.
	Batch int `yaml:"batch" config:"nonzero"`
	// Timeout is each send's deadline.
	Timeout time.Duration `yaml:"timeout" config:"nonzero"`
}

func (l Load) lanesPerSender() int { return max(l.Sessions, 1) }

// Expect adds to the promises, which every drill checks.
type Expect struct {
	LongestSend time.Duration `yaml:"longest-send"`
	Recovery    time.Duration `yaml:"recovery"`
	// Each sender must fail over at least MinFailovers times, which shows that
	// a fault bit, and at most MaxFailovers times.
	MinFailovers int  `yaml:"min-failovers"`
	MaxFailovers *int `yaml:"max-failovers"`
	// SendErrors allows them, for faults that leave a sender no region.
	SendErrors bool `yaml:"send-errors"`
}

// NewScenario returns a drill with a moderate load and no faults.
func NewScenario(name string) Scenario {
	return Scenario{
		Name: name, Seed: 1, Duration: 5 * time.Second, Patience: 20 * time.Second,
		Regions: Regions{SendersIn: targetPrimary, Primary: Region{Stamps: true}, Secondary: Region{Stamps: true}},
		Load:    Load{Senders: 8, Sessions: 4, Rate: 1000, Size: 256, Batch: 1, Timeout: 10 * time.Second},
	}
}

// length is the least time that the senders send for.
func (s *Scenario) length() time.Duration {
	length := s.Duration
	for _, f := range s.Faults {
		length = max(length, f.latestEnd())
	}
	return length
}

// keepsStamps reports whether Once and In order are promised.
func (s *Scenario) keepsStamps() bool { return s.Regions.Primary.Stamps && s.Regions.Secondary.Stamps }

//go:embed builtin/*.yaml
var builtins embed.FS

// Builtins lists the names of the built-in drills.
func Builtins() (names []string) {
	files, _ := builtins.ReadDir("builtin")
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".yaml"))
	}
	return names
}

// BuiltinText returns the YAML of a built-in drill, or nil.
func BuiltinText(name string) []byte {
	text, _ := builtins.ReadFile("builtin/" + name + ".yaml")
	return text
}

// LoadScenario reads the built-in drill of that name, or else that file.
func LoadScenario(nameOrPath string) (Scenario, error) {
	s := NewScenario(strings.TrimSuffix(filepath.Base(nameOrPath), filepath.Ext(nameOrPath)))
	var err error
	if text := BuiltinText(nameOrPath); text != nil {
		err = config.Parse(nameOrPath, text, &s)
	} else if err = config.Load(nameOrPath, &s); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%q is neither a file nor a built-in drill (%s)", nameOrPath, strings.Join(Builtins(), ", "))
	}
	return s, err
}
