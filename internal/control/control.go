// Package control carries an operator's requests to a running broker or syphon:
// JSON over HTTP, with a shared access signature in the Authorization header.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

const maxRequest = 64 << 10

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
		// An operation may outlast the server's limit on a request; writing its answer may not.
		limits := http.NewResponseController(w)
		_ = limits.SetWriteDeadline(time.Time{})
		out, err := operation(r.Context(), in)
		_ = limits.SetWriteDeadline(time.Now().Add(time.Minute))
		if err != nil {
			http.Error(w, err.Error(), fault.Of(err).Status())
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out)
	})
}
