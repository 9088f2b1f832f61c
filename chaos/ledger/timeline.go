package ledger

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"
)

// Millis is a duration whose JSON form is a number of milliseconds.
type Millis time.Duration

// Float is the number of milliseconds, to a tenth.
func (m Millis) Float() float64 { return math.Round(float64(m)/1e5) / 10 }

func (m Millis) String() string {
	if d := time.Duration(m); d >= time.Second {
		return strconv.FormatFloat(d.Seconds(), 'f', 1, 64) + " s"
	}
	return strconv.FormatFloat(m.Float(), 'f', -1, 64) + " ms"
}

// MarshalJSON implements [json.Marshaler].
func (m Millis) MarshalJSON() ([]byte, error) { return json.Marshal(m.Float()) }

// Sample is what happened in one step of time.
type Sample struct {
	At           Millis `json:"at_ms"`
	Acknowledged int    `json:"acknowledged"`
	Delivered    int    `json:"delivered"`
	SendErrors   int    `json:"send_errors"`
	// LongestSend is the longest of the sends that ended in the step.
	LongestSend Millis `json:"longest_send_ms"`
	// Backlog is the messages acknowledged and not yet delivered at its end.
	Backlog int `json:"backlog"`
}

type timeline struct {
	step  time.Duration
	steps []Sample // in which Backlog is the change during the step
}

func (t *timeline) at(now time.Duration) *Sample {
	i := int(max(now, 0) / t.step)
	for len(t.steps) <= i {
		t.steps = append(t.steps, Sample{At: Millis(time.Duration(len(t.steps)) * t.step)})
	}
	return &t.steps[i]
}

func (t *timeline) samples(now time.Duration) []Sample {
	t.at(now)
	samples := slices.Clone(t.steps)
	for i := 1; i < len(samples); i++ {
		samples[i].Backlog += samples[i-1].Backlog
	}
	return samples
}
