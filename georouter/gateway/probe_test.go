package gateway

import (
	"testing"
	"time"
)

func TestNearnessChangesOnlyForAClearReason(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		name               string
		was                bool
		primary, secondary time.Duration
		want               bool
	}{
		{"a far primary", false, 150 * ms, 10 * ms, true},
		{"both near", false, 9 * ms, 1 * ms, false},
		{"both far", false, 300 * ms, 250 * ms, false},
		{"both far, having moved", true, 300 * ms, 250 * ms, true},
		{"level again", true, 12 * ms, 10 * ms, false},
		{"an unmeasured secondary", false, 150 * ms, 0, false},
		{"an unmeasured primary", false, 0, 10 * ms, false},
	} {
		if got := secondaryIsNearer(tc.was, tc.primary, tc.secondary); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
	}
}
