package chaos

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBuiltinsLoad(t *testing.T) {
	for _, name := range []string{"crash", "blackhole", "slow", "flap", "lost-ack", "syphon-crash", "secondary-crash"} {
		if !slices.Contains(Builtins(), name) {
			t.Errorf("%s is missing", name)
		}
	}
	for _, name := range Builtins() {
		if s, err := LoadScenario(name); err != nil || s.Name != name || s.About == "" {
			t.Errorf("%s: %v: %+v", name, err, s)
		}
	}
}

func TestMistakesInAScenario(t *testing.T) {
	for _, tc := range []struct{ text, want string }{
		{"faults:\n- {kind: flood, at: 1s}", `:2: faults[0].kind: must be one of ["kill"`},
		{"faults:\n- {kind: kill, at: 1s}", "faults[0].for: is needed for a kill fault"},
		{"faults:\n- {kind: kill, for: 1s}", "at"},
		{"faults:\n- {kind: kill, at: -1s, for: 1s}", "-1s"},
		{"faults:\n- {kind: kill, at: 1s, for: 1s, delay: 1s}", "faults[0].delay: means nothing for a kill fault"},
		{"faults:\n- {kind: delay, at: 1s, for: 1s}", "faults[0].delay: is needed"},
		{"faults:\n- {kind: kill, target: syphon, at: 1s, for: 1s}", "set regions.syphons"},
		{"faults:\n- {kind: reset, target: secondary, from: receivers, at: 1s}", "faults[0].from: must be one of"},
		{"faults:\n- {kind: blackhole, at: 1s, for: 2s, times: 3, every: 1s}", "faults[0].every: must be from 2.001s"},
		{"faults:\n- {kind: reset, at: 1s, every: 1s}", "needs times"},
		{"faults:\n- {kind: kill, at: 1s, for: 2s}\n- {kind: freeze, at: 2s, for: 2s}", ":3: faults[1]: overlaps faults[0]"},
		{"load: {senders: 100, sessions: 100}", "load.sessions: must be from 0 to 40, not 100"},
		{"load: {rate: 100000}\nduration: 1h", "load.rate: must be from 1 to"},
		{"load: {size: 100000, batch: 10}", "load.batch: must be from 1 to 2"},
		{"expect: {min-failovers: 2, max-failovers: 1}", "expect.max-failovers"},
		{"lode: {}", "lode"},
	} {
		path := filepath.Join(t.TempDir(), "mine.yaml")
		if err := os.WriteFile(path, []byte(tc.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadScenario(path); !strings.HasPrefix(fmt.Sprint(err), path) || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%q: got %v, want %s", tc.text, err, tc.want)
		}
	}
	if _, err := LoadScenario("crsh"); !strings.Contains(fmt.Sprint(err), "neither a file nor a built-in drill (blackhole, crash") {
		t.Errorf("a misspelt name: %v", err)
	}
}

func TestTheSeedDecidesTheSchedule(t *testing.T) {
	s := NewScenario("")
	s.Faults = []Fault{{Kind: Reset, At: time.Second, Times: 20, Every: time.Second, Jitter: time.Second / 2}}
	first := s.schedule()
	for i, f := range first {
		if late := f.At - time.Duration(i+1)*time.Second; late < 0 || late > time.Second/2 {
			t.Errorf("fault %d comes at %v", i, f.At)
		}
	}
	again := s.schedule()
	if s.Seed++; len(first) != 20 || !slices.Equal(first, again) || slices.Equal(first, s.schedule()) {
		t.Errorf("schedules:\n%v\n%v\n%v", first, again, s.schedule())
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const text = `</title><script>"&]]>`
	r := Unfinished(NewScenario(text), errors.New(text))
	r.About, r.Events = text, []Event{{Kind: "failover", Text: text}}
	var page, junit bytes.Buffer
	if err := WriteHTML(&page, r, r); err != nil || bytes.Contains(page.Bytes(), []byte("<script")) {
		t.Errorf("%v:\n%s", err, &page)
	}
	var parsed struct {
		Suite junitSuite `xml:"testsuite"`
	}
	if err := errors.Join(WriteJUnit(&junit, r), xml.Unmarshal(junit.Bytes(), &parsed)); err != nil {
		t.Fatal(err)
	}
	if parsed.Suite.Name != text || parsed.Suite.Cases[0].Failure.Message != text {
		t.Errorf("%+v", parsed)
	}
}
