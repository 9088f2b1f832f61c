package main

import (
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
)

type receiveFlags struct {
	targetFlags
	subscription, session                 string
	count                                 int
	wait                                  time.Duration
	follow, allSessions, deadLetter, json bool
}

func receiveCommand() *cobra.Command {
	var f receiveFlags
	cmd := &cobra.Command{
		Use:   "receive QUEUE|TOPIC",
		Short: "Print messages and remove them",
		Long:  "Print each message's body on a line, and then remove the message. It stops\nwhen none is left.\n" + connectionHelp,
		Example: `  twinbus receive orders --count 1
  twinbus receive events --subscription audit --follow
  twinbus receive orders --dead-letter --json > failed.jsonl`,
		Args: needsEntity(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.register(cmd)
	cmd.Flags().StringVar(&f.subscription, "subscription", "", "`name` of the topic's subscription")
	cmd.Flags().IntVarP(&f.count, "count", "n", 0, "stop after `n` messages")
	cmd.Flags().DurationVar(&f.wait, "wait", time.Second, "stop when no message comes for this long")
	cmd.Flags().BoolVarP(&f.follow, "follow", "f", false, "keep waiting for messages")
	cmd.Flags().StringVarP(&f.session, "session", "s", "", "read the session with this `id`")
	cmd.Flags().BoolVar(&f.allSessions, "all-sessions", false, "read every session, one after another")
	cmd.Flags().BoolVar(&f.deadLetter, "dead-letter", false, "read the dead-letter queue")
	cmd.Flags().BoolVar(&f.json, "json", false, "print each whole message as a line of JSON")
	cmd.MarkFlagsMutuallyExclusive("session", "all-sessions", "dead-letter")
	cmd.MarkFlagsMutuallyExclusive("wait", "follow")
	return cmd
}

func (f *receiveFlags) run(cmd *cobra.Command, path string) error {
	if cmd.Flags().Changed("count") && f.count < 1 || f.wait <= 0 {
		return errors.New("--count and --wait must be above zero")
	}
	if f.subscription != "" {
		path = entity.SubscriptionPath(path, f.subscription)
	}
	if f.deadLetter {
		path = entity.Address{Path: path, Subqueue: entity.DeadLetters}.String()
	}
	broker, err := f.target()
	if err != nil {
		return err
	}
	conn, session, err := broker.dial(cmd.Context(), path)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A closed pipe must be an error, so that what was not written can be given back.
	signal.Ignore(syscall.SIGPIPE)
	d := drain{receiveFlags: f, conn: conn, amqp: session, path: path, out: cmd.OutOrStdout()}
	if err := remote.Translate(d.run(cmd.Context())); err != nil {
		return fmt.Errorf("receive from %s%s: %w%s", path, after(d.received), err, f.advice(err))
	}
	cmd.PrintErrf("Received %s from %s.\n", countMessages(d.received), path)
	return nil
}

func (f *receiveFlags) advice(err error) string {
	if errors.Is(err, fault.NotAllowed) && f.session == "" && !f.allSessions {
		return " (a topic needs --subscription; sessions need --session or --all-sessions)"
	}
	return ""
}
