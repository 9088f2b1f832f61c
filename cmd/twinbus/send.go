package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

const (
	// These bound the bodies that can gather while a batch is being sent.
	readAhead      = 1024
	readAheadBytes = 256 << 20
)

type sendFlags struct {
	targetFlags
	session, id, subject, contentType string
	properties                        []string
	delay                             time.Duration
	lines, create                     bool
}

func sendCommand() *cobra.Command {
	var f sendFlags
	cmd := &cobra.Command{
		Use:   "send QUEUE|TOPIC [BODY...]",
		Short: "Send messages",
		Long:  "Send each BODY as a message or, with none, standard input.\n" + connectionHelp,
		Example: `  twinbus send --create orders "two coffees"
  twinbus send events --subject paid -p region=eu < order.json
  twinbus send orders --lines < orders.jsonl`,
		Args: needsEntity(cobra.ArbitraryArgs),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0], args[1:]) },
	}
	f.register(cmd)
	cmd.Flags().BoolVar(&f.create, "create", false, "make the queue if it does not exist")
	cmd.Flags().BoolVar(&f.lines, "lines", false, "send each line of the input that is not blank")
	cmd.Flags().StringVarP(&f.session, "session", "s", "", "session `id`")
	cmd.Flags().StringVar(&f.id, "id", "", "message `id`, for a single message")
	cmd.Flags().StringVar(&f.subject, "subject", "", "subject, also called label")
	cmd.Flags().StringVar(&f.contentType, "content-type", "", "content `type`")
	cmd.Flags().StringArrayVarP(&f.properties, "property", "p", nil, "text property, as `name=value`; may be repeated")
	cmd.Flags().DurationVar(&f.delay, "delay", 0, "hold the messages back for this long, such as 90s")
	return cmd
}

// needsEntity is for a command whose first argument names an entity.
func needsEntity(rest cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return fmt.Errorf("name a queue, as in %q", cmd.CommandPath()+" orders")
		}
		return rest(cmd, args)
	}
}

func (f *sendFlags) run(cmd *cobra.Command, path string, bodies []string) error {
	ctx := cmd.Context()
	template, err := f.template(len(bodies))
	if err != nil {
		return err
	}
	broker, err := f.target()
	if err != nil {
		return err
	}
	batches := batcher{template: template}
	send := func() error {
		conn, session, err := broker.dial(ctx, path)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := batches.attach(ctx, session, path); err != nil {
			return err
		}
		return f.feed(ctx, &batches, bodies, cmd.InOrStdin())
	}
	if err = send(); errors.Is(err, fault.NotFound) && batches.link == nil { // so no input has been read
		if !f.create {
			return fmt.Errorf("there is no queue or topic %q; add --create to make a queue", path)
		}
		if err = broker.createQueue(ctx, path, f.session != ""); err == nil {
			err = send()
		}
	}
	if err != nil {
		return fmt.Errorf("send to %s%s: %w", path, after(batches.sent), err)
	}
	cmd.PrintErrf("Sent %s to %s.\n", countMessages(batches.sent), path)
	return nil
}

// createQueue makes a queue, unless someone else just has.
func (t target) createQueue(ctx context.Context, name string, sessions bool) error {
	ctx, cancel := patiently(ctx)
	defer cancel()
	err := control.Client{Connection: t.Connection, TLS: t.tls}.CreateQueue(ctx, name, control.Queue{RequiresSession: sessions})
	if errors.Is(err, fault.AlreadyExists) {
		return nil
	}
	return err
}

// after says how far a failed command got.
func after(done int) string {
	if done == 0 {
		return ""
	}
	return ", after " + countMessages(done)
}

func countMessages(n int) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

func (f *sendFlags) template(bodies int) (m amqp.Message, err error) {
	switch {
	case f.lines && bodies > 0:
		return m, errors.New("--lines reads standard input, so give no BODY")
	case f.id != "" && (f.lines || bodies > 1):
		return m, errors.New("--id is for a single message: a queue that detects duplicates would drop the rest")
	}
	optional := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	m.Properties = &amqp.MessageProperties{GroupID: optional(f.session), Subject: optional(f.subject), ContentType: optional(f.contentType)}
	if f.id != "" {
		m.Properties.MessageID = f.id
	}
	if f.delay > 0 {
		m.Annotations = amqp.Annotations{message.AnnotationScheduledAt: time.Now().Add(f.delay)}
	}
	m.ApplicationProperties = map[string]any{}
	for _, pair := range f.properties {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return m, fmt.Errorf("--property is %q; write name=value", pair)
		}
		m.ApplicationProperties[name] = value
	}
	return m, nil
}

// feed sends the arguments or, with none, the input.
func (f *sendFlags) feed(ctx context.Context, to *batcher, arguments []string, input io.Reader) error {
	if len(arguments) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprintln(os.Stderr, "Reading standard input; end with Ctrl-D.")
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	bodies := make(chan []byte, min(readAhead, readAheadBytes/to.limit))
	var readErr error
	go func() { // a read of standard input cannot be interrupted, so a failed run does not wait for this
		defer close(bodies)
		readErr = f.read(arguments, input, to.limit, func(body []byte) bool {
			select {
			case bodies <- body:
				return true
			case <-reading.Done():
				return false
			}
		})
	}()
	if err := to.sendAll(ctx, bodies); err != nil {
		return err
	}
	return cmp.Or(readErr, ctx.Err())
}

func (f *sendFlags) read(arguments []string, input io.Reader, limit int, yield func([]byte) bool) error {
	switch {
	case len(arguments) > 0:
		for _, body := range arguments {
			if !yield([]byte(body)) {
				break
			}
		}
		return nil
	case f.lines:
		lines := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, limit)
		for lines.Scan() {
			if line := lines.Bytes(); len(bytes.TrimSpace(line)) > 0 && !yield(bytes.Clone(line)) {
				break
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return tooLarge(limit)
		}
		return lines.Err()
	}
	body, err := io.ReadAll(io.LimitReader(input, int64(limit)+1)) // one byte more than fits is refused
	if err == nil {
		yield(body)
	}
	return err
}
