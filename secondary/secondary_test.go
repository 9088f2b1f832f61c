package secondary_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"github.com/cenkalti/backoff/v4"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/primary"
	"github.com/twinbus/twinbus/secondary"
)

// pair is a real primary, "shop", and a namespace that stands by for it.
type pair struct {
	t       *testing.T
	primary *primary.Broker
	key     sas.Connection
	config  secondary.Config
	data    string

	ns      *namespace.Namespace
	standby *secondary.Secondary
}

func newPair(t *testing.T) *pair {
	t.Helper()
	config := brokertest.Queues("orders")
	config.Namespace = "shop"
	p := &pair{t: t, primary: brokertest.Start(t, config), data: t.TempDir()}
	var err error
	p.key, err = sas.ParseConnection(p.primary.ConnectionString())
	p.must(err)
	p.config = secondary.Config{
		Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler),
		Partners: []secondary.Partner{{Namespace: "shop", Connection: p.primary.ConnectionString()}},
	}
	p.start()
	t.Cleanup(p.stop)
	p.await("orders", nil)
	return p
}

func (p *pair) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *pair) start() {
	var err error
	p.ns, err = namespace.Open(namespace.Config{Name: "standby", Dir: p.data, Logger: p.config.Logger})
	p.must(err)
	p.standby, err = secondary.Start(p.ns, p.config)
	p.must(err)
}

func (p *pair) stop() {
	p.standby.Close()
	p.must(p.ns.Close())
}

// park parks a message in a transfer queue, with the primary's key.
func (p *pair) park(queue int, destination string) error {
	caller := p.ns.NewCaller()
	if err := caller.AddKey(p.key.KeyName, p.key.Key); err != nil {
		return err
	}
	sender, err := caller.OpenSender(entity.Address{Path: entity.TransferPath("shop", queue)}, destination)
	if err != nil {
		return err
	}
	m := message.Message{Body: message.DataBody(message.DataBody([]byte("order")))}
	m = m.Edited(message.Edits("").SetField(message.SessionID, "s").SetProperty(stream.PropertyPath, destination))
	done := make(chan error, 1)
	sender.Send(0, m.Append(nil), func(err error) { done <- err })
	return <-done
}

// await waits until parking for a destination has the given result.
func (p *pair) await(destination string, want error) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 30*time.Second)
	defer cancel()
	var got error
	_ = backoff.Retry(func() error {
		if got = p.park(0, destination); !errors.Is(got, want) {
			return errors.New("not yet")
		}
		return nil
	}, backoff.WithContext(backoff.NewConstantBackOff(5*time.Millisecond), ctx))
	if !errors.Is(got, want) {
		p.t.Fatalf("parking for %s: got %v, want %v", destination, got, want)
	}
}

func TestTheCopyFollowsThePrimary(t *testing.T) {
	p := newPair(t)
	p.await("refunds", fault.NotFound)
	if confirmed := testutil.ToFloat64(p.standby.Metrics()); confirmed != 1 {
		t.Errorf("confirmed is %v", confirmed)
	}
	manager := brokertest.Admin(t, p.primary)
	_, err := manager.CreateQueue(t.Context(), "refunds", nil)
	p.must(err)
	p.await("refunds", nil)
	_, err = manager.UpdateQueue(t.Context(), "refunds", admin.QueueProperties{Status: new(admin.EntityStatusSendDisabled)}, nil)
	p.must(err)
	p.await("refunds", fault.Disabled)
}

func TestTheCopyOutlivesARestartDuringAnOutage(t *testing.T) {
	p := newPair(t)
	p.must(p.primary.Close())
	p.await("unknown", fault.StaleCatalog)
	p.stop()
	p.start()
	p.must(p.park(0, "orders"))
	if confirmed := testutil.ToFloat64(p.standby.Metrics()); confirmed != 0 {
		t.Errorf("confirmed is %v", confirmed)
	}
}

func TestADamagedCopyIsFetchedAgain(t *testing.T) {
	p := newPair(t)
	p.stop()
	p.must(os.WriteFile(filepath.Join(p.config.Dir, "shop.catalog"), []byte("garbage"), 0o600))
	p.start()
	p.await("orders", nil)
}

func TestFewerTransferQueuesStrandNothing(t *testing.T) {
	p := newPair(t)
	p.must(p.park(7, "orders"))
	p.stop()
	p.config.TransferQueues = 2
	p.start()
	info, err := p.ns.NewCaller().AddToken("", p.key.Token("", time.Now().Add(time.Hour)))
	if err != nil || info.TransferQueues != 8 {
		t.Errorf("got %+v (%v), want the 8 queues that may hold something", info, err)
	}
	if err := p.park(8, "orders"); !errors.Is(err, fault.NotFound) {
		t.Errorf("a queue past the last: %v", err)
	}
}

func TestPartnersAreChecked(t *testing.T) {
	p := newPair(t)
	good := p.config.Partners[0]
	for want, partners := range map[string][]secondary.Partner{
		`"SHOP": every partner needs a name`:    {good, {Namespace: "SHOP", Connection: good.Connection}},
		`"standby": every partner needs a name`: {{Namespace: "standby", Connection: good.Connection}},
		"not a valid name":                      {{Namespace: "../shop", Connection: good.Connection}},
		"no Endpoint":                           {{Namespace: "shop", Connection: "nonsense"}},
	} {
		if _, err := secondary.Start(p.ns, secondary.Config{Dir: t.TempDir(), Partners: partners}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
