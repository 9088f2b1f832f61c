package amqpfront_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	goamqp "github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/front/amqpfront"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/sas"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Each key's secret is its name with this after it.
const secretSuffix = "-secret-for-tests"

func key(name string, rights sas.Rights) sas.Key {
	return sas.Key{Name: name, Primary: sas.Secret(name + secretSuffix), Rights: rights}
}

// broker is a real namespace on a real disk. Clients reach it through pipes, so
// that locks, schedules and tokens can run out in a synctest bubble's time.
type broker struct {
	*testing.T
	ctx      context.Context
	front    *amqpfront.Server
	operator *namespace.Caller
	sdk      *sb.Client // with every right
}

func scenario(t *testing.T, name string, play func(b *broker)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			logger := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
			ns := must(namespace.Open(namespace.Config{Name: "shop", Dir: t.TempDir(), Logger: logger, Keys: []sas.Key{
				key("root", sas.AllRights), key("send", sas.Send), key("listen", sas.Listen),
			}}))
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			b := &broker{T: t, ctx: ctx, front: amqpfront.New(ns, logger), operator: ns.Operator()}
			t.Cleanup(func() {
				cancel()
				b.front.Shutdown(context.WithoutCancel(ctx))
				b.ok(ns.Close())
			})
			b.sdk = b.client("root")
			play(b)
		})
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (b *broker) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// equal compares what the two print as.
func (b *broker) equal(what string, got, want any) {
	b.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// refused checks that an SDK's error carries the condition, or has the code that stands for it.
func (b *broker) refused(err error, want fault.Condition) {
	b.Helper()
	codes := map[fault.Condition]sb.Code{
		fault.Unauthorized: sb.CodeUnauthorizedAccess, fault.NotFound: sb.CodeNotFound,
		fault.LockLost: sb.CodeLockLost, fault.Timeout: sb.CodeTimeout,
	}
	if coded, ok := errors.AsType[*sb.Error](err); ok && coded.Code == codes[want] {
		return
	}
	if err == nil || !strings.Contains(err.Error(), string(want)) {
		b.Fatalf("got %v, want %s", err, want)
	}
}

func (b *broker) dial() net.Conn {
	serverSide, clientSide := net.Pipe()
	go b.front.Serve(serverSide)
	return clientSide
}

func (b *broker) client(keyName string) *sb.Client {
	return b.connect("SharedAccessKeyName=" + keyName + ";SharedAccessKey=" + keyName + secretSuffix)
}

func (b *broker) connect(credential string) *sb.Client {
	client := must(sb.NewClientFromConnectionString("Endpoint=sb://shop.test/;"+credential, &sb.ClientOptions{
		NewWebSocketConn: func(context.Context, sb.NewWebSocketConnArgs) (net.Conn, error) { return b.dial(), nil },
		RetryOptions:     sb.RetryOptions{MaxRetries: -1},
	}))
	b.Cleanup(func() { _ = client.Close(context.WithoutCancel(b.ctx)) })
	return client
}

// plain is a session of a generic client, which signs in with SASL PLAIN.
func (b *broker) plain(keyName string) *goamqp.Session {
	conn := must(goamqp.NewConn(b.ctx, b.dial(), &goamqp.ConnOptions{SASLType: goamqp.SASLTypePlain(keyName, keyName+secretSuffix)}))
	b.Cleanup(func() { _ = conn.Close() })
	return must(conn.NewSession(b.ctx, nil))
}

type setting = func(*entity.Description)

func withSessions(d *entity.Description) { d.RequiresSession = true }

func (b *broker) create(kind entity.Kind, path string, rules []filter.Rule, settings ...setting) {
	d := entity.New(kind, path)
	for _, set := range settings {
		set(&d)
	}
	must(b.operator.Create(b.ctx, d, rules))
}

func (b *broker) update(path string, set setting) {
	d := must(b.operator.Describe(path)).Description
	set(&d)
	must(b.operator.Update(b.ctx, d))
}

// queue creates the queue "q", and returns a sender to it.
func (b *broker) queue(settings ...setting) *sb.Sender {
	b.create(entity.Queue, "q", nil, settings...)
	return b.sender("q")
}

func (b *broker) sender(path string) *sb.Sender { return must(b.sdk.NewSender(path, nil)) }

func (b *broker) receiver(path string) *sb.Receiver {
	return must(b.sdk.NewReceiverForQueue(path, nil))
}

func (b *broker) deadLetters() *sb.Receiver {
	return must(b.sdk.NewReceiverForQueue("q", &sb.ReceiverOptions{SubQueue: sb.SubQueueDeadLetter}))
}

func text(body string) *sb.Message { return &sb.Message{Body: []byte(body)} }

func (b *broker) send(s *sb.Sender, bodies ...string) {
	b.Helper()
	for _, body := range bodies {
		b.ok(s.SendMessage(b.ctx, text(body), nil))
	}
}

type source interface {
	ReceiveMessages(context.Context, int, *sb.ReceiveMessagesOptions) ([]*sb.ReceivedMessage, error)
}

func bodiesOf(messages []*sb.ReceivedMessage) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// expect receives exactly these bodies. With none, it checks that nothing comes for a second.
func (b *broker) expect(from source, bodies ...string) []*sb.ReceivedMessage {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Second)
	defer cancel()
	messages, err := from.ReceiveMessages(ctx, max(len(bodies), 1), nil)
	if !errors.Is(err, context.DeadlineExceeded) {
		b.ok(err)
	}
	b.equal("received", bodiesOf(messages), bodies)
	return messages
}

func (b *broker) holds(path string, messages int) {
	b.Helper()
	synctest.Wait()
	b.equal("messages in "+path, must(b.operator.Describe(path)).Messages(), messages)
}
