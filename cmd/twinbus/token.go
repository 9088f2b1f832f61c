package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/sas"
)

type tokenFlags struct {
	targetFlags
	key                     string
	rights                  []string
	life                    time.Duration
	namespace, asConnection bool
}

func tokenCommand() *cobra.Command {
	var f tokenFlags
	cmd := &cobra.Command{
		Use:   "token ENTITY",
		Short: "Make an expiring token for a device or a web page",
		Long: `Make a token for a queue, topic or subscription, to send as an Authorization
header. It has those of --rights that the key which signs it has too. Nothing
is sent to the broker.

` + connectionHelp,
		Example: `  twinbus token orders --config twinbus.yaml --rights send --expires 24h
  twinbus token events/subscriptions/audit --connection-string`,
		Args: cobra.MaximumNArgs(1),
		RunE: f.run,
	}
	f.register(cmd)
	cmd.Flags().StringVar(&f.key, "key", "", "`name` of a key in the config (default: the first with Manage)")
	cmd.Flags().StringSliceVar(&f.rights, "rights", []string{"send", "listen"}, "what the token may do: a `list` of send, listen and manage")
	cmd.Flags().DurationVar(&f.life, "expires", time.Hour, "how long the token lasts")
	cmd.Flags().BoolVar(&f.namespace, "all-entities", false, "cover the whole namespace, in place of ENTITY")
	cmd.Flags().BoolVar(&f.asConnection, "connection-string", false, "print a connection string that holds the token, for an SDK")
	cmd.MarkFlagsMutuallyExclusive("key", "connection-file")
	return cmd
}

func (f *tokenFlags) run(cmd *cobra.Command, args []string) error {
	if f.namespace == (len(args) == 1) {
		return errors.New("name the entity that the token is for, or else give --all-entities")
	}
	var path string
	if !f.namespace {
		address := entity.ParseAddress(args[0])
		if err := entity.CheckAny(address.Path); err != nil {
			return err
		}
		path = address.String()
	}
	if f.life < time.Second {
		return fmt.Errorf("--expires is %v; it must be at least 1s", f.life)
	}
	rights, err := sas.ParseRights(f.rights)
	if err != nil {
		return fmt.Errorf("--rights: %w", err)
	} else if rights == 0 {
		return errors.New("--rights is empty; use manage, send or listen")
	}
	signer, err := f.signer()
	if err != nil {
		return err
	}
	if signer.Signature != "" {
		return errors.New("the connection string holds a token, and only a key can sign another")
	}
	signer.Signature = signer.Token(sas.Limit(path, rights), time.Now().Add(f.life))
	text := string(signer.Signature)
	if f.asConnection {
		text = signer.Reveal()
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}

func (f *tokenFlags) signer() (sas.Connection, error) {
	if f.key == "" {
		t, err := f.target()
		return t.Connection, err
	}
	c, err := f.local.load()
	if err != nil {
		return sas.Connection{}, err
	}
	return localConnection(c, f.key)
}
