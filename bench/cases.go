//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/load"
)

const (
	connections = 4
	window      = 256
	patience    = time.Minute
	// A run stops early at either of these, to bound the disk and memory that it takes.
	maxBytes    = 1 << 30
	maxMessages = 2_000_000
)

// A scenario is steps that leave the queue empty. Only a named step is reported.
type scenario struct {
	size  int
	steps []step
}

type step struct {
	name                       string
	senders, receivers, window int
}

func sendThenDrain(size int, label string) scenario {
	return scenario{size, []step{{"send " + label, connections, 0, window}, {"drain " + label, 0, connections, window}}}
}

var (
	both      = scenario{1 << 10, []step{{"send and receive 1 KiB", connections, connections, window}}}
	scenarios = []scenario{
		sendThenDrain(1<<10, "1 KiB"),
		both,
		{1 << 10, []step{{"one in flight", 1, 0, 1}, {"", 0, connections, window}}},
		sendThenDrain(128, "128 B"),
		sendThenDrain(64<<10, "64 KiB"),
	}
)

func choose(pattern string) ([]scenario, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-cases: %w", err)
	}
	var chosen []scenario
	var names []string
	for _, s := range scenarios {
		s.steps = slices.Clone(s.steps)
		for i := range s.steps {
			if name := s.steps[i].name; name != "" && !wanted.MatchString(name) {
				names, s.steps[i].name = append(names, name), ""
			}
		}
		if slices.ContainsFunc(s.steps, func(s step) bool { return s.name != "" }) {
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-cases matches none of %q", names)
	}
	return chosen, nil
}

// A sample is one run of one step on one broker.
type sample struct {
	load.Result
	cpu time.Duration // the server's
}

// A row is one step's samples, for each broker.
type row struct {
	name    string
	samples map[*broker][]sample
}

func (o options) measure(ctx context.Context, brokers []*broker, chosen []scenario) (rows []row, err error) {
	for _, b := range brokers {
		if _, err := both.play(ctx, b, brokers, min(o.duration, time.Second)); err != nil {
			return nil, fmt.Errorf("warm %s up: %w", b.name, err)
		}
	}
	for _, s := range chosen {
		first := len(rows)
		for _, step := range s.steps {
			rows = append(rows, row{step.name, map[*broker][]sample{}})
		}
		for run := range o.runs {
			for _, b := range brokers { // in turn, so that the machine's moods fall on both
				samples, err := s.play(ctx, b, brokers, o.duration)
				if err != nil {
					return nil, fmt.Errorf("%s, %s: %w", b.name, s.steps[0].name, err)
				}
				for i, got := range samples {
					if r := rows[first+i]; r.name != "" {
						r.samples[b] = append(r.samples[b], got)
						fmt.Fprintf(os.Stderr, "%s, run %d of %d, %s: %.0f/s\n", r.name, run+1, o.runs, b.name, got.Rate())
					}
				}
			}
		}
	}
	return slices.DeleteFunc(rows, func(r row) bool { return r.name == "" }), nil
}

func (s scenario) play(ctx context.Context, b *broker, all []*broker, duration time.Duration) (samples []sample, err error) {
	ledger := load.NewLedger(s.size, min(maxBytes/int64(s.size), maxMessages))
	for _, step := range s.steps {
		before, err := b.cpu()
		if err != nil {
			return nil, err
		}
		plan := load.Plan{Senders: step.senders, Receivers: step.receivers, Window: step.window, Duration: duration, Patience: patience}
		result, err := load.Run(ctx, b.target, plan, ledger)
		if err != nil {
			return nil, err
		}
		// Work that a broker puts off counts as its own, and does not slow the next step.
		if err := awaitQuiet(ctx, all); err != nil {
			return nil, err
		}
		after, err := b.cpu()
		if err != nil {
			return nil, err
		}
		samples = append(samples, sample{result, after - before})
	}
	return samples, nil
}

// awaitQuiet waits a few seconds at most for the brokers to go idle.
func awaitQuiet(ctx context.Context, brokers []*broker) error {
	const glance, idle, glances = 200 * time.Millisecond, 20 * time.Millisecond, 25
	for i, last := 0, -time.Hour; i < glances && ctx.Err() == nil; i++ {
		var total time.Duration
		for _, b := range brokers {
			used, err := b.cpu()
			if err != nil {
				return err
			}
			total += used
		}
		if total-last <= idle {
			break
		}
		last = total
		time.Sleep(glance)
	}
	return ctx.Err()
}
