package main_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/localcert"
	"github.com/twinbus/twinbus/internal/trust"
)

func TestSyphonTakesARenewedCertificate(t *testing.T) {
	t.Parallel()
	s := shell{t: t, binary: brokertest.Binary(t), dir: t.TempDir()}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	s.must(free.Close())
	connection := brokertest.Start(t, brokertest.Queues("q")).ConnectionString()
	text := fmt.Sprintf("namespace: shop\nprimary: %[1]q\nsecondary: %[1]q\nops: %v\ntls: {cert: pair.pem, key: pair.pem}\n", connection, free.Addr())
	s.must(os.WriteFile(filepath.Join(s.dir, "syphon.yaml"), []byte(text), 0o600))

	issue := func() *tls.Config {
		dir := datadir.Dir(t.TempDir())
		_, err := localcert.Open(dir, []string{"127.0.0.1"}, nil)
		s.must(err)
		s.must(os.Rename(dir.Path("server.key"), filepath.Join(s.dir, "pair.pem")))
		trusting, err := trust.File(dir.Path(datadir.CA))
		s.must(err)
		return trusting
	}
	awaitServed := func(trusting *tls.Config) {
		for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
			conn, err := tls.Dial("tcp", free.Addr().String(), trusting)
			if err == nil {
				_ = conn.Close()
				return
			}
			if time.Now().After(deadline) {
				t.Fatal(err)
			}
		}
	}
	first := issue()
	_, stop := s.background("syphon --config syphon.yaml")
	awaitServed(first)
	awaitServed(issue())
	stop()
}
