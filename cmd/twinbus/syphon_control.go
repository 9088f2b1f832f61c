package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/syphon"
)

// steering is one of the subcommands that act on a syphon.
type steering struct {
	targetFlags
	request syphon.Request
	json    bool
}

func syphonControlCommands() []*cobra.Command {
	var s steering
	command := func(use, short string, run func(*cobra.Command, []string) error) *cobra.Command {
		cmd := &cobra.Command{
			Use: use, Short: short, Args: cobra.NoArgs, RunE: run,
			Long: short + ".\n\nFor a syphon that runs by itself, give its file to --config. For one inside a\nsecondary, name that broker.\n\n" + connectionHelp,
		}
		s.register(cmd)
		cmd.Flags().Lookup("config").Usage = "the syphon's or the broker's config `file`"
		cmd.Flags().StringVar(&s.request.Namespace, "namespace", "", "of a broker's syphons, only the one for this `partner`")
		cmd.Flags().BoolVar(&s.json, "json", false, "print JSON")
		return cmd
	}
	steer := func(method, path string) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error { return s.steer(cmd, method, path) }
	}
	limit := command("limit RATE", "Set the most messages a second until the next restart; 0 is no limit", func(cmd *cobra.Command, args []string) (err error) {
		if s.request.Rate, err = strconv.Atoi(args[0]); err != nil {
			return fmt.Errorf("the rate must be a whole number of messages a second, not %q", args[0])
		}
		return s.steer(cmd, http.MethodPost, "/limit")
	})
	limit.Args = cobra.ExactArgs(1)
	redrive := command("redrive", "Send dead-lettered messages home again, once the cause is mended", s.redrive)
	redrive.Flags().StringVar(&s.request.Destination, "destination", "", "only those for this queue or `topic`")
	redrive.Flags().BoolVar(&s.request.TrustRevoked, "trust-revoked", false, "also those parked with a key that had been revoked")
	return []*cobra.Command{
		command("status", "Show each destination's depth, oldest age and time to drain", steer(http.MethodGet, "")),
		command("pause", "Stop sending until resumed or restarted", steer(http.MethodPost, "/pause")),
		command("resume", "Undo a pause", steer(http.MethodPost, "/resume")),
		limit, redrive,
	}
}

// find returns the syphon's own file if --config names one, and else the way to a broker.
func (s *steering) find() (*syphonFile, control.Client, error) {
	var notSyphon error
	if s.local.config != "" {
		file, err := loadSyphonFile(s.local.config)
		if err == nil && file.onlyRoutes() {
			return nil, control.Client{}, errors.New(`the file has only routes, which take no commands; watch them at /metrics on its "ops" address`)
		}
		if err == nil {
			return file, control.Client{}, nil
		}
		notSyphon = err
	}
	t, err := s.target()
	if err != nil && notSyphon != nil && err.Error() != notSyphon.Error() {
		err = fmt.Errorf("as a syphon's file: %w\nas a broker's: %w", notSyphon, err)
	}
	return nil, control.Client{Connection: t.Connection, TLS: t.tls}, err
}

func (s *steering) steer(cmd *cobra.Command, method, path string) error {
	file, client, err := s.find()
	if file != nil {
		client, err = file.client()
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), patience)
	defer cancel()
	var statuses []syphon.Status
	if err := client.Call(ctx, method, syphon.ControlPath+path, s.request, &statuses); err != nil {
		return err
	}
	if s.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(statuses)
	}
	for _, status := range statuses {
		printSyphon(cmd.OutOrStdout(), status)
	}
	return nil
}

func (s *steering) redrive(cmd *cobra.Command, _ []string) error {
	results, err := s.runRedrive(cmd.Context())
	if err != nil {
		return err
	}
	for _, r := range results {
		if r.Left > 0 {
			err = errors.New("some messages are still dead-lettered")
		}
		if !s.json {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %d delivered, %d left\n", r.Namespace, r.Delivered, r.Left)
			for _, reason := range slices.Sorted(maps.Keys(r.Reasons)) {
				fmt.Fprintf(cmd.OutOrStdout(), "%8d  %s\n", r.Reasons[reason], reason)
			}
		}
	}
	if s.json {
		return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(results))
	}
	return err
}

// runRedrive needs no running syphon if it has a syphon's file.
func (s *steering) runRedrive(ctx context.Context) (results []syphon.Redriven, err error) {
	file, client, err := s.find()
	if err != nil {
		return nil, err
	}
	if file == nil {
		err = client.Call(ctx, http.MethodPost, syphon.ControlPath+"/redrive", s.request, &results)
		return results, err
	}
	own, err := syphon.New(file.Config)
	if err != nil {
		return nil, err
	}
	result, err := own.Redrive(ctx, s.request.RedriveOptions)
	return []syphon.Redriven{result}, err
}

func printSyphon(out io.Writer, s syphon.Status) {
	state := map[bool]string{false: "running", true: "paused"}[s.Paused]
	if s.Rate > 0 {
		state += fmt.Sprintf(", limited to %d messages a second", s.Rate)
	}
	fmt.Fprintf(out, "%s: %s\n", s.Namespace, state)
	for _, problem := range [][2]string{{"use the primary", s.PrimaryProblem}, {"use the secondary", s.SecondaryProblem}, {"measure the backlog", s.SurveyProblem}} {
		if problem[1] != "" {
			fmt.Fprintf(out, "Cannot %s: %s\n", problem[0], problem[1])
		}
	}
	if s.SecondaryProblem == "" && s.SurveyProblem == "" || len(s.Destinations) > 0 {
		printDestinations(out, s.Destinations)
	}
}

func printDestinations(out io.Writer, destinations []syphon.Destination) {
	if len(destinations) == 0 {
		fmt.Fprintln(out, "No parked messages found.")
		return
	}
	span := func(seconds float64) string { return (time.Duration(seconds+0.5) * time.Second).String() }
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "DESTINATION\tDEPTH\tOLDEST\tTO DRAIN\tDELIVERED\tDEAD LETTERS\tPROBLEM")
	for _, d := range destinations {
		drain := "not draining"
		if d.DrainSeconds != nil {
			drain = span(*d.DrainSeconds)
		}
		// Whoever parked a message chose the path, which may hold anything.
		path := strconv.Quote(d.Path)
		if d.Path != "" {
			path = path[1 : len(path)-1]
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%d\t%d\t%s\n", path, d.Depth, span(d.OldestSeconds), drain, d.Delivered, d.DeadLetters, d.Problem)
	}
}
