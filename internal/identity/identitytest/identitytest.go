// Package identitytest runs an OpenID Connect issuer on loopback, for tests.
package identitytest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is what a token is for, unless its claims say otherwise.
const Audience = "https://servicebus.azure.net"

// Claims add to, or replace, a token's usual ones.
type Claims map[string]any

// Issuer signs tokens, and publishes its key over HTTPS until the test ends.
type Issuer struct {
	URL string
	// CA is the PEM by which to trust it, and CAFile a file of that.
	CA, CAFile string
	// Down makes it answer every request with 503.
	Down atomic.Bool
	// Fetches counts the requests for its keys.
	Fetches atomic.Int64

	tb  testing.TB
	key atomic.Pointer[jose.JSONWebKey]
}

var firstKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// Start starts an issuer with an RSA key.
func Start(tb testing.TB) *Issuer {
	tb.Helper()
	i := &Issuer{tb: tb, CAFile: filepath.Join(tb.TempDir(), "issuer.pem")}
	key, err := firstKey()
	i.use(key, jose.RS256, err)
	server := httptest.NewTLSServer(http.HandlerFunc(i.serve))
	tb.Cleanup(server.Close)
	i.URL = server.URL + "/realms/shop"
	i.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	i.check(os.WriteFile(i.CAFile, []byte(i.CA), 0o600))
	return i
}

// Rotate withdraws the issuer's key for a new one.
func (i *Issuer) Rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.use(key, jose.ES256, err)
}

func (i *Issuer) use(key any, algorithm jose.SignatureAlgorithm, err error) {
	i.check(err)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(algorithm), Use: "sig"})
}

func (i *Issuer) check(err error) {
	if err != nil {
		i.tb.Error(err)
	}
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	var document any
	switch {
	case i.Down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/realms/shop/.well-known/openid-configuration":
		document = Claims{"issuer": "https://" + r.Host + "/realms/shop", "jwks_uri": "https://" + r.Host + "/certs"}
	case r.URL.Path == "/certs":
		i.Fetches.Add(1)
		document = Claims{"keys": []any{Claims{"kty": "not-invented-yet"}, i.key.Load().Public()}}
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	_ = json.NewEncoder(w).Encode(document)
}

// Token signs a token that lasts an hour.
func (i *Issuer) Token(claims Claims) string {
	all := map[string]any{"iss": i.URL, "aud": Audience, "sub": "someone", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	key := i.key.Load()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil)
	i.check(err)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	i.check(err)
	return token
}

// Credential gives an SDK tokens with these claims.
func (i *Issuer) Credential(claims Claims) azcore.TokenCredential { return credential{i, claims} }

type credential struct {
	issuer *Issuer
	claims Claims
}

func (c credential) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: c.issuer.Token(c.claims), ExpiresOn: time.Now().Add(time.Hour)}, nil
}
