package namespace_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

var rootKey = sas.Key{Name: "root", Primary: "root-secret", Rights: sas.AllRights}

// broker is a real namespace on a real disk.
type broker struct {
	*namespace.Namespace
	testing.TB
	config namespace.Config
	op     *namespace.Caller
}

// scenario runs a test on a fresh broker, with a clock that sleeping advances at once.
func scenario(t *testing.T, test func(b *broker)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newBroker(t, "shop", rootKey)) })
}

func newBroker(tb testing.TB, name string, keys ...sas.Key) *broker {
	tb.Helper()
	b := &broker{TB: tb, config: namespace.Config{Name: name, Dir: tb.TempDir(), Keys: keys, Logger: slog.New(slog.DiscardHandler)}}
	b.open()
	tb.Cleanup(func() { b.must(b.Close()) })
	return b
}

func (b *broker) open() {
	b.Helper()
	ns, err := namespace.Open(b.config)
	b.must(err)
	b.Namespace, b.op = ns, ns.Operator()
}

// restart stops cleanly, so the state comes back from a checkpoint.
func (b *broker) restart() {
	b.Helper()
	b.must(b.Close())
	b.open()
}

// crash goes on from a copy of the files as they are now, so the state comes
// back from the log. It needs the fake clock, to know that no write is under way.
func (b *broker) crash() {
	b.Helper()
	synctest.Wait()
	copied := b.TempDir()
	b.must(copyData(copied, b.config.Dir))
	b.must(errors.Join(b.Close(), os.RemoveAll(b.config.Dir)))
	b.config.Dir = copied
	b.open()
}

func copyData(to, from string) error {
	files, err := os.ReadDir(from)
	for _, file := range files {
		if err == nil && file.Name() != "reserve" {
			var content []byte
			if content, err = os.ReadFile(from + "/" + file.Name()); err == nil {
				err = os.WriteFile(to+"/"+file.Name(), content, 0o600)
			}
		}
	}
	return err
}

func (b *broker) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// refused checks that err is the given condition.
func (b *broker) refused(err, want error) {
	b.Helper()
	if !errors.Is(err, want) {
		b.Fatalf("got %v, want %v", err, want)
	}
}

// pass lets time go by, and whatever falls due in it happen.
func pass(d time.Duration) {
	time.Sleep(d + 200*time.Millisecond)
	synctest.Wait()
}

type setting = func(*entity.Description)

func sessions(d *entity.Description) { d.RequiresSession = true }

func forwardTo(target string) setting { return func(d *entity.Description) { d.ForwardTo = target } }

func status(s entity.Status) setting { return func(d *entity.Description) { d.Status = s } }

func (b *broker) create(kind entity.Kind, path string, rules []filter.Rule, settings ...setting) {
	b.Helper()
	d := entity.New(kind, path)
	for _, set := range settings {
		set(&d)
	}
	_, err := b.op.Create(b.Context(), d, rules)
	b.must(err)
}

func (b *broker) queue(path string, settings ...setting) {
	b.Helper()
	b.create(entity.Queue, path, nil, settings...)
}

func (b *broker) info(path string) entity.Info {
	b.Helper()
	info, err := b.op.Describe(path)
	b.must(err)
	return info
}

func (b *broker) update(path string, set setting) {
	b.Helper()
	d := b.info(path).Description
	set(&d)
	_, err := b.op.Update(b.Context(), d)
	b.must(err)
}

// with is the properties of a test message.
var with message.Edits

func encode(body string, properties message.Edits) []byte {
	m := message.Message{Body: message.DataBody([]byte(body))}
	m = m.Edited(properties)
	return m.Append(nil)
}

func inSession(id string) message.Edits { return with.SetField(message.SessionID, id) }

func dueIn(d time.Duration) message.Edits {
	return with.SetAnnotation(message.AnnotationScheduledAt, time.Now().Add(d))
}

// envelope packs messages; stamps may be nil.
func envelope(stamps *stream.Stamps, properties message.Edits, messages ...[]byte) []byte {
	var m message.Message
	for _, encoded := range messages {
		m.Body = append(m.Body, message.DataBody(encoded)...)
	}
	if stamps != nil {
		properties = properties.SetProperty(stream.PropertyStamps, stamps.Append(nil))
	}
	m = m.Edited(properties)
	return m.Append(nil)
}

func transfer(s *namespace.Sender, format uint32, payload []byte) error {
	done := make(chan error, 1)
	s.Send(format, payload, func(err error) { done <- err })
	return <-done
}

func (b *broker) try(path string, format uint32, payload []byte) error {
	s, err := b.op.OpenSender(entity.ParseAddress(path), "")
	if err != nil {
		return err
	}
	return transfer(s, format, payload)
}

func (b *broker) send(path, body string, properties message.Edits) {
	b.Helper()
	b.must(b.try(path, 0, encode(body, properties)))
}

func (b *broker) node(path string) namespace.Node { return b.op.Node(entity.ParseAddress(path)) }

func (b *broker) receiver(path string) *namespace.Receiver {
	b.Helper()
	r, err := b.op.OpenReceiver(entity.ParseAddress(path), namespace.PeekLock)
	b.must(err)
	return r
}

func (b *broker) accept(path, session string) *namespace.Receiver {
	b.Helper()
	r, err := b.op.AcceptSession(b.Context(), entity.ParseAddress(path), &session, namespace.PeekLock)
	b.must(err)
	return r
}

// ended is a context that asks only for what is ready.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (b *broker) take(r *namespace.Receiver, limit int) []message.Delivery {
	b.Helper()
	deliveries, err := r.Take(ended(), limit)
	b.must(err)
	return deliveries
}

func settle(r *namespace.Receiver, d message.Delivery, outcome namespace.Outcome, edits message.Edits) error {
	done := make(chan error, 1)
	r.Settle(namespace.Settlement{Token: d.LockToken, Outcome: outcome, Edits: edits}, func(err error) { done <- err })
	return <-done
}

func (b *broker) peek(path string) []message.Delivery {
	b.Helper()
	deliveries, err := b.node(path).Peek(0, 250, nil)
	b.must(err)
	return deliveries
}

// received is a delivery as a client would read it.
func received(d message.Delivery) *message.Message { return new(message.View(d.Append(nil))) }

func text(value codec.Raw) string {
	content, _ := value.Text()
	return string(content)
}

// summary lists bodies, each with its reason if it is a dead letter.
func summary(deliveries []message.Delivery) string {
	var parts []string
	for _, d := range deliveries {
		m := received(d)
		part := fmt.Sprintf("%.20s", m.Data()[0])
		if reason := text(m.Application.Get(message.PropertyDeadLetterReason)); reason != "" {
			part += ":" + reason
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

func (b *broker) expect(deliveries []message.Delivery, want string) {
	b.Helper()
	if got := summary(deliveries); got != want {
		b.Fatalf("got %s, want %s", cmp.Or(got, "nothing"), cmp.Or(want, "nothing"))
	}
}

func (b *broker) holds(path, want string) {
	b.Helper()
	b.expect(b.peek(path), want)
}
