package localcert_test

import (
	"crypto/x509"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/localcert"
)

func TestOneTrustedFileOutlastsRestartsRenewalsAndNewNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := datadir.Dir(t.TempDir())
		open := func(hosts ...string) *localcert.Issuer {
			issuer, err := localcert.Open(dir, hosts, slog.Default())
			if err != nil {
				t.Fatal(err)
			}
			return issuer
		}
		issuer := open("localhost", "127.0.0.1")
		trusted, roots := must(os.ReadFile(dir.Path(datadir.CA))), x509.NewCertPool()
		roots.AppendCertsFromPEM(trusted)
		verified := func(host string) *x509.Certificate {
			t.Helper()
			leaf := must(issuer.GetCertificate(nil)).Leaf
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
				t.Fatal(err)
			}
			return leaf
		}
		first := verified("127.0.0.1")

		issuer = open("localhost", "127.0.0.1")
		if !verified("localhost").Equal(first) {
			t.Error("a restart changed the certificate")
		}
		time.Sleep(time.Until(first.NotAfter) - 7*24*time.Hour)
		if verified("localhost").Equal(first) {
			t.Error("not renewed a week before it expires")
		}
		issuer = open("localhost", "bus.example")
		verified("bus.example")
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
