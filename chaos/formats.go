package chaos

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"strings"
	"time"
)

// WriteJSON writes one report as an object. Several go under "drills", beside "passed".
func WriteJSON(w io.Writer, reports ...*Report) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	if len(reports) == 1 {
		return encoder.Encode(reports[0])
	}
	all := struct {
		Passed bool      `json:"passed"`
		Drills []*Report `json:"drills"`
	}{true, reports}
	for _, r := range reports {
		all.Passed = all.Passed && r.Passed
	}
	return encoder.Encode(all)
}

type junitSuite struct {
	Name      string      `xml:"name,attr"`
	Tests     int         `xml:"tests,attr"`
	Failures  int         `xml:"failures,attr"`
	Skipped   int         `xml:"skipped,attr"`
	Time      float64     `xml:"time,attr"`
	Timestamp string      `xml:"timestamp,attr"`
	Cases     []junitCase `xml:"testcase"`
	Output    string      `xml:"system-out"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
}

// WriteJUnit writes a test suite for each report, with a test case for each check.
func WriteJUnit(w io.Writer, reports ...*Report) error {
	var document struct {
		XMLName xml.Name     `xml:"testsuites"`
		Suites  []junitSuite `xml:"testsuite"`
	}
	for _, r := range reports {
		suite := junitSuite{
			Name: r.Name, Tests: len(r.Checks), Time: time.Duration(r.Duration).Round(time.Millisecond).Seconds(),
			Timestamp: r.Started.Format("2006-01-02T15:04:05"),
			Output:    "Tested:\n" + strings.Join(r.Tested, "\n") + "\n\nNot tested:\n" + strings.Join(r.NotTested, "\n"),
		}
		for _, check := range r.Checks {
			c := junitCase{Name: check.Name, Class: "drill." + r.Name, Output: check.Detail}
			switch check.Verdict {
			case Broken:
				c.Failure = &junitNote{check.Detail}
				suite.Failures++
			case NotPromised:
				c.Skipped = &junitNote{"not promised in this scenario"}
				suite.Skipped++
			case Held:
			}
			suite.Cases = append(suite.Cases, c)
		}
		document.Suites = append(document.Suites, suite)
	}
	text, err := xml.MarshalIndent(document, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	}
	return err
}
