package rest_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/rest"
)

// present returns the body of a message, which must have headers of printable ASCII.
func present(t *testing.T, encoded []byte) []byte {
	h := http.Header{}
	body := rest.Present(h, httptest.NewRequest(http.MethodPost, "/", nil), entity.Address{Path: "q"}, &message.Delivery{Stored: encoded, ExpiresAt: 1000})
	for name, values := range h {
		if line := name + strings.Join(values, ""); strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) || len(values) == 1 && values[0] == "" && name != "Content-Type" {
			t.Fatalf("header %q: %q", name, values)
		}
	}
	return body
}

// FuzzSend checks that a send is refused clearly, or else comes out as it went in.
func FuzzSend(f *testing.F) {
	f.Add("text/plain", `{"Label":"a","TimeToLive":1e300}`, `{"a b":2.0}`, `"\u00e9"`, []byte("body"))
	f.Add("application/vnd.microsoft.servicebus.json", "", "", "", []byte(`[{"Body":"a","UserProperties":{"n":-0}},{}]`))
	f.Fuzz(func(t *testing.T, contentType, broker, user, custom string, body []byte) {
		r := httptest.NewRequest(http.MethodPost, "/q/messages", bytes.NewReader(body))
		r.Header = http.Header{"Content-Type": {contentType}, "Brokerproperties": {broker}, "Userproperties": {user}, "Custom": {custom}}
		send, err := rest.ReadSend(r, 1<<10)
		if err != nil {
			if fault.Of(err) == fault.Internal {
				t.Fatal(err)
			}
			return
		}
		for _, encoded := range send {
			if _, err := message.Parse(encoded); err != nil {
				t.Fatal(err)
			}
			if got := present(t, encoded); !bytes.Equal(got, body) && !strings.Contains(strings.ToLower(contentType), "servicebus.json") {
				t.Fatalf("sent %q, got %q", body, got)
			}
		}
	})
}

// FuzzPresent checks that whatever an AMQP client may send can be received over HTTP.
func FuzzPresent(f *testing.F) {
	m := new(message.Message{Body: message.ValueBody(int32(1))}).Edited(message.Edits("").
		SetField(message.ID, []byte{1}).SetField(message.ContentType, "a\nb").SetProperty("n", 1.5).SetProperty("\r", []any{"x"}))
	f.Add(m.Append(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if m, err := message.Parse(encoded); err == nil && m.Check() == nil {
			present(t, encoded)
		}
	})
}
