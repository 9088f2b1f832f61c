// Package localcert makes the TLS certificate of a broker that is given none.
//
// Clients trust a long-lived authority of the broker's own, so they notice
// nothing when the server's certificate is renewed or gains a name.
package localcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/datadir"
)

const (
	authorityLife = 20 * 365 * 24 * time.Hour
	serverLife    = 365 * 24 * time.Hour
	renewBefore   = 30 * 24 * time.Hour
	clockSkew     = 24 * time.Hour

	// Each holds a certificate with its key, so that a crash cannot part them.
	authorityFile = "ca.key"
	serverFile    = "server.key"
)

// Issuer keeps the server's certificate fresh.
type Issuer struct {
	dir    datadir.Dir
	hosts  []string
	logger *slog.Logger

	mu                sync.Mutex
	authority, server *tls.Certificate
}

// Open loads or makes a certificate for the host names and IP addresses, and
// puts what clients should trust in [datadir.CA].
func Open(dir datadir.Dir, hosts []string, logger *slog.Logger) (*Issuer, error) {
	i := &Issuer{dir: dir, hosts: hosts, logger: logger}
	var err error
	if i.authority, err = i.load(authorityFile); err != nil {
		return nil, err
	}
	if i.server, err = i.load(serverFile); err != nil {
		return nil, err
	}
	if err := i.renew(); err != nil {
		return nil, fmt.Errorf("make a local certificate: %w", err)
	}
	return i, nil
}

// GetCertificate is for [tls.Config].
func (i *Issuer) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if expiring(i.server) {
		if err := i.renew(); err != nil {
			i.logger.Error("cannot renew the local certificate", "expires", i.server.Leaf.NotAfter, "error", err)
		}
	}
	return i.server, nil
}

func expiring(c *tls.Certificate) bool { return c == nil || time.Until(c.Leaf.NotAfter) < renewBefore }

func (i *Issuer) load(name string) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(i.dir.Path(name), i.dir.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w; delete the file to get a new certificate", i.dir.Path(name), err)
	}
	return &pair, nil
}

func (i *Issuer) renew() error {
	if expiring(i.authority) {
		authority, err := i.issue(authorityFile, authorityLife, nil, &x509.Certificate{
			Subject: pkix.Name{CommonName: "Twinbus local authority " + rand.Text()[:8]},
			IsCA:    true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		})
		if err != nil {
			return err
		}
		i.authority = authority
	}
	if err := i.publish(); err != nil {
		return err
	}
	unnamed := func(host string) bool { return i.server.Leaf.VerifyHostname(host) != nil }
	if !expiring(i.server) && i.server.Leaf.CheckSignatureFrom(i.authority.Leaf) == nil && !slices.ContainsFunc(i.hosts, unnamed) {
		return nil
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "Twinbus"},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range i.hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	server, err := i.issue(serverFile, serverLife, i.authority, template)
	if err == nil {
		i.server = server
	}
	return err
}

func (i *Issuer) publish() error {
	public := encode("CERTIFICATE", i.authority.Leaf.Raw)
	if published, _ := os.ReadFile(i.dir.Path(datadir.CA)); slices.Equal(published, public) {
		return nil
	}
	return i.dir.Write(datadir.CA, public)
}

// issue signs template with signer, or with its own key for nil, and stores it.
func (i *Issuer) issue(name string, life time.Duration, signer *tls.Certificate, template *x509.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(life)
	template.BasicConstraintsValid = true
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	if err := i.dir.Write(name, append(encode("CERTIFICATE", certificate), encode("PRIVATE KEY", private)...)); err != nil {
		return nil, err
	}
	return i.load(name)
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
