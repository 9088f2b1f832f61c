package certfile_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/certfile"
)

func issue(t *testing.T, name string, life time.Duration) (cert, key string) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(life)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, _ := x509.MarshalPKCS8PrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func TestOnlyAGoodPairIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certPath, keyPath := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
		write := func(cert, key string) {
			if os.WriteFile(certPath, []byte(cert), 0o600) != nil || os.WriteFile(keyPath, []byte(key), 0o600) != nil {
				t.Fatal("cannot write the files")
			}
		}
		oldCert, oldKey := issue(t, "old", time.Hour)
		newCert, newKey := issue(t, "new", time.Hour)
		lateCert, lateKey := issue(t, "expired", -time.Hour)
		write(oldCert, newKey)
		if _, err := certfile.Open(certPath, keyPath, nil); err == nil {
			t.Fatal("opened a mismatched pair")
		}
		write(oldCert, oldKey)
		var log bytes.Buffer
		pair, err := certfile.Open(certPath, keyPath, slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		asWindows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
		for _, step := range []struct{ name, cert, key, serves, logs string }{
			{"emptied", "", oldKey, "old", "failed to find any PEM"},
			{"half a chain", newCert + oldCert[:100], newKey, "old", "cut short"},
			{"the key is not there yet", newCert, oldKey, "old", "does not match"},
			{"half a key", newCert, newKey[:50], "old", "key input"},
			{"expired", lateCert, lateKey, "old", "valid only"},
			{"renewed", newCert, newKey, "new", "serving a new certificate"},
			{"saved on Windows", asWindows(oldCert), asWindows(oldKey), "old", "serving a new certificate"},
		} {
			write(step.cert, step.key)
			log.Reset()
			for range 3 {
				time.Sleep(time.Second)
				if got, _ := pair.GetCertificate(nil); got.Leaf.DNSNames[0] != step.serves {
					t.Errorf("%s: serves %v, want %s", step.name, got.Leaf.DNSNames, step.serves)
				}
			}
			if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), step.logs) {
				t.Errorf("%s: logged %q, want one line with %q", step.name, &log, step.logs)
			}
		}
	})
}
