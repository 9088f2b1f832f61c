package chaos_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twinbus/twinbus/chaos"
)

// The built-in drill has the real limits, which a busy machine cannot be held to.
func TestRoutersNoticeAFrozenRegion(t *testing.T) {
	t.Parallel()
	s := light("routed")
	s.Routing = &chaos.Routing{RoundTrip: 150 * time.Millisecond, Loss: 0.02, Leave: 4900 * time.Millisecond, Return: time.Minute}
	s.Faults = []chaos.Fault{{Kind: chaos.Freeze, For: 5 * time.Second}}
	r, err := chaos.Run(t.Context(), s, chaos.Options{Executable: twinbus()})
	if err != nil {
		t.Fatal(err)
	}
	if r.Lost > 0 || !slices.ContainsFunc(r.Checks, func(c chaos.Check) bool { return c.Name == "Reroute 1" && c.Verdict == chaos.Held }) {
		t.Errorf("%+v\n%+v", r.Checks, r.Events)
	}
}
