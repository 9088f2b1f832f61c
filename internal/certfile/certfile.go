// Package certfile serves a TLS certificate from PEM files, and follows the
// files as they are replaced.
package certfile

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// checkEvery is how stale the certificate may be. The files are read on a
// handshake, not watched, which works alike for a rename, a swapped symbolic
// link and a network disk.
const checkEvery = time.Second

// Pair is a certificate chain and its private key.
type Pair struct {
	certPath, keyPath string
	logger            *slog.Logger
	current           atomic.Pointer[tls.Certificate]

	mu        sync.Mutex
	checked   time.Time
	chain     []byte // the file that current came from
	complaint string // the last that was logged
}

// Open reads the files, which must be good now.
func Open(certPath, keyPath string, logger *slog.Logger) (*Pair, error) {
	p := &Pair{certPath: certPath, keyPath: keyPath, logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}
	if err := p.load(); err != nil {
		return nil, err
	}
	return p, nil
}

// GetCertificate is for [tls.Config], and never fails: while the files are
// missing, half written or mismatched, it gives the last good pair.
func (p *Pair) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if p.mu.TryLock() { // a slow disk holds up one handshake, not all
		defer p.mu.Unlock()
		if time.Since(p.checked) >= checkEvery {
			p.reload()
		}
	}
	return p.current.Load(), nil
}

func (p *Pair) reload() {
	before := p.current.Load()
	err := p.load()
	switch now := p.current.Load(); {
	case err == nil:
		if p.complaint = ""; now != before {
			p.logger.Info("serving a new certificate", "file", p.certPath, "expires", now.Leaf.NotAfter)
		}
	case err.Error() != p.complaint:
		p.complaint = err.Error()
		p.logger.Error("cannot use the certificate's files, so the one read earlier stays", "expires", now.Leaf.NotAfter, "error", err)
	}
}

func (p *Pair) load() error {
	p.checked = time.Now()
	chain, chainErr := os.ReadFile(p.certPath)
	key, keyErr := os.ReadFile(p.keyPath)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return err
	}
	pair, err := parse(chain, key)
	if err != nil {
		return fmt.Errorf("%s with %s: %w", p.certPath, p.keyPath, err)
	}
	switch old := p.current.Load(); {
	case bytes.Equal(chain, p.chain):
	case old != nil && inDate(old.Leaf) && !inDate(pair.Leaf):
		return fmt.Errorf("%s is valid only from %v to %v", p.certPath, pair.Leaf.NotBefore, pair.Leaf.NotAfter)
	default:
		p.chain = chain
		p.current.Store(&pair)
	}
	return nil
}

func inDate(c *x509.Certificate) bool {
	now := time.Now()
	return !now.Before(c.NotBefore) && now.Before(c.NotAfter)
}

func parse(chain, key []byte) (tls.Certificate, error) {
	bom := []byte("\ufeff")
	chain, key = bytes.TrimPrefix(chain, bom), bytes.TrimPrefix(key, bom)
	// crypto/tls would drop a half-written intermediate and serve the rest.
	block, rest := pem.Decode(chain)
	for block != nil {
		block, rest = pem.Decode(rest)
	}
	if bytes.Contains(rest, []byte("-----")) {
		return tls.Certificate{}, errors.New("the last certificate in the chain is cut short")
	}
	return tls.X509KeyPair(chain, key)
}
