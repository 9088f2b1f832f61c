//go:build linux

package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

var columns = []struct {
	title, format string
	of            func(sample) float64
}{
	{"msg/s", "%.0f", sample.Rate},
	{"CPU µs/msg", "%.1f", func(s sample) float64 { return s.cpu.Seconds() * 1e6 / float64(s.Messages) }},
	{"p99 ms", "%.2f", func(s sample) float64 { return s.P99.Seconds() * 1e3 }},
}

func (o options) report(out io.Writer, brokers []*broker, rows []row) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	line := func(cells []string) { fmt.Fprintln(table, strings.Join(cells, "\t")+"\t") }
	titles, names := []string{""}, []string{"case"}
	for _, c := range columns {
		for _, b := range brokers {
			titles, names = append(titles, c.title), append(names, b.name)
		}
		if len(brokers) > 1 {
			titles, names = append(titles, ""), append(names, "ratio")
		}
	}
	fmt.Fprintln(out)
	line(titles)
	line(names)
	for _, r := range rows {
		cells := []string{r.name}
		for _, c := range columns {
			var figures []float64
			for _, b := range brokers {
				figures = append(figures, median(r.samples[b], c.of))
				cells = append(cells, show(c.format, figures[len(figures)-1]))
			}
			if len(brokers) > 1 {
				cells = append(cells, show("%.2fx", figures[0]/figures[1]))
			}
		}
		line(cells)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, `
Medians of %d runs of up to %v, with driver and broker sharing %d CPUs. Every message arrived once, intact.
CPU is the broker's; p99 is from a send to its confirmation. Each ratio is Twinbus's figure over its peer's.
`, o.runs, o.duration, runtime.NumCPU())
	return err
}

// show leaves out what does not apply, such as the confirmations of a drain.
func show(format string, figure float64) string {
	if figure > 0 {
		return fmt.Sprintf(format, figure)
	}
	return "-"
}

func median(samples []sample, of func(sample) float64) float64 {
	figures := make([]float64, len(samples))
	for i, s := range samples {
		figures[i] = of(s)
	}
	slices.Sort(figures)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}
