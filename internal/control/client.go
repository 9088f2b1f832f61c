package control

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

const (
	maxAnswer  = 64 << 20
	tokenLife  = 15 * time.Minute
	apiVersion = "api-version=2021-05"
)

var conditions = map[int]fault.Condition{
	http.StatusUnauthorized: fault.Unauthorized, http.StatusNotFound: fault.NotFound, http.StatusConflict: fault.AlreadyExists,
}

// Client calls the operations at one address.
type Client struct {
	// Connection gives the address and the key.
	Connection sas.Connection
	TLS        *tls.Config
}

// Call sends in and decodes the answer into out; either may be nil.
func (c Client) Call(ctx context.Context, method, path string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	answer, err := c.do(ctx, method, url.URL{Path: path}, "application/json", body)
	switch {
	case err != nil || out == nil:
		return err
	case !json.Valid(answer): // the admin API answers for any path that nothing else claims
		return fault.NotFound.Errorf("%s does not serve %s", c.Connection.Host, path)
	}
	return json.Unmarshal(answer, out)
}

// Queue is the settings that [Client.CreateQueue] offers, in the order that the admin API wants.
type Queue struct {
	XMLName xml.Name `xml:"http://schemas.microsoft.com/netservices/2010/10/servicebus/connect QueueDescription"`
	// Durations are in ISO 8601's form, such as PT5S.
	LockDuration     string `xml:",omitempty"`
	RequiresSession  bool
	MaxDeliveryCount int    `xml:",omitempty"`
	AutoDeleteOnIdle string `xml:",omitempty"`
}

// CreateQueue makes a queue through the admin API, or fails with [fault.AlreadyExists].
func (c Client) CreateQueue(ctx context.Context, name string, q Queue) error {
	description, err := xml.Marshal(q)
	if err == nil {
		entry := fmt.Appendf(nil, `<entry xmlns="http://www.w3.org/2005/Atom"><content type="application/xml">%s</content></entry>`, description)
		_, err = c.do(ctx, http.MethodPut, url.URL{Path: name, RawQuery: apiVersion}, "application/atom+xml;type=entry;charset=utf-8", entry)
	}
	return err
}

// DeleteQueue removes a queue and its messages.
func (c Client) DeleteQueue(ctx context.Context, name string) error {
	_, err := c.do(ctx, http.MethodDelete, url.URL{Path: name, RawQuery: apiVersion}, "application/atom+xml", nil)
	return err
}

func (c Client) do(ctx context.Context, method string, at url.URL, contentType string, body []byte) ([]byte, error) {
	if at.Scheme, at.Host = "https", c.Connection.Host; c.Connection.Plain {
		at.Scheme, at.Host = "http", c.Connection.Address()
	}
	request, err := http.NewRequestWithContext(ctx, method, at.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("Authorization", string(c.Connection.Token("", time.Now().Add(tokenLife))))
	response, err := (&http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("call %s: %w", at.Host, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", at.Host, err)
	}
	if response.StatusCode/100 != 2 {
		refusal := struct{ Detail string }{strings.TrimSpace(string(answer))}
		_ = xml.Unmarshal(answer, &refusal) // only the admin API answers in XML
		return nil, cmp.Or(conditions[response.StatusCode], fault.Internal).Errorf("%s answered %s: %.300s", at.Host, response.Status, refusal.Detail)
	}
	return answer, nil
}
