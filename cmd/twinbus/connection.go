package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
	"github.com/twinbus/twinbus/primary"
)

const connectionVariable = "TWINBUS_CONNECTION_STRING"

// patience is how long a broker gets to answer one request.
const patience = 30 * time.Second

const connectionHelp = `The broker is the one that the flags name, else the one in
$` + connectionVariable + `, else the one started in this folder.`

func connectionStringCommand() *cobra.Command {
	var (
		broker    brokerFlags
		key, host string
		secure    bool
	)
	cmd := &cobra.Command{
		Use:   "connection-string",
		Short: "Print the connection string of a broker on this machine",
		Long:  "Print the connection string of a broker on this machine. It holds a secret key.",
		Example: `  twinbus connection-string
  twinbus connection-string --config twinbus.yaml --key shop --host bus.example.com:5671`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := broker.load()
			if err != nil {
				return err
			}
			local, err := localConnection(c, key)
			if err != nil {
				return err
			}
			local.Host, local.Plain = cmp.Or(host, local.Host), local.Plain && !secure && host == ""
			_, err = fmt.Fprintln(cmd.OutOrStdout(), local.Reveal())
			return err
		},
	}
	broker.register(cmd)
	cmd.Flags().StringVar(&key, "key", "", "`name` of a key in the config (default: the first with Manage)")
	cmd.Flags().StringVar(&host, "host", "", "`host:port` by which other machines reach the broker; implies --tls")
	cmd.Flags().BoolVar(&secure, "tls", false, "use TLS, even on loopback")
	return cmd
}

// target is a broker, and the means to get in.
type target struct {
	sas.Connection
	tls *tls.Config
}

func localConnection(c primary.Config, key string) (sas.Connection, error) {
	text, err := c.ConnectionString(key)
	if errors.Is(err, fs.ErrNotExist) {
		return sas.Connection{}, fmt.Errorf(`no broker has made a key in %s; run "twinbus serve" first, or name the broker with --config or --data`, c.Data)
	} else if err != nil {
		return sas.Connection{}, err
	}
	return sas.ParseConnection(text)
}

func (f *brokerFlags) target() (t target, err error) {
	c, err := f.load()
	if err != nil {
		return t, err
	}
	if t.Connection, err = localConnection(c, ""); err == nil && !t.Plain {
		t.tls, err = c.TLSConfig()
	}
	return t, err
}

// targetFlags pick a broker anywhere. None takes a secret, as arguments are public.
type targetFlags struct {
	local              brokerFlags
	connectionFile, ca string
}

func (f *targetFlags) register(cmd *cobra.Command) {
	f.local.register(cmd)
	cmd.Flags().StringVar(&f.connectionFile, "connection-file", "", "`file` that holds a connection string")
	cmd.Flags().StringVar(&f.ca, "ca", "", "PEM `file` to trust with that connection string")
	cmd.MarkFlagsMutuallyExclusive("connection-file", "config")
	cmd.MarkFlagsMutuallyExclusive("connection-file", "data")
}

func (f *targetFlags) target() (target, error) {
	source, text := "$"+connectionVariable, os.Getenv(connectionVariable)
	switch {
	case f.connectionFile != "":
		content, err := os.ReadFile(f.connectionFile)
		if err == nil {
			content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
		}
		if err != nil {
			return target{}, err
		}
		source, text = f.connectionFile, string(content)
	case text == "" || f.local != brokerFlags{}:
		return f.local.target()
	}
	connection, err := sas.ParseConnection(text)
	if err != nil {
		return target{}, fmt.Errorf("%s: %w", source, err)
	}
	trusting, err := trust.File(f.ca)
	return target{connection, trusting}, err
}

// dial connects, and proves the key for path.
func (t target) dial(ctx context.Context, path string) (*remote.Conn, *amqp.Session, error) {
	conn, err := remote.Dial(ctx, remote.Config{Connection: t.Connection, TLS: t.tls})
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return nil, nil, fmt.Errorf("%w; name the broker's CA file with --ca", err)
	} else if err != nil {
		return nil, nil, err
	}
	var session *amqp.Session
	if _, err = conn.Authorize(ctx, path); err == nil {
		session, err = conn.NewSession(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, session, nil
}

// patiently waits for a broker's answer even if the user interrupts, so that
// the counts which a command reports are true.
func patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), patience)
}
