package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/chaos"
)

const demoStory = `Two regions start on this machine, each a real broker. An application sends
orders without pause. Then the primary is killed, and the orders are parked in
the secondary. When the primary is back, the syphon carries them home.`

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch an application keep sending while its region dies",
		Long:  demoStory + "\n\nIt takes about a quarter of a minute, and leaves nothing behind.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s := chaos.NewScenario("demo")
			s.Duration = 11 * time.Second
			s.Load.Senders, s.Load.Sessions, s.Load.Rate = 1, 16, 2000
			s.Faults = []chaos.Fault{{Kind: chaos.Kill, At: 3 * time.Second, For: 4 * time.Second}}
			s.Expect.MinFailovers = 1

			screen := newScreen(cmd.OutOrStdout())
			screen.begin("Twinbus demo", demoStory)
			report, err := chaos.Run(cmd.Context(), s, chaos.Options{Watch: screen.watch})
			if screen.end(report); err != nil {
				return err
			}
			if !report.Passed {
				return fmt.Errorf("the demo failed: %s", strings.Join(report.Broken(), ", "))
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), "The primary died, and every order arrived, once and in order.\n"+
				"Next: \"twinbus drill\" lists harder tests, and \"twinbus serve\" runs a broker.\n")
			return err
		},
	}
}
