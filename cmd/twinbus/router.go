package main

import (
	"fmt"
	"log/slog"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/georouter"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/primary"
)

func routerCommand() *cobra.Command {
	var path, logLevel string
	cmd := &cobra.Command{
		Use:   "router --config FILE",
		Short: "Send clients to the nearest healthy region, by HTTP lookup and DNS",
		Example: `  twinbus router --config router.yaml
  twinbus router lookup --namespace shop-eu
  twinbus router drain --config eu-west.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var level slog.Level
			if level.UnmarshalText([]byte(logLevel)) != nil {
				return fmt.Errorf("--log-level is %q; use debug, info, warn or error", logLevel)
			}
			c, err := georouter.LoadConfig(path)
			if err != nil {
				return err
			}
			c.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			router, err := georouter.Start(c)
			if err != nil {
				return err
			}
			c.Logger.Info("ready", "listen", router.Addr(), "dns", router.DNSAddr(), "gossip", router.GossipAddr(), "ops", router.OpsAddr())
			<-cmd.Context().Done()
			return router.Close()
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", "", "the router's config `file`")
	cmd.Flags().StringVar(&logLevel, "log-level", "info", "`level`: debug, info, warn or error")
	_ = cmd.MarkFlagRequired("config")
	cmd.AddCommand(
		lookupCommand(),
		drainCommand("drain", true, "Have routers send nobody to a broker's region", "The region is draining, and still serves whoever comes."),
		drainCommand("undrain", false, "Let routers offer a broker's region again", "The region is not draining."),
		&cobra.Command{
			Use: "keygen", Short: "Print a new gossip key", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), gossip.NewKey())
				return err
			},
		},
	)
	return cmd
}

func drainCommand(name string, draining bool, short, done string) *cobra.Command {
	var broker targetFlags
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		Long: short + ".\nThis needs a Manage key, and outlasts a restart.\n\n" + connectionHelp,
		RunE: func(cmd *cobra.Command, _ []string) error {
			t, err := broker.target()
			if err != nil {
				return err
			}
			ctx, cancel := patiently(cmd.Context())
			defer cancel()
			change := primary.Drain{Draining: draining}
			if err := (control.Client{Connection: t.Connection, TLS: t.tls}).Call(ctx, http.MethodPost, primary.DrainPath, change, &change); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), done)
			return err
		},
	}
	broker.register(cmd)
	return cmd
}
