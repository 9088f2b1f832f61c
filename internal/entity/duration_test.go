package entity

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{
		"PT90M0S": "PT1H30M", "PT60S": "PT1M", "P2W": "P14D", "P1Y1M": "P395D", "PT0S": "PT0S", "PT0.5S": "PT0.5S", "PT24H1.001S": "P1DT1.001S",
		neverText: neverText, "PT256204778H48M5.4775807S": neverText, "P99999999999999999999999D": neverText,
	} {
		if got, err := ParseDuration(text); err != nil || got.String() != want {
			t.Errorf("%s: got %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "P", "PT", "P1DT", "30s", "PT1S1M", "-PT1S", "PT1.5M", "00:01:00"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
	if Minute.Std() != time.Minute || Never.Std() < 290*365*24*time.Hour {
		t.Errorf("got %v and %v", Minute.Std(), Never.Std())
	}
}

func TestDurationsSurviveBeingWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Duration(rapid.Int64Range(0, int64(Never)).Draw(t, "ms"))
		if got, err := ParseDuration(want.String()); err != nil || got != want {
			t.Fatalf("%v came back as %v: %v", want, got, err)
		}
	})
}

func FuzzParseDuration(f *testing.F) {
	f.Add("P1Y2M3W4DT5H6M7.008S")
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil && (d < 0 || d > Never) {
			t.Fatalf("read as %d", d)
		}
	})
}
