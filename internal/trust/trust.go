// Package trust turns a CA file into the settings of a TLS client.
package trust

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// File trusts the certificates in a PEM file and no others or, for "", the system's.
func File(path string) (*tls.Config, error) {
	if path == "" {
		return &tls.Config{}, nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(content) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return &tls.Config{RootCAs: roots}, nil
}
