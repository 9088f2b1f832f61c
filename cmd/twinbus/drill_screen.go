package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/twinbus/twinbus/chaos"
)

// Terminal styles.
const (
	styleBold, styleFaint           = "1", "2"
	styleRed, styleGreen, styleGold = "31", "32", "33"
)

var eventStyles = map[string]string{"fault": styleRed, "error": styleRed, "failover": styleGold, "healed": styleGreen, "failback": styleGreen}

var regionStates = map[chaos.Kind]string{chaos.Kill: "dead", chaos.Freeze: "frozen"}

// screen shows a drill as it happens: a line for each event and, on a terminal,
// a panel beneath them that is drawn again and again.
type screen struct {
	out          io.Writer
	live, colour bool
	numbers      *message.Printer

	panelLines int
	backlogs   []int
	lastTotals time.Duration
}

func newScreen(out io.Writer) *screen {
	file, isFile := out.(*os.File)
	live := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &screen{out: out, live: live, colour: live && os.Getenv("NO_COLOR") == "", numbers: message.NewPrinter(language.English)}
}

func (s *screen) paint(style, text string) string {
	if !s.colour || style == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (s *screen) begin(title, about string) {
	s.backlogs, s.lastTotals = nil, 0
	fmt.Fprintf(s.out, "%s\n%s\n\n", s.paint(styleBold, title), wrap(about, 0))
}

func (s *screen) watch(p chaos.Progress) {
	var frame strings.Builder
	frame.WriteString(s.erasePanel())
	for _, e := range p.Events {
		fmt.Fprintf(&frame, "%s  %s\n", s.paint(styleFaint, clock(time.Duration(e.At))), s.paint(eventStyles[e.Kind], wrap(e.Text, 9)))
	}
	if s.live {
		panel := s.panel(p)
		s.panelLines = len(panel)
		// With wrapping off, a narrow terminal cannot upset the count of lines.
		frame.WriteString("\x1b[?7l" + strings.Join(panel, "\n") + "\n\x1b[?7h")
	} else if p.Elapsed-s.lastTotals >= 2*time.Second {
		s.lastTotals = p.Elapsed
		fmt.Fprintf(&frame, "%s  %s\n", clock(p.Elapsed), s.totals(p))
	}
	_, _ = io.WriteString(s.out, frame.String())
}

func clock(d time.Duration) string { return fmt.Sprintf("%5.1f s", d.Seconds()) }

func (s *screen) erasePanel() (control string) {
	if s.panelLines > 0 {
		control = fmt.Sprintf("\x1b[%dA\x1b[J", s.panelLines)
	}
	s.panelLines = 0
	return control
}

func (s *screen) totals(p chaos.Progress) string {
	return s.numbers.Sprintf("sent %d · received %d · waiting %d · errors %d", p.Acknowledged, p.Delivered, p.Lost, p.SendErrors)
}

func (s *screen) panel(p chaos.Progress) []string {
	region := func(name string, inUse bool) string {
		road, state := s.paint(styleFaint, "╌╌╌╌╌╌╌╌"), s.paint(styleGreen, "● up        ")
		if inUse {
			// A dot that travels along the road shows that messages do.
			dot := int(p.Elapsed/(100*time.Millisecond)) % 7
			road = strings.Repeat("━", dot) + "●" + strings.Repeat("━", 6-dot) + "▶"
		}
		if i := slices.IndexFunc(p.Faults, func(f chaos.Fault) bool { return f.Target == name }); i >= 0 {
			state = s.paint(styleRed, fmt.Sprintf("✕ %-10s", cmp.Or(regionStates[p.Faults[i].Kind], string(p.Faults[i].Kind))))
		}
		return fmt.Sprintf("%s %-9s  %s", road, name, state)
	}
	var syphon string
	if p.Parking > 0 && len(p.Faults) == 0 {
		syphon = s.paint(styleGold, "  ▲ the syphon carries them home")
	}
	return []string{
		"",
		"  senders ┳" + region("primary", p.Parking < p.Senders) + "  waiting " + s.paint(styleGold, s.sparkline(p.Lost)),
		"          ┗" + region("secondary", p.Parking > 0) + syphon,
		"",
		s.paint(styleFaint, clock(p.Elapsed)) + "  " + s.totals(p),
	}
}

// sparkline draws the last few seconds of the backlog.
func (s *screen) sparkline(backlog int) string {
	const width, stride, calm = 24, 4, 200
	bars := []rune("▁▂▃▄▅▆▇█")
	s.backlogs = append(s.backlogs, backlog)
	if len(s.backlogs) > width*stride {
		s.backlogs = s.backlogs[stride:]
	}
	top := max(slices.Max(s.backlogs), calm)
	var line []rune
	for samples := range slices.Chunk(s.backlogs, stride) {
		line = append(line, bars[slices.Max(samples)*(len(bars)-1)/top])
	}
	return string(line)
}

// end takes the panel away, and prints the counts and verdicts if there are any.
func (s *screen) end(r *chaos.Report) {
	fmt.Fprintln(s.out, s.erasePanel())
	if r == nil {
		return
	}
	for _, row := range [][]any{
		{"acknowledged", r.Acknowledged, "lost", r.Lost, "send errors", r.SendErrors},
		{"delivered", r.Delivered, "duplicated", r.Duplicated, "outcome unknown", r.Unknown},
		{"redelivered", r.Redelivered, "reordered", r.Reordered, "longest send", r.LongestSend.String()},
	} {
		_, _ = s.numbers.Fprintf(s.out, "  %-12s %9d     %-10s %7d     %-15s %9v\n", row...)
	}
	fmt.Fprintln(s.out)
	for _, c := range r.Checks {
		sign := map[chaos.Verdict]string{chaos.Held: s.paint(styleGreen, "✓"), chaos.Broken: s.paint(styleRed, "✗"), chaos.NotPromised: "-"}[c.Verdict]
		if c.Verdict != chaos.Held {
			c.Detail = string(c.Verdict) + ": " + c.Detail
		}
		fmt.Fprintf(s.out, "  %s %-13s %s\n", sign, c.Name, wrap(c.Detail, 18))
	}
	fmt.Fprintln(s.out)
}

func (s *screen) scope(r *chaos.Report) {
	fmt.Fprintln(s.out, s.paint(styleFaint, "  Not tested:"))
	for _, caveat := range r.NotTested {
		fmt.Fprintln(s.out, s.paint(styleFaint, "  - "+wrap(caveat, 4)))
	}
	verdict := s.paint(styleGreen, "PASSED")
	if !r.Passed {
		verdict = s.paint(styleRed, "FAILED")
	}
	fmt.Fprintf(s.out, "\n%s %s in %v\n\n", verdict, r.Name, r.Duration)
}

// wrap breaks text that starts at a column into lines that end by the 80th.
func wrap(text string, column int) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && column+len(lines[last])+len(word) < 80 {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n"+strings.Repeat(" ", column))
}
