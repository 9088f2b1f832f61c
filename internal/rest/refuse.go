package rest

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/twinbus/twinbus/internal/fault"
)

// Status is the REST API's status for an error. It swaps two that the admin API
// and AMQP use: here a missing entity is 410, and a lost lock 404.
func Status(err error) int {
	switch condition := fault.Of(err); condition {
	case fault.NotFound:
		return http.StatusGone
	case fault.LockLost:
		return http.StatusNotFound
	default:
		return condition.Status()
	}
}

// Refuse answers with an error in Service Bus's form.
func Refuse(w http.ResponseWriter, r *http.Request, status int, detail string) {
	h := w.Header()
	h.Set("Content-Type", "application/xml; charset=utf-8")
	h.Set("X-Content-Type-Options", "nosniff")
	if r.ContentLength != 0 {
		h.Set("Connection", "close") // or net/http would wait for the rest of the body first
	}
	switch status {
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", "SharedAccessSignature")
	case http.StatusServiceUnavailable:
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%d</Code><Detail>%s</Detail></Error>\n", status, XMLText(detail))
}

// escapes leaves an apostrophe as it is, which encoding/xml would not: programs
// look for Service Bus's words in the raw body of an error.
var escapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "\r", "&#13;")

// XMLText escapes s, with U+FFFD for any character that XML cannot carry.
func XMLText(s string) string {
	return escapes.Replace(strings.Map(func(r rune) rune {
		if (r < ' ' && r != '\t' && r != '\n' && r != '\r') || r == 0xfffe || r == 0xffff {
			return '\ufffd'
		}
		return r
	}, s))
}
