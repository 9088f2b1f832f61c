package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/chaos"
	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/trust"
)

type drillFlags struct {
	all, show         bool
	seed              uint64
	json, junit, html string
	logs, deployment  string
}

// deploymentFile is what --deployment reads.
type deploymentFile struct {
	Primary   string `yaml:"primary" config:"required,nonzero"`
	Secondary string `yaml:"secondary" config:"required,nonzero"`
	CA        string `yaml:"ca" config:"path"`
}

func drillCommand() *cobra.Command {
	var f drillFlags
	cmd := &cobra.Command{
		Use:   "drill [NAME|FILE]...",
		Short: "Break a region on purpose, and check every promise",
		Long: `Run disaster-recovery drills, and exit 0 only if every promise held. A drill
builds two regions of its own unless --deployment names running ones. With no
arguments, list the built-in drills.`,
		Example: `  twinbus drill crash --html report.html
  twinbus drill --all --junit drills.xml
  twinbus drill --show flap > mine.yaml && twinbus drill mine.yaml`,
		ValidArgs: chaos.Builtins(),
		RunE:      f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "run every built-in drill")
	flags.BoolVar(&f.show, "show", false, "print a built-in drill's YAML, to start your own from")
	flags.Uint64Var(&f.seed, "seed", 0, "use this `number` in place of the scenario's seed")
	flags.StringVar(&f.json, "json", "", "write a JSON report to this `file` (- for standard output)")
	flags.StringVar(&f.junit, "junit", "", "write a JUnit report to this `file`")
	flags.StringVar(&f.html, "html", "", "write an HTML report to this `file`")
	flags.StringVar(&f.logs, "logs", "", "keep the regions' logs in this `folder`")
	flags.StringVar(&f.deployment, "deployment", "", "drill the running brokers in this `file`; faults strike ALL their clients")
	cmd.MarkFlagsMutuallyExclusive("all", "deployment")
	cmd.MarkFlagsMutuallyExclusive("logs", "deployment")
	return cmd
}

// keeperCommand is the process that a drill leaves to clear up should it be killed.
func keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use: chaos.KeeperCommand, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return chaos.Keep(cmd.InOrStdin(), args[0]) },
	}
}

func (f *drillFlags) run(cmd *cobra.Command, names []string) error {
	if f.all {
		names = append(chaos.Builtins(), names...)
	}
	if len(names) == 0 {
		return listDrills(cmd.OutOrStdout())
	}
	if f.show {
		return showDrill(cmd.OutOrStdout(), names)
	}
	// Every mistake that can be found now is found before anything is broken.
	scenarios := make([]chaos.Scenario, len(names))
	for i, name := range names {
		var err error
		if scenarios[i], err = chaos.LoadScenario(name); err != nil {
			return err
		}
		if cmd.Flags().Changed("seed") {
			scenarios[i].Seed = f.seed
		}
	}
	deployment, err := f.loadDeployment()
	if err != nil {
		return err
	}
	if f.json != "" && (f.json == f.junit || f.json == f.html) || f.html != "" && f.html == f.junit {
		return errors.New("each report needs a file of its own")
	}
	out := cmd.OutOrStdout()
	for path := range f.reportFiles() {
		if path == "-" {
			out = cmd.ErrOrStderr()
		} else if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return fmt.Errorf("cannot write the report %s: %w", path, err)
		}
	}

	reports, err := f.runAll(cmd.Context(), newScreen(out), scenarios, deployment)
	for path, write := range f.reportFiles() {
		err = errors.Join(err, saveReport(cmd.OutOrStdout(), path, write, reports))
	}
	return err
}

// runAll goes on after a drill that fails, and stops at one that cannot be carried out.
func (f *drillFlags) runAll(ctx context.Context, screen *screen, scenarios []chaos.Scenario, deployment *chaos.Deployment) (reports []*chaos.Report, err error) {
	for _, s := range scenarios {
		options := chaos.Options{Deployment: deployment, Watch: screen.watch}
		if f.logs != "" {
			options.Logs = filepath.Join(f.logs, filepath.Base(s.Name))
		}
		screen.begin(fmt.Sprintf("Drill %s, seed %d", s.Name, s.Seed), s.About)
		report, breakdown := chaos.Run(ctx, s, options)
		if screen.end(report); report != nil {
			screen.scope(report)
			reports = append(reports, report)
			if !report.Passed {
				err = errors.Join(err, fmt.Errorf("drill %s failed: %s", s.Name, strings.Join(report.Broken(), ", ")))
			}
		} else {
			reports = append(reports, chaos.Unfinished(s, breakdown))
		}
		if breakdown != nil {
			return reports, errors.Join(err, fmt.Errorf("drill %s: %w", s.Name, breakdown))
		}
	}
	return reports, err
}

func (f *drillFlags) loadDeployment() (*chaos.Deployment, error) {
	if f.deployment == "" {
		return nil, nil
	}
	var file deploymentFile
	if err := config.Load(f.deployment, &file); err != nil {
		return nil, err
	}
	trusting, err := trust.File(file.CA)
	return &chaos.Deployment{Primary: file.Primary, Secondary: file.Secondary, TLS: trusting}, err
}

type reportWriter = func(io.Writer, ...*chaos.Report) error

func (f *drillFlags) reportFiles() map[string]reportWriter {
	files := map[string]reportWriter{f.json: chaos.WriteJSON, f.junit: chaos.WriteJUnit, f.html: chaos.WriteHTML}
	delete(files, "")
	return files
}

func saveReport(stdout io.Writer, path string, write reportWriter, reports []*chaos.Report) error {
	if path == "-" {
		return write(stdout, reports...)
	}
	var text bytes.Buffer
	if err := write(&text, reports...); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o666)
}

func listDrills(out io.Writer) error {
	for _, name := range chaos.Builtins() {
		s, err := chaos.LoadScenario(name)
		if err != nil {
			return err
		}
		summary, _, _ := strings.Cut(s.About, ". ")
		fmt.Fprintf(out, "%-17s %s\n", name, wrap(strings.TrimSuffix(summary, "."), 18))
	}
	_, err := fmt.Fprintln(out, "\nTry: twinbus drill crash")
	return err
}

func showDrill(out io.Writer, names []string) error {
	text := chaos.BuiltinText(names[0])
	if text == nil || len(names) > 1 {
		return fmt.Errorf("--show takes one of %s", strings.Join(chaos.Builtins(), ", "))
	}
	_, err := out.Write(text)
	return err
}
