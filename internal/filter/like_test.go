package filter

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestLikeAgreesWithRegularExpressions(t *testing.T) {
	meanings := map[string]string{"a": "a", "b": "b", "é": "é", "%": ".*", "_": ".", "!%": "%", "!_": "_", "!!": "!"}
	rapid.Check(t, func(rt *rapid.T) {
		var written, regular string
		for _, part := range rapid.SliceOfN(rapid.SampledFrom([]string{"%", "a", "_", "b", "é", "!%", "!_", "!!"}), 0, 7).Draw(rt, "pattern") {
			written, regular = written+part, regular+meanings[part]
		}
		reference := regexp.MustCompile("^" + regular + "$")
		for _, subject := range rapid.SliceOfN(rapid.StringOfN(rapid.SampledFrom([]rune("aaabbé%_!")), 0, 8, -1), 30, 30).Draw(rt, "subjects") {
			got := verdict(t, "s LIKE '"+written+"' ESCAPE '!'", nil, newMessage("", Values{"s": subject}))
			if want := fmt.Sprint(reference.MatchString(subject)); got != want {
				rt.Fatalf("%q LIKE %q: got %s, want %s", subject, written, got, want)
			}
		}
	})
}

func TestLikeHasBoundedCost(t *testing.T) {
	m := newMessage("", Values{"s": strings.Repeat("a", 32_000)})
	for written, want := range map[string]string{
		strings.Repeat("%a", 400) + "%b%":      "false",
		"%a_b%":                                "false",
		"%" + strings.Repeat("a_", 400) + "b%": "it takes too long",
	} {
		if got := verdict(t, "s LIKE '"+written+"'", nil, m); !strings.HasPrefix(got, want) {
			t.Errorf("%.20s: got %s, want %s", written, got, want)
		}
	}
}
