// Package rest translates between Service Bus's REST API and AMQP messages, and
// holds what every HTTP door shares: CORS, and the form of an error. It knows
// nothing of the broker, so that the gateway can use it too.
package rest

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// Operation is what a request asks for.
type Operation string

// The operations.
const (
	OpSend             Operation = "send"
	OpPeekLock         Operation = "peek-lock"
	OpReceiveAndDelete Operation = "receive-and-delete"
	OpComplete         Operation = "complete"
	OpUnlock           Operation = "unlock"
	OpRenew            Operation = "renew"
)

var (
	onMessages = map[string]Operation{http.MethodPost: OpSend}
	onHead     = map[string]Operation{http.MethodPost: OpPeekLock, http.MethodDelete: OpReceiveAndDelete}
	onLock     = map[string]Operation{http.MethodDelete: OpComplete, http.MethodPut: OpUnlock, http.MethodPost: OpRenew}
)

// Request is what a request's method and path say.
type Request struct {
	Operation Operation
	Address   entity.Address
	// Lock is set for the operations on a locked message.
	Lock codec.UUID
}

// Route reads a request's method and path. Any that it does not recognise is
// the admin API's.
func Route(r *http.Request) (request Request, recognised bool) {
	// Escaped, since a message's id may hold a slash.
	segments := strings.Split(strings.Trim(r.URL.EscapedPath(), "/"), "/")
	last := segments[len(segments)-1]
	operations, tail := onMessages, 1
	if strings.EqualFold(last, "head") {
		operations, tail = onHead, 2
	} else if lock, isLock := parseUUID(last); isLock {
		operations, tail, request.Lock = onLock, 3, lock
	}
	at := len(segments) - tail
	if at < 1 || !strings.EqualFold(segments[at], "messages") {
		return Request{}, false
	}
	request.Address = entity.ParseAddress(strings.Join(segments[:at], "/"))
	request.Operation, recognised = operations[r.Method]
	return request, recognised && !request.Address.Management && request.Address.Path != ""
}

// Token is the request's credential: a shared access signature or a JWT.
func Token(r *http.Request) (sas.Secret, error) {
	token := r.Header.Get("Authorization")
	if token == "" {
		return "", fault.Unauthorized.Errorf(`the request has no Authorization header; "twinbus token" makes a value for it`)
	}
	return sas.Secret(token), nil
}

// lockURL is where the client settles a locked message.
func lockURL(r *http.Request, address entity.Address, sequence int64, lock codec.UUID) string {
	u := url.URL{Scheme: "https", Host: r.Host, Path: fmt.Sprintf("/%s/messages/%d/%s", address, sequence, formatUUID(lock))}
	if r.TLS == nil && r.Header.Get("X-Forwarded-Proto") != "https" {
		u.Scheme = "http"
	}
	return u.String()
}

func formatUUID(u codec.UUID) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

func parseUUID(text string) (u codec.UUID, ok bool) {
	b, _ := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	ok = copy(u[:], b) == len(u) && strings.EqualFold(text, formatUUID(u))
	return u, ok
}
