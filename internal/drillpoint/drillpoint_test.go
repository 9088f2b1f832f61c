package drillpoint

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

func withEndpoint(t *testing.T, test func(t *testing.T, e *Endpoint, full *atomic.Bool)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		e := New(func(token sas.Secret) error {
			if token != "manager" {
				return fault.Unauthorized
			}
			return nil
		}, full.Store, slog.New(slog.DiscardHandler))
		defer e.Close()
		test(t, e, &full)
	})
}

func call(t *testing.T, e *Endpoint, token, method, body string) int {
	t.Helper()
	request, answer := httptest.NewRequestWithContext(t.Context(), method, Path, strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", token)
	e.ServeHTTP(answer, request)
	return answer.Code
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		name, token, body string
		want              int
	}{
		{"no token", "", `{"full_disk": true, "for_ns": 1000}`, http.StatusUnauthorized},
		{"a token without Manage", "sender", `{"full_disk": true, "for_ns": 1000}`, http.StatusUnauthorized},
		{"no end", "manager", `{"full_disk": true}`, http.StatusBadRequest},
		{"too long", "manager", `{"full_disk": true, "for_ns": 300000000001}`, http.StatusBadRequest},
		{"a delay that would outlast it", "manager", `{"full_disk": true, "delay_ns": 2000, "for_ns": 1000}`, http.StatusBadRequest},
		{"an unknown field", "manager", `{"full_disk": true, "for_ns": 1000, "flood": true}`, http.StatusBadRequest},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withEndpoint(t, func(t *testing.T, e *Endpoint, full *atomic.Bool) {
				if got := call(t, e, tc.token, http.MethodPost, tc.body); got != tc.want || full.Load() {
					t.Errorf("status %d, want %d; disk full: %v", got, tc.want, full.Load())
				}
			})
		})
	}
}

func TestFaultsEndByThemselves(t *testing.T) {
	withEndpoint(t, func(t *testing.T, e *Endpoint, full *atomic.Bool) {
		client, accepted := net.Pipe()
		server, began := e.Wrap(accepted), time.Now()
		call(t, e, "manager", http.MethodPost, `{"hold_inbound": true, "full_disk": true, "for_ns": 2000000000}`)
		call(t, e, "manager", http.MethodPost, `{"full_disk": true, "for_ns": 3000000000}`)
		go func() { _, _ = client.Write([]byte{1}) }()
		if _, err := io.ReadFull(server, make([]byte, 1)); err != nil || time.Since(began) != 2*time.Second {
			t.Errorf("the byte took %v (%v), want 2s", time.Since(began), err)
		}
		if synctest.Wait(); !full.Load() {
			t.Error("the end of one fault ended another")
		}
		time.Sleep(time.Second)
		if synctest.Wait(); full.Load() {
			t.Error("the disk stayed full")
		}
	})
}

func TestAnOperatorEndsEveryFault(t *testing.T) {
	withEndpoint(t, func(t *testing.T, e *Endpoint, full *atomic.Bool) {
		call(t, e, "manager", http.MethodPost, `{"full_disk": true, "for_ns": 2000000000}`)
		if call(t, e, "", http.MethodDelete, ""); !full.Load() {
			t.Error("a stranger ended the fault")
		}
		if call(t, e, "manager", http.MethodDelete, ""); full.Load() {
			t.Error("the disk stayed full")
		}
	})
}
