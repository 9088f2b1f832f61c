package adminfront_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

// user is the holder of one key to a broker.
type user struct {
	*admin.Client
	t          *testing.T
	broker     *primary.Broker
	connection sas.Connection
}

// start returns the holder of a new broker's root key.
func start(t *testing.T, config primary.Config) *user {
	t.Helper()
	u := &user{t: t, broker: brokertest.Start(t, config)}
	u.connection = must(sas.ParseConnection(u.broker.ConnectionString()))(t)
	return u.with(u.connection.KeyName, string(u.connection.Key))
}

func (u user) with(keyName, secret string) *user {
	u.connection.KeyName, u.connection.Key = keyName, sas.Secret(secret)
	u.Client = brokertest.Admin(u.t, &u)
	return &u
}

func (u *user) ConnectionString() string { return u.connection.Reveal() }

func (u *user) TLSConfig() *tls.Config { return u.broker.TLSConfig() }

func (u *user) token(path string) string {
	return string(u.connection.Token(path, time.Now().Add(time.Hour)))
}

// expect makes a raw request such as "PUT /q", whose headers are names and values
// in turn, and returns the response's body, which must hold want.
func (u *user) expect(status int, want, request, body string, headers ...string) string {
	u.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := must(http.NewRequestWithContext(u.t.Context(), method, "http://"+u.connection.Host+path, strings.NewReader(body)))(u.t)
	r.Header.Set("Authorization", u.token(""))
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		u.t.Fatal(err)
	}
	defer response.Body.Close()
	got := string(must(io.ReadAll(response.Body))(u.t))
	if response.StatusCode != status || !strings.Contains(got, want) {
		u.t.Errorf("%s: got %d %s\nwant %d with %s", request, response.StatusCode, got, status, want)
	}
	return got
}

func entry(root, content string) string {
	return `<entry xmlns="http://www.w3.org/2005/Atom"><content type="application/xml"><` + root +
		` xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect" xmlns:i="http://www.w3.org/2001/XMLSchema-instance">` +
		content + `</` + root + `></content></entry>`
}

// withTopic makes the topic t and its subscription s.
func (u *user) withTopic() *user {
	must(u.CreateTopic(u.t.Context(), "t", nil))(u.t)
	must(u.CreateSubscription(u.t.Context(), "t", "s", nil))(u.t)
	return u
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// statusOf is the HTTP status with which an SDK call failed, or 0.
func statusOf(_ any, err error) int {
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return refusal.StatusCode
	}
	return 0
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %s\nwant %s", what, must(json.Marshal(got))(t), must(json.Marshal(want))(t))
	}
}
