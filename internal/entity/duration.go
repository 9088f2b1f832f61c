package entity

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a span in milliseconds. Service Bus's spans can be longer than a
// [time.Duration] holds.
type Duration int64

// Common spans.
const (
	Second Duration = 1000
	Minute          = 60 * Second
	Hour            = 60 * Minute
	Day             = 24 * Hour

	// Never is .NET's longest TimeSpan, which Service Bus uses for "no limit".
	// It can be added to any Unix time in milliseconds without overflow.
	Never Duration = math.MaxInt64 / 10_000
)

const neverText = "P10675199DT2H48M5.4775807S"

var (
	isoDuration = regexp.MustCompile(`^P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?$`)
	isoUnits    = []Duration{365 * Day, 30 * Day, 7 * Day, Day, Hour, Minute, Second}
)

// ParseDuration reads an ISO 8601 duration, such as PT1M30S or P14D.
func ParseDuration(text string) (Duration, error) {
	parts := isoDuration.FindStringSubmatch(text)
	if parts == nil || text == "P" || strings.HasSuffix(text, "T") {
		return 0, fmt.Errorf("%q is not an ISO 8601 duration such as PT30S, PT5M or P14D", text)
	}
	var total float64
	for i, unit := range isoUnits {
		amount, _ := strconv.ParseFloat(parts[i+1], 64) // 0 if absent, +Inf if huge
		total += amount * float64(unit)
	}
	return Duration(math.Round(min(total, float64(Never)))), nil
}

// String writes the ISO 8601 form that Service Bus writes.
func (d Duration) String() string {
	if d >= Never {
		return neverText
	}
	text := "P"
	if d >= Day {
		text += fmt.Sprintf("%dD", d/Day)
		if d %= Day; d == 0 {
			return text
		}
	}
	text += "T"
	if d >= Hour {
		text += fmt.Sprintf("%dH", d/Hour)
	}
	if d%Hour >= Minute {
		text += fmt.Sprintf("%dM", d%Hour/Minute)
	}
	if d%Minute != 0 || d == 0 {
		text += strconv.FormatFloat(float64(d%Minute)/float64(Second), 'f', -1, 64) + "S"
	}
	return text
}

// Std converts the span, capped at the longest [time.Duration].
func (d Duration) Std() time.Duration {
	return time.Duration(min(int64(d), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}
