//go:build linux

// Command bench times Twinbus beside a RabbitMQ quorum queue. Both sync every
// message before they confirm it, and one driver loads them in turn.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

type options struct {
	twinbus, cases, tools string
	runs                  int
	duration              time.Duration
	noPeer                bool
}

func main() {
	var o options
	flag.StringVar(&o.twinbus, "twinbus", "bin/twinbus", "the `binary` to time")
	flag.StringVar(&o.cases, "cases", "", "a regular `expression` that picks cases by name, such as '1 KiB|flight'")
	flag.StringVar(&o.tools, "tools", ".tools", "the `folder` for RabbitMQ and, during a run, both brokers' data")
	flag.IntVar(&o.runs, "runs", 5, "runs of each case, of which the median counts")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "how long the senders of one run send")
	flag.BoolVar(&o.noPeer, "no-peer", false, "time Twinbus alone")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := o.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context) (err error) {
	chosen, err := choose(o.cases)
	if err != nil {
		return err
	}
	if o.runs < 1 || o.duration <= 0 {
		return errors.New("-runs and -duration must be above zero")
	}
	tools, err := filepath.Abs(o.tools)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(tools, 0o755); err != nil {
		return err
	}
	// Not the system's temporary folder, which may be in memory and sync for free.
	scratch, err := os.MkdirTemp(tools, "bench-")
	if err != nil {
		return err
	}
	var running processes
	defer func() {
		running.kill()
		err = errors.Join(err, os.RemoveAll(scratch))
	}()

	twinbus, err := startTwinbus(ctx, &running, o.twinbus, scratch)
	if err != nil {
		return err
	}
	brokers := []*broker{twinbus}
	if !o.noPeer {
		rabbit, err := startRabbitMQ(ctx, &running, filepath.Join(tools, "rabbitmq"), scratch)
		if err != nil {
			return err
		}
		brokers = append(brokers, rabbit)
	}
	rows, err := o.measure(ctx, brokers, chosen)
	if err != nil {
		return err
	}
	return o.report(os.Stdout, brokers, rows)
}
