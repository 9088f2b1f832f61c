package chaos

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twinbus/twinbus/chaos/ledger"
)

//go:embed report.html
var reportPage string

// WriteHTML writes one page that needs no other file and runs no script.
func WriteHTML(w io.Writer, reports ...*Report) error {
	page, err := template.New("report").Funcs(template.FuncMap{"timeline": drawTimeline, "seconds": seconds}).Parse(reportPage)
	if err != nil {
		return err
	}
	return page.Execute(w, reports)
}

func seconds(at ledger.Millis) string { return fmt.Sprintf("%.2f s", time.Duration(at).Seconds()) }

// drawing is a timeline, with every position as a percentage of its chart.
type drawing struct {
	Rows   []faultRow
	Bands  []band
	Ticks  []mark
	Moves  []mark
	Charts []chart
}

type faultRow struct {
	Text  string
	Bands []band
}

type band struct{ Left, Width float64 }

type mark struct {
	Left       float64
	Kind, Text string
}

type chart struct {
	Title, Top, Middle string
	Lines              []line
}

type line struct{ Name, Points string }

type series struct {
	name  string
	value func(ledger.Sample) float64
}

func drawTimeline(r *Report) (d drawing) {
	x := func(at ledger.Millis) float64 { return math.Round(1e4*float64(at)/float64(max(r.Duration, 1))) / 100 }
	rows := map[string]int{}
	for _, f := range r.Faults {
		if _, known := rows[f.Text]; !known {
			rows[f.Text] = len(d.Rows)
			d.Rows = append(d.Rows, faultRow{Text: f.Text})
		}
		b, row := band{x(f.From), x(f.To - f.From)}, &d.Rows[rows[f.Text]]
		row.Bands, d.Bands = append(row.Bands, b), append(d.Bands, b)
	}
	for _, e := range r.Events {
		if e.Kind == "failover" || e.Kind == "failback" {
			d.Moves = append(d.Moves, mark{x(e.At), e.Kind, e.Text})
		}
	}
	const mostTicks = 12
	every := ledger.Millis(roundUp(max(float64(r.Duration)/mostTicks, float64(time.Second))))
	for at := ledger.Millis(0); at < r.Duration; at += every {
		d.Ticks = append(d.Ticks, mark{Left: x(at), Text: fmt.Sprintf("%.0f s", time.Duration(at).Seconds())})
	}

	step := time.Second.Seconds()
	if len(r.Timeline) > 1 {
		step = time.Duration(r.Timeline[1].At).Seconds()
	}
	rates := []series{
		{"acknowledged", func(s ledger.Sample) float64 { return float64(s.Acknowledged) / step }},
		{"delivered", func(s ledger.Sample) float64 { return float64(s.Delivered) / step }},
	}
	if r.SendErrors > 0 {
		rates = append(rates, series{"failed", func(s ledger.Sample) float64 { return float64(s.SendErrors) / step }})
	}
	d.Charts = []chart{
		drawChart("Messages a second (square-root scale)", r.Timeline, x, 2, rates...),
		drawChart("Longest send, in milliseconds", r.Timeline, x, 1, series{"latency", func(s ledger.Sample) float64 { return s.LongestSend.Float() }}),
		drawChart("Backlog: acknowledged, and not yet delivered", r.Timeline, x, 1, series{"backlog", func(s ledger.Sample) float64 { return float64(s.Backlog) }}),
	}
	return d
}

// drawChart plots the root'th root of each value, so that a burst need not flatten all else.
func drawChart(title string, samples []ledger.Sample, x func(ledger.Millis) float64, root float64, all ...series) chart {
	top := 1.0
	for _, s := range all {
		for _, sample := range samples {
			top = max(top, s.value(sample))
		}
	}
	top = roundUp(top)
	c := chart{Title: title, Top: strconv.FormatFloat(top, 'f', -1, 64), Middle: strconv.FormatFloat(top/math.Pow(2, root), 'f', -1, 64)}
	for _, s := range all {
		var points strings.Builder
		for _, sample := range samples {
			fmt.Fprintf(&points, "%v,%.1f ", x(sample.At), 100-100*math.Pow(s.value(sample)/top, 1/root))
		}
		c.Lines = append(c.Lines, line{s.name, points.String()})
	}
	return c
}

// roundUp returns the least of 1, 2, 5, 10, 20 and so on that is not below n.
func roundUp(n float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(n)))
	for _, multiple := range []float64{1, 2, 5} {
		if n <= multiple*unit {
			return multiple * unit
		}
	}
	return 10 * unit
}
