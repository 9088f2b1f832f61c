package gateway_test

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/georouter/gateway"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the scenarios mostly wait; a flag that is given still wins
	goleak.VerifyTestMain(m)
}

const (
	namespace = "shop-eu"
	// patience is how long a test waits for what should take a moment.
	patience = 30 * time.Second
)

var (
	dead   = impair.Effect{Reset: true, Refuse: true}
	frozen = impair.Effect{HoldInbound: true, HoldOutbound: true}
)

// world is two real brokers and a gateway. Everything reaches the primary
// through one proxy, so that an outage cuts off the syphon too.
type world struct {
	testing.TB
	ctx                    context.Context
	primary, secondary     *primary.Broker
	toPrimary, toSecondary *impair.Proxy
	gateway                *gateway.Gateway
}

type setup func(*world, *primary.Config, *gateway.Config)

func secretOf(key string) string { return "the secret of " + key }

func newWorld(tb testing.TB, setups ...setup) *world {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	tb.Cleanup(cancel)
	w := &world{TB: tb, ctx: ctx}
	first := primary.Config{Namespace: namespace, Entities: primary.Entities{
		Queues: []primary.Queue{{Name: "orders"}, {Name: "other"}, {Name: "sessions", RequiresSession: true}},
		Topics: []primary.Topic{{Name: "events", Subscriptions: []primary.Subscription{{Name: "audit"}}}},
	}}
	for _, right := range []string{"manage", "send", "listen"} {
		first.Keys = append(first.Keys, primary.Key{Name: right, Key: secretOf(right), Rights: []string{right}})
	}
	quiet := slog.New(slog.DiscardHandler)
	config := gateway.Config{Namespace: namespace, Ops: "0", Logger: slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))}
	for _, change := range setups {
		change(w, &first, &config)
	}
	w.primary = brokertest.Start(tb, first)
	w.toPrimary = w.proxy(w.primary)
	w.secondary = brokertest.Start(tb, primary.Config{
		Namespace: "shop-us", TransferQueues: primary.TransferQueues{Count: 1}, Logger: quiet,
		SecondaryFor: []primary.Partner{{Namespace: namespace, Connection: at(w.toPrimary.Addr(), "manage").ConnectionString()}},
	})
	w.toSecondary = w.proxy(w.secondary)
	if first.Stamps == nil {
		w.awaitCatalog()
	}
	if config.Routers == nil {
		config.Primary, config.Secondary = "amqp://"+w.toPrimary.Addr(), "amqp://"+w.toSecondary.Addr()
	}
	w.gateway = must(gateway.Start(config))
	tb.Cleanup(func() { w.ok(w.gateway.Close()) })
	return w
}

func (w *world) proxy(to *primary.Broker) *impair.Proxy {
	p := must(impair.NewProxy(w.ctx, to.Addr()))
	w.Cleanup(p.Close)
	return p
}

// awaitCatalog waits until the secondary knows the primary's keys.
func (w *world) awaitCatalog() {
	conn := must(remote.Dial(w.ctx, remote.Config{Connection: at(w.secondary.Addr(), "manage").Connection}))
	defer conn.Close()
	w.eventually(func() error { return second(conn.Authorize(w.ctx, "")) })
}

// outage cuts the primary off, and waits until the gateway has noticed.
func (w *world) outage() (end func()) {
	w.awaitMetric(`twinbus_gateway_region_up{region="primary"} 1`)
	end = w.toPrimary.Apply(dead)
	w.awaitMetric(`twinbus_gateway_region_up{region="primary"} 0`)
	return end
}

// door is a connection string, as a [brokertest.Broker].
type door struct {
	sas.Connection
	trust *tls.Config
}

func at(host, key string) door {
	return door{Connection: sas.Connection{Host: host, KeyName: key, Key: sas.Secret(secretOf(key)), Plain: true}}
}

func (d door) ConnectionString() string { return d.Reveal() }
func (d door) TLSConfig() *tls.Config   { return d.trust }

// sdk is the stock SDK, with retries off, pointed at the gateway.
func (w *world) sdk(key string) *azservicebus.Client {
	return brokertest.Client(w, at(w.gateway.Addr(), key))
}

func (w *world) sender(key, path string) *azservicebus.Sender {
	return must(w.sdk(key).NewSender(path, nil))
}

func (w *world) send(s *azservicebus.Sender, bodies ...string) {
	w.Helper()
	for _, body := range bodies {
		w.ok(s.SendMessage(w.ctx, &azservicebus.Message{Body: []byte(body)}, nil))
	}
}

type source interface {
	ReceiveMessages(context.Context, int, *azservicebus.ReceiveMessagesOptions) ([]*azservicebus.ReceivedMessage, error)
}

func (w *world) take(r source, count int) (taken []*azservicebus.ReceivedMessage) {
	w.Helper()
	for len(taken) < count {
		more, err := r.ReceiveMessages(w.ctx, count-len(taken), nil)
		w.ok(err)
		taken = append(taken, more...)
	}
	return taken
}

func bodiesOf(messages []*azservicebus.ReceivedMessage) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// holds waits until a queue at home holds exactly these bodies, scheduled ones included.
func (w *world) holds(path string, want ...string) {
	w.Helper()
	r := must(brokertest.Client(w, w.primary).NewReceiverForQueue(path, nil))
	w.eventually(func() error {
		found, err := r.PeekMessages(w.ctx, 250, &azservicebus.PeekMessagesOptions{FromSequenceNumber: new(int64(1))})
		if got := bodiesOf(found); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("%s holds %q, want %q", path, got, want)
		}
		return err
	})
}

func (w *world) request(method, url, token, body string, headers ...string) (*http.Response, string) {
	w.Helper()
	r := must(http.NewRequestWithContext(w.ctx, method, url, strings.NewReader(body)))
	if r.Close = true; token != "" {
		r.Header.Set("Authorization", token)
	}
	for pair := range slices.Chunk(headers, 2) {
		r.Header[pair[0]] = pair[1:]
	}
	response, err := http.DefaultClient.Do(r)
	w.ok(err)
	defer response.Body.Close()
	return response, string(must(io.ReadAll(response.Body)))
}

func (w *world) status(method, path, token, body string) int {
	w.Helper()
	response, _ := w.request(method, "http://"+w.gateway.Addr()+path, token, body) //nolint:bodyclose // request has
	return response.StatusCode
}

func (w *world) awaitMetric(line string) {
	w.Helper()
	w.eventually(func() error {
		if _, text := w.request("GET", "http://"+w.gateway.OpsAddr()+"/metrics", "", ""); !strings.Contains(text, line+"\n") { //nolint:bodyclose // request has
			_, ours, _ := strings.Cut(text, "twinbus_gateway")
			return fmt.Errorf("no %s in %s", line, ours)
		}
		return nil
	})
}

func tokenFor(key, path string, life time.Duration) string {
	return string(sas.Sign("sb://anywhere/"+path, key, sas.Secret(secretOf(key)), time.Now().Add(life)))
}

func (w *world) eventually(holds func() error) {
	w.Helper()
	deadline := time.Now().Add(patience)
	for err := holds(); err != nil; err = holds() {
		if time.Now().After(deadline) {
			w.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) refused(err error, words string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		w.Fatalf("got %v, want an error with %q", err, words)
	}
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func scenario(t *testing.T, name string, play func(*world), setups ...setup) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		play(newWorld(t, setups...))
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }
