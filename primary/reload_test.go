package primary_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

func TestReloadReplacesADeletedRootKey(t *testing.T) {
	t.Parallel()
	ctx, config := bounded(t), brokertest.Queues("q")
	config.Data = t.TempDir()
	broker := brokertest.Start(t, config)
	old := brokertest.Client(t, broker)
	check(broker.Reload(config))
	check(send(ctx, old, "q", text("the same key")))

	check(os.Remove(filepath.Join(config.Data, "root.key")))
	check(broker.Reload(config))
	if err := send(ctx, old, "q", text("the old key")); err == nil || !strings.Contains(err.Error(), "nauthorized") {
		t.Errorf("with the old key: %v", err)
	}
	equal(t, "with the new key", peek(ctx, brokertest.Client(t, broker), "q"), []string{"the same key"})
}

func TestACertificateIsReplacedUnderOpenConnections(t *testing.T) {
	t.Parallel()
	ctx, s := bounded(t), newSite(t)
	renew := func() {
		maker := primary.Config{Data: t.TempDir()}
		check(brokertest.Start(t, maker).Close())
		s.write("pair.pem", string(must(os.ReadFile(filepath.Join(maker.Data, "server.key")))))
	}
	renew()
	broker := s.start("tls: {cert: pair.pem, key: pair.pem}")
	old := broker.TLSConfig()
	open := must(tls.Dial("tcp", broker.Addr(), old))
	defer open.Close()
	renew()
	soon(ctx, t, "the old certificate goes", func() bool {
		conn, err := tls.Dial("tcp", broker.Addr(), old)
		return err != nil || conn.Close() != nil
	})
	must(brokertest.Admin(t, broker).CreateQueue(ctx, "q", nil))
	must(fmt.Fprint(open, "GET /q HTTP/1.0\r\n\r\n"))
	equal(t, "on the older connection", string(must(io.ReadAll(open))[:12]), "HTTP/1.0 401")
}
