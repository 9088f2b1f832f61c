package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/primary"
)

const defaultOps = "127.0.0.1:9672"

// brokerFlags pick a broker on this machine, by its config file or its data folder.
type brokerFlags struct{ config, data string }

func (f *brokerFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.config, "config", "c", "", "the broker's config `file`")
	cmd.Flags().StringVar(&f.data, "data", "", "the broker's data `folder` (default ./"+primary.DefaultData+")")
}

func (f *brokerFlags) load() (primary.Config, error) {
	if f.config == "" {
		return primary.Config{Data: cmp.Or(f.data, primary.DefaultData), Listen: []string{primary.DefaultListen}, Ops: defaultOps}, nil
	}
	c, err := primary.LoadConfig(f.config)
	c.Data = cmp.Or(f.data, c.Data)
	return c, err
}

// arguments repeats the flags, for a command that the user may want to paste.
func (f *brokerFlags) arguments() (text string) {
	for _, flag := range [][2]string{{"config", f.config}, {"data", f.data}} {
		if value := flag[1]; value != "" {
			text += fmt.Sprintf(" --%s '%s'", flag[0], strings.ReplaceAll(value, "'", `'\''`))
		}
	}
	return text
}

type serveFlags struct {
	brokerFlags
	listen, queues          []string
	ops, entities, logLevel string
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long:  "Run a broker until it is interrupted. With no config file it listens on loopback,\nand makes a data folder and a root key. Flags override the file.\nSIGHUP reloads its keys and identity.",
		Example: `  twinbus serve --queue orders
  twinbus serve --entities Config.json
  twinbus serve --config twinbus.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd) },
	}
	f.register(cmd)
	cmd.Flags().StringArrayVar(&f.listen, "listen", nil, "`address` for clients (default "+primary.DefaultListen+")")
	cmd.Flags().StringVar(&f.ops, "ops", "", "`address` of /health and /metrics (default "+defaultOps+")")
	cmd.Flags().StringArrayVarP(&f.queues, "queue", "q", nil, "make a queue with this `name`, if there is none; may be repeated")
	cmd.Flags().StringVar(&f.entities, "entities", "", "`file` of entities: YAML, or the emulator's Config.json")
	cmd.Flags().StringVar(&f.logLevel, "log-level", "info", "`level`: debug, info, warn or error")
	return cmd
}

func (f *serveFlags) brokerConfig(cmd *cobra.Command) (primary.Config, error) {
	c, err := f.load()
	if err != nil {
		return c, err
	}
	if len(f.listen) > 0 {
		c.Listen = f.listen
	}
	if cmd.Flags().Changed("ops") {
		c.Ops = f.ops
	}
	c.Entities.File = cmp.Or(f.entities, c.Entities.File)
	c.Entities.EnsureQueues = f.queues
	c.Logger, err = newLogger(f.logLevel)
	return c, err
}

// newLogger takes the value of --log-level.
func newLogger(name string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(name)) != nil {
		return nil, fmt.Errorf("--log-level is %q; use debug, info, warn or error", name)
	}
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
}

func (f *serveFlags) serve(cmd *cobra.Command) error {
	c, err := f.brokerConfig(cmd)
	if err != nil {
		return err
	}
	reloads, stop := hangUps()
	defer stop()
	broker, err := primary.Start(c)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; choose other ports with --listen and --ops", err)
	} else if err != nil {
		return err
	}
	c.Logger.Info("ready", "namespace", cmp.Or(c.Namespace, primary.DefaultNamespace), "listen", broker.Addr(), "ops", broker.OpsAddr(), "data", c.Data)
	if len(c.Keys) == 0 && c.Logger.Enabled(cmd.Context(), slog.LevelInfo) {
		cmd.PrintErrf("\nFor the connection string:  twinbus connection-string%s\nTo send a first message:    twinbus send%[1]s --create orders hello\n\n", f.arguments())
	}
	for {
		select {
		case <-reloads:
			f.reload(broker, c.Logger)
			continue
		case <-cmd.Context().Done():
			c.Logger.Info("stopping")
		case <-broker.Done():
		}
		return broker.Close()
	}
}
