// Command twinbus runs a Twinbus broker and the tools that go with it.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	// The first signal ends the command's context; a second ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "twinbus:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "twinbus",
		Short: "Twinbus is a message broker that keeps taking messages when a region goes down.",
		Example: `  twinbus demo
  twinbus serve --queue orders
  twinbus send orders "two coffees"
  twinbus receive orders`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	root.AddCommand(
		serveCommand(),
		connectionStringCommand(),
		tokenCommand(),
		sendCommand(),
		receiveCommand(),
		demoCommand(),
		drillCommand(),
		keeperCommand(),
		syphonCommand(),
		gatewayCommand(),
		routerCommand(),
	)
	return root
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return build.Main.Version
	}
	return "unknown"
}
