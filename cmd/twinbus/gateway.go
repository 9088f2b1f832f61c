package main

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/georouter/gateway"
)

// heapFloor is memory that is never touched, and only spaces the collector's
// runs. A gateway keeps so little that large messages would bring hundreds a second.
const heapFloor = 32 << 20

func gatewayCommand() *cobra.Command {
	var file, logLevel string
	cmd := &cobra.Command{
		Use:   "gateway --config FILE",
		Short: "Give any SDK failover between two regions",
		Long: `Run a gateway until it is interrupted. A client that names it in place of its
broker goes on sending while that broker's region is down. The file holds no keys:

  namespace: shop-eu
  listen: [127.0.0.1:5673]
  primary: amqp://127.0.0.1:5672
  secondary: amqp://127.0.0.1:5682`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := gateway.LoadConfig(file)
			if err != nil {
				return err
			}
			if c.Logger, err = newLogger(logLevel); err != nil {
				return err
			}
			defer runtime.KeepAlive(make([]byte, heapFloor))
			g, err := gateway.Start(c)
			if err != nil {
				return err
			}
			c.Logger.Info("ready", "namespace", c.Namespace, "listen", g.Addr(), "ops", g.OpsAddr())
			<-cmd.Context().Done()
			c.Logger.Info("stopping")
			return g.Close()
		},
	}
	cmd.Flags().StringVarP(&file, "config", "c", "", "the gateway's config `file`")
	cmd.Flags().StringVar(&logLevel, "log-level", "info", "`level`: debug, info, warn or error")
	_ = cmd.MarkFlagRequired("config") // it has just been defined
	return cmd
}
