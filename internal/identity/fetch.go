package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/twinbus/twinbus/internal/role"
)

const (
	fetchTimeout = 10 * time.Second
	maxDocument  = 1 << 20
)

// origin is where an issuer's keys come from.
type origin struct{ url, ca string }

func originOf(issuer *role.Issuer) origin { return origin{issuer.URL, issuer.CA} }

// CheckURL refuses an address at which keys could be swapped on their way.
func CheckURL(text string) error {
	u, err := url.Parse(text)
	if err == nil && u.Host != "" {
		ip, _ := netip.ParseAddr(u.Hostname())
		if u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost") {
			return nil
		}
	}
	return fmt.Errorf("%.300q must be an https:// URL, or http:// on loopback", text)
}

// guarded holds every request, redirects included, to [CheckURL] and a bound.
type guarded struct{ *http.Transport }

func (g guarded) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := CheckURL(r.URL.String()); err != nil {
		return nil, err
	}
	response, err := g.Transport.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxDocument)
	}
	return response, err
}

func (o origin) client() *http.Client {
	trusting := new(tls.Config)
	if o.ca != "" {
		trusting.RootCAs = x509.NewCertPool()
		trusting.RootCAs.AppendCertsFromPEM([]byte(o.ca))
	}
	return &http.Client{Transport: guarded{&http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trusting, DisableKeepAlives: true}}}
}

// fetch finds the issuer's signing keys through its discovery document.
func (o origin) fetch(ctx context.Context) ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	client := o.client()
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, client), o.url)
	var discovered struct {
		Keys string `json:"jwks_uri"`
	}
	if err == nil {
		err = provider.Claims(&discovered)
	}
	if err != nil {
		return nil, fmt.Errorf("read its discovery document: %.500s", err.Error()) // it quotes the whole answer
	}
	keys, err := fetchKeys(ctx, client, discovered.Keys)
	if err != nil {
		return nil, fmt.Errorf("read its jwks_uri: %w", err)
	}
	return keys, nil
}

func fetchKeys(ctx context.Context, client *http.Client, address string) (keys []jose.JSONWebKey, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var set struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(response.Body).Decode(&set); err != nil || response.StatusCode != http.StatusOK || set.Keys == nil {
		return nil, fmt.Errorf("%s answered %s, with no set of keys", address, response.Status)
	}
	// One by one, so that a key of an unknown kind does not spoil the rest.
	for _, encoded := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(encoded) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
