package primary_test

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/drillpoint"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

// access is a broker as reached with another connection string.
type access struct {
	brokertest.Broker
	connection sas.Connection
}

func (a access) ConnectionString() string { return a.connection.Reveal() }

func changed(broker brokertest.Broker, change func(*sas.Connection)) access {
	a := access{broker, must(sas.ParseConnection(broker.ConnectionString()))}
	change(&a.connection)
	return a
}

func withKey(broker brokertest.Broker, name string, secret sas.Secret) access {
	return changed(broker, func(c *sas.Connection) { c.KeyName, c.Key = name, secret })
}

func TestTheRootKeyIsRandomPrivateStableAndNeverLogged(t *testing.T) {
	var log bytes.Buffer
	config := brokertest.Queues("q")
	config.Data, config.Logger = t.TempDir(), slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	keyOf := func(config primary.Config) sas.Secret {
		broker := brokertest.Start(t, config)
		defer broker.Close()
		check(send(bounded(t), brokertest.Client(t, broker), "q", text("a")))
		return must(sas.ParseConnection(broker.ConnectionString())).Key
	}
	first := keyOf(config)
	if keyOf(config) != first || keyOf(brokertest.Queues("q")) == first {
		t.Error("the key must stay the same in one folder, and differ in another")
	}
	if strings.Contains(log.String(), string(first)) {
		t.Error("the key is in the log")
	}
	for _, name := range []string{"root.key", "ca.key", "server.key"} {
		if mode := must(os.Stat(filepath.Join(config.Data, name))).Mode(); mode.Perm() != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}

func TestConfiguredKeysReplaceTheRootKey(t *testing.T) {
	t.Setenv("NEXT_KEY", "0123: #4")
	ctx, s := bounded(t), newSite(t)
	broker := s.start("entities: {queues: [q]}")
	root := must(sas.ParseConnection(broker.ConnectionString()))
	check(broker.Close())

	broker = s.start(`keys:
- {name: reader, key: r, rights: [listen]}
- {name: boss, key: old, secondary-key: "${NEXT_KEY}", rights: [manage]}`)
	for _, tc := range []struct {
		name   string
		secret sas.Secret
		sends  bool
	}{{"boss", "old", true}, {"boss", "0123: #4", true}, {"boss", "r", false}, {"reader", "r", false}, {root.KeyName, root.Key, false}} {
		err := send(ctx, brokertest.Client(t, withKey(broker, tc.name, tc.secret)), "q", text("a"))
		equal(t, tc.name+" sends", err == nil, tc.sends)
	}
	equal(t, "the broker's own choice", must(sas.ParseConnection(broker.ConnectionString())).KeyName, "boss")
}

func TestASecondBrokerTouchesNothing(t *testing.T) {
	s := newSite(t)
	first := s.start("ops: 127.0.0.1:0")
	addresses := filepath.Join(s.dir, primary.DefaultData, "addresses.json")
	before := must(os.ReadFile(addresses))
	if got := s.refusal("ops: " + first.OpsAddr() + "\nentities: {queues: [q]}"); !strings.Contains(got, "is in use by another broker") {
		t.Errorf("got %s", got)
	}
	equal(t, "addresses", must(os.ReadFile(addresses)), before)
	equal(t, "the queue", must(brokertest.Admin(t, first).GetQueue(bounded(t), "q", nil)), nil)
}

func TestAFailedStartAndACloseLeaveNothingRunning(t *testing.T) {
	taken := brokertest.Start(t, primary.Config{})
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	s := newSite(t)
	if got := s.refusal("ops: 0\nlisten:\n- 0\n- " + taken.Addr()); !strings.HasPrefix(got, "twinbus.yaml:4: listen[1]: ") {
		t.Errorf("got %s", got)
	}
	broker := s.start("ops: 0\ndrills: true")
	check(broker.Close())
	<-broker.Done()
}

func TestTLSIsRequiredBeyondLoopback(t *testing.T) {
	for config, plainWorks := range map[string]bool{
		"listen: ':0'":      true,
		"listen: 0.0.0.0:0": false,
		"listen: 0.0.0.0:0\nallow-plaintext: true": true,
	} {
		ctx, broker := bounded(t), newSite(t).start(config+"\nentities: {queues: [q]}")
		for _, plain := range []bool{true, false} {
			client := brokertest.Client(t, changed(broker, func(c *sas.Connection) { c.Plain = plain }))
			equal(t, config, send(ctx, client, "q", text("a")) == nil, plainWorks || !plain)
		}
		equal(t, "the connection string is plain", must(sas.ParseConnection(broker.ConnectionString())).Plain, plainWorks)
	}
}

func TestAConfiguredCertificateIsServed(t *testing.T) {
	lender := newSite(t)
	check(lender.start("{}").Close())
	pair := filepath.Join(lender.dir, primary.DefaultData, "server.key")

	broker := brokertest.Start(t, primary.Config{TLS: &primary.Certificate{Cert: pair, Key: pair}})
	conn := must(tls.Dial("tcp", broker.Addr(), broker.TLSConfig()))
	defer conn.Close()
	if !conn.ConnectionState().PeerCertificates[0].Equal(must(tls.LoadX509KeyPair(pair, pair)).Leaf) {
		t.Error("the broker served another certificate")
	}
}

func TestHealthAndMetrics(t *testing.T) {
	broker := newSite(t).start("ops: 127.0.0.1:0\nentities: {queues: [q]}")
	check(send(bounded(t), brokertest.Client(t, broker), "q", text("a")))
	for path, want := range map[string]string{"/health": `{"status":"healthy"}`, "/metrics": "\ntwinbus_"} {
		if status, body, err := get("http://" + broker.OpsAddr() + path); status != http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s: got %d, %v: %s", path, status, err, body)
		}
	}
}

func TestOnlyAManagerFillsTheDiskAndOnlyWithDrillsOn(t *testing.T) {
	const keys = "ops: 0\nkeys: [{name: boss, key: a, rights: manage}, {name: clerk, key: b, rights: send}]\n"
	fillDisk := func(broker brokertest.Broker) error {
		caller := control.Client{Connection: must(sas.ParseConnection(broker.ConnectionString()))}
		return caller.Call(bounded(t), http.MethodPost, drillpoint.Path, drillpoint.Fault{FullDisk: true, For: time.Minute}, nil)
	}
	health := func(broker *primary.Broker) int {
		status, _, _ := get("http://" + broker.OpsAddr() + "/health")
		return status
	}
	off, on := newSite(t).start(keys), newSite(t).start(keys+"drills: true")
	if fillDisk(off) == nil || fillDisk(withKey(on, "clerk", "b")) == nil {
		t.Error("a fault was accepted")
	}
	equal(t, "health", []int{health(off), health(on)}, []int{http.StatusOK, http.StatusOK})
	check(fillDisk(on))
	equal(t, "health with a full disk", health(on), http.StatusServiceUnavailable)
}
