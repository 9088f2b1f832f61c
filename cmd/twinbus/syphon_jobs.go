package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/syphon"
)

// syphonJobs are all that one file asks for.
type syphonJobs struct {
	parked *syphon.Syphon // nil if there are only routes
	routes []*syphon.Route
}

func (f *syphonFile) jobs() (j syphonJobs, err error) {
	for _, config := range f.Routes {
		config.Logger = f.Logger
		route, err := syphon.NewRoute(config)
		if err != nil {
			return j, err
		}
		j.routes = append(j.routes, route)
	}
	if !f.onlyRoutes() {
		j.parked, err = syphon.New(f.Config)
	}
	return j, err
}

func (j syphonJobs) run(ctx context.Context) error {
	var routes sync.WaitGroup
	defer routes.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, route := range j.routes {
		routes.Go(func() { route.Run(ctx) })
	}
	if j.parked != nil {
		return j.parked.Run(ctx)
	}
	<-ctx.Done()
	return nil
}

// problem leaves out the trouble of one route among working ones: a restart
// would not mend its region, and would interrupt the others.
func (j syphonJobs) problem() (problem string) {
	if j.parked != nil {
		if problem = j.parked.Status().SecondaryProblem; problem != "" {
			return "cannot use the secondary: " + problem
		}
		return ""
	}
	for _, route := range j.routes {
		if problem = route.Status().SourceProblem; problem == "" {
			return ""
		}
	}
	return "cannot use any route's source: " + problem
}

// drain fails unless every message has arrived.
func (j syphonJobs) drain(cmd *cobra.Command, timeout time.Duration) error {
	ctx := cmd.Context()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%v have passed", timeout))
		defer cancel()
	}
	failures := make([]error, len(j.routes)+1)
	var routes sync.WaitGroup
	for i, route := range j.routes {
		routes.Go(func() { failures[i] = route.Drain(ctx) })
	}
	if j.parked != nil {
		failures[len(j.routes)] = drainSyphon(ctx, cmd.OutOrStdout(), j.parked)
	}
	routes.Wait()
	for i, route := range j.routes {
		failures[i] = errors.Join(failures[i], reportRoute(cmd.OutOrStdout(), route.Status()))
	}
	return errors.Join(failures...)
}

func reportRoute(out io.Writer, s syphon.RouteStatus) error {
	fmt.Fprintf(out, "%s: %d moved, %d dead-lettered\n", s.Name, s.Moved, s.DeadLettered)
	if s.Inactive > 0 {
		fmt.Fprintf(out, "%s: %d scheduled or deferred messages stay in the source\n", s.Name, s.Inactive)
	}
	if s.DeadLettered > 0 {
		return fmt.Errorf("route %q: %d messages are in the source's dead-letter queue", s.Name, s.DeadLettered)
	}
	return nil
}
