// Package brokertest gives tests a broker, in their own process or in another,
// and the stock SDK's clients for it. Everything ends with the test.
package brokertest

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/primary"
)

// Broker is a [primary.Broker] or a [Process].
type Broker interface {
	ConnectionString() string
	TLSConfig() *tls.Config
}

// Start starts a broker in this process. Unless config says otherwise, it has a
// new data folder and a free port, and its warnings go to the test's output.
func Start(tb testing.TB, config primary.Config) *primary.Broker {
	tb.Helper()
	config.Data = cmp.Or(config.Data, tb.TempDir())
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	broker, err := primary.Start(config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := broker.Close(); err != nil {
			tb.Error(err)
		}
	})
	return broker
}

// Queues is the config of a broker that has these plain queues.
func Queues(names ...string) (config primary.Config) {
	for _, name := range names {
		config.Entities.Queues = append(config.Entities.Queues, primary.Queue{Name: name})
	}
	return config
}

// Client returns a messaging client that never retries, so that no fault hides.
func Client(tb testing.TB, broker Broker) *azservicebus.Client {
	tb.Helper()
	client, err := azservicebus.NewClientFromConnectionString(broker.ConnectionString(), &azservicebus.ClientOptions{
		TLSConfig:    broker.TLSConfig(),
		RetryOptions: azservicebus.RetryOptions{MaxRetries: -1},
	})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		Outwait(tb, func() { _ = client.Close(ctx) }) // the test may have killed the broker
	})
	return client
}

// Admin returns an admin client that never retries.
func Admin(tb testing.TB, broker Broker) *admin.Client {
	tb.Helper()
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: broker.TLSConfig()}}
	tb.Cleanup(web.CloseIdleConnections)
	options := new(admin.ClientOptions)
	options.Transport, options.Retry.MaxRetries = web, -1
	client, err := admin.NewClientFromConnectionString(broker.ConnectionString(), options)
	if err != nil {
		tb.Fatal(err)
	}
	return client
}

// Outwait waits for calls into the SDK whose contexts end, and gives up on any
// that outlast that by far, as one may when its broker has been killed under it.
// It logs every goroutine's stack then, to show where the call is stuck.
func Outwait(tb testing.TB, wait func()) {
	tb.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
	case <-time.After(15 * time.Second):
		tb.Log("giving up on a call into the SDK that ignores its context")
		_ = pprof.Lookup("goroutine").WriteTo(tb.Output(), 1)
	}
}
