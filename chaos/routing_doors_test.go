package chaos

import (
	"strings"
	"testing"
	"time"
)

func TestRoutingVerdicts(t *testing.T) {
	start := time.Now()
	at := func(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }
	kill := []strike{{Fault{Kind: Kill}, at(10), at(20), at(21)}}
	for _, tc := range []struct {
		name     string
		absences []absence
		broken   string
	}{
		{"in time", []absence{{targetPrimary, at(12), at(25)}}, ""},
		{"slow to leave", []absence{{targetPrimary, at(13), at(25)}}, "Reroute 1"},
		{"slow to return", []absence{{targetPrimary, at(12), at(27)}}, "Reroute 1"},
		{"never leaves", nil, "Reroute 1"},
		{"never returns", []absence{{region: targetPrimary, from: at(12)}}, "Reroute 1"},
		{"offered while dead", []absence{{targetPrimary, at(11), at(15)}, {targetPrimary, at(16), at(22)}}, "Reroute 1, Not dropped"},
		{"another region leaves", []absence{{targetPrimary, at(12), at(25)}, {"third", at(12), at(25)}}, "Not dropped"},
	} {
		var r Report
		r.checkRouting(&Routing{Leave: 2500 * time.Millisecond, Return: 5 * time.Second}, kill, []*door{{absences: tc.absences, asked: 1}}, "")
		if got := strings.Join(r.Broken(), ", "); got != tc.broken {
			t.Errorf("%s: broke %q, want %q", tc.name, got, tc.broken)
		}
	}
}
