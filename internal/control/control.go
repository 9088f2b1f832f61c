// Package control carries an operator's requests to a running broker or syphon:
// JSON over HTTP, with a shared access signature in the Authorization header.
package control

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

const (
	maxRequest = 64 << 10
	maxAnswer  = 64 << 20
	tokenLife  = 15 * time.Minute
)

// Guard returns nil only for a token that carries the Manage right.
type Guard = func(token sas.Secret) error

// Handle serves one operation to those whom guard admits. An empty request
// stands for the zero In.
func Handle[In, Out any](guard Guard, operation func(context.Context, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if guard(sas.Secret(r.Header.Get("Authorization"))) != nil {
			http.Error(w, "this needs a token with the Manage right on the namespace", http.StatusUnauthorized)
			return
		}
		var in In
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			http.Error(w, "read the request: "+err.Error(), http.StatusBadRequest)
			return
		}
		out, err := operation(r.Context(), in)
		if err != nil {
			http.Error(w, err.Error(), fault.Of(err).Status())
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out)
	})
}

// Client calls the operations at one address.
type Client struct {
	// Connection gives the address and the key.
	Connection sas.Connection
	TLS        *tls.Config
}

// Call sends in and decodes the answer into out; either may be nil. An answer
// of "no such operation" is [fault.NotFound].
func (c Client) Call(ctx context.Context, method, path string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	scheme := "https://"
	if c.Connection.Plain {
		scheme = "http://"
	}
	request, err := http.NewRequestWithContext(ctx, method, scheme+c.Connection.Address()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", string(c.Connection.Token("", time.Now().Add(tokenLife))))
	response, err := (&http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("call %s: %w", c.Connection.Host, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	switch {
	case err != nil:
		return fmt.Errorf("read the answer of %s: %w", c.Connection.Host, err)
	case response.StatusCode != http.StatusOK:
		condition := fault.Internal
		if response.StatusCode == http.StatusNotFound {
			condition = fault.NotFound
		}
		return condition.Errorf("%s answered %s: %.300s", c.Connection.Host, response.Status, strings.TrimSpace(string(answer)))
	case out == nil:
		return nil
	}
	return json.Unmarshal(answer, out)
}
