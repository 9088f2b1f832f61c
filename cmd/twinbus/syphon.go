package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/internal/listener"
	"github.com/twinbus/twinbus/syphon"
)

func syphonCommand() *cobra.Command {
	var (
		path    string
		drain   bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "syphon --config FILE",
		Short: "Carry parked messages home and run routes, or steer a syphon",
		Long: `Run a syphon by itself, until it is interrupted. A secondary runs one inside
by default, so this is for hosted secondaries, for extra hands, and for routes:
standing moves from a queue or subscription to another namespace. The
subcommands work on the parked messages of either kind of syphon.`,
		Example: `  twinbus syphon --config syphon.yaml
  twinbus syphon --config syphon.yaml --drain --timeout 10m
  twinbus syphon status --config secondary.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout != 0 && !drain {
				return errors.New("--timeout needs --drain")
			}
			file, err := loadSyphonFile(path)
			if err != nil {
				return err
			}
			file.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			work, err := file.jobs()
			if err != nil {
				return err
			}
			if drain {
				return work.drain(cmd, timeout)
			}
			if file.Ops != "" {
				ops, err := file.serveOps(work)
				if err != nil {
					return fmt.Errorf("%s: ops: %w", path, err)
				}
				defer ops.Close()
			}
			return work.run(cmd.Context())
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", "", "the syphon's config `file`")
	cmd.Flags().BoolVar(&drain, "drain", false, "exit once the transfer queues and the routes' sources are empty")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "with --drain, fail if that takes longer than this")
	_ = cmd.MarkFlagRequired("config")
	cmd.AddCommand(syphonControlCommands()...)
	return cmd
}

// drainSyphon fails unless every parked message is home.
func drainSyphon(ctx context.Context, out io.Writer, s *syphon.Syphon) error {
	s.Resume()
	err := s.Drain(ctx)
	destinations := s.Status().Destinations
	printDestinations(out, destinations)
	var dead int64
	for _, d := range destinations {
		dead += d.DeadLetters
	}
	if err == nil && dead > 0 {
		return fmt.Errorf(`the dead-letter queues hold %d messages; see "twinbus syphon redrive --help"`, dead)
	}
	return err
}

func (f *syphonFile) serveOps(work syphonJobs) (*listener.Listener, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	if work.parked != nil {
		registry.MustRegister(work.parked.Metrics())
		routes.Handle("/", syphon.Handler(f.guard, work.parked))
	}
	for _, route := range work.routes {
		registry.MustRegister(route.Metrics())
	}
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	// The primary's outage is what a syphon is for, and no reason to restart it.
	routes.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		if problem := work.problem(); problem != "" {
			http.Error(w, problem, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "healthy")
	})
	serving, err := f.opsTLS()
	if err != nil {
		return nil, err
	}
	return listener.Listen(listener.Config{
		Address: f.Ops, TLS: serving, AllowPlain: f.allowsPlain(), HTTP: routes, Logger: f.Logger,
		AMQP: func(conn net.Conn) { _ = conn.Close() },
	})
}
