package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/georouter"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/trust"
)

func lookupCommand() *cobra.Command {
	var (
		query        lookup.Query
		position, ca string
		asJSON       bool
	)
	cmd := &cobra.Command{
		Use:   "lookup [URL]...",
		Short: "Ask a router which regions to use, and why",
		Long:  "Ask routers which regions to use, and why. The default is http://" + georouter.DefaultListen + ".",
		RunE: func(cmd *cobra.Command, routers []string) error {
			if position != "" {
				query.Position = new(lookup.Position)
				if err := query.Position.UnmarshalText([]byte(position)); err != nil {
					return err
				}
			}
			if len(routers) == 0 {
				routers = []string{"http://" + georouter.DefaultListen}
			}
			trusting, err := trust.File(ca)
			if err != nil {
				return err
			}
			client, err := lookup.NewClient(routers, trusting)
			if err != nil {
				return err
			}
			defer client.Close()
			answer, err := client.Lookup(cmd.Context(), query)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(answer)
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "RANK\tREGION\tNAMESPACE\tENDPOINTS\tWHY")
			for i, r := range answer.Allowed() {
				rank := "-"
				if i < len(answer.Regions) {
					rank = fmt.Sprint(i + 1)
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", rank, r.Name, r.Namespace, strings.Join(r.Endpoints, " "), r.Why)
			}
			for _, r := range answer.Excluded {
				fmt.Fprintf(table, "-\t%s\t\t\t%s\n", r.Name, r.Why)
			}
			return table.Flush()
		},
	}
	cmd.Flags().StringVar(&query.Namespace, "namespace", "", "rank only the regions that serve this `namespace`")
	cmd.Flags().StringVar(&query.Current, "current", "", "the `region` in use")
	cmd.Flags().StringVar(&position, "position", "", "rank for a client at this `latitude,longitude`")
	cmd.Flags().StringVar(&ca, "ca", "", "PEM `file` to trust")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the router's answer as JSON")
	return cmd
}
