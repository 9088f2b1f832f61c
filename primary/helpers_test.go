package primary_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// bounded turns a hang into a failure.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// site is a folder with a config file, from which brokers start one after another.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) site { return site{t, t.TempDir()} }

func (s site) write(name, text string) string {
	path := filepath.Join(s.dir, name)
	check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s site) config(text string) (primary.Config, error) {
	config, err := primary.LoadConfig(s.write("twinbus.yaml", text))
	if err == nil && config.Listen[0] == primary.DefaultListen {
		config.Listen = nil
	}
	return config, err
}

func (s site) start(text string) *primary.Broker {
	s.t.Helper()
	return brokertest.Start(s.t, must(s.config(text)))
}

// refusal is why a broker will not start, without the folder's name.
func (s site) refusal(text string) string {
	s.t.Helper()
	config, err := s.config(text)
	if err == nil {
		var broker *primary.Broker
		if broker, err = primary.Start(config); err == nil {
			s.t.Fatal("it started", broker.Close())
		}
	}
	return strings.ReplaceAll(err.Error(), s.dir+string(filepath.Separator), "")
}

func send(ctx context.Context, client *azservicebus.Client, path string, messages ...*azservicebus.Message) error {
	sender := must(client.NewSender(path, nil))
	defer sender.Close(ctx)
	for _, m := range messages {
		if err := sender.SendMessage(ctx, m, nil); err != nil {
			return err
		}
	}
	return nil
}

func text(body string) *azservicebus.Message { return &azservicebus.Message{Body: []byte(body)} }

// peek lists the bodies that a queue or subscription holds.
func peek(ctx context.Context, client *azservicebus.Client, path string) (bodies []string) {
	receiver := must(client.NewReceiverForQueue(path, nil))
	defer receiver.Close(ctx)
	for _, m := range must(receiver.PeekMessages(ctx, 100, nil)) {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

func get(url string) (status int, body string, err error) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}
