package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/paired"
)

const (
	maxProxied = 8192
	// maxHead bounds the headers of home's answer, which may hold a message's properties.
	maxHead = 1 << 20
)

// ownHeaders concern one hop, or are the gateway's to act on.
var ownHeaders = []string{"Connection", "Keep-Alive", "Upgrade", "Te", "Expect", "Proxy-Authorization", "Origin"}

// passHome relays a request on a connection of its own, so that none serves two
// credentials. The standard reverse proxy would respell a message's properties.
func (g *Gateway) passHome(w http.ResponseWriter, r *http.Request) error {
	select {
	case g.proxying <- struct{}{}:
		defer func() { <-g.proxying }()
	default:
		return fault.Busy.Errorf("the gateway is passing %d requests home already; try again", maxProxied)
	}
	dialing, cancel := context.WithTimeout(r.Context(), paired.SetupTimeout)
	defer cancel()
	socket, _, err := g.regions.socket(dialing, failover.Primary)
	if err != nil {
		return fromHome(err)
	}
	// A long poll is silent, so only a probe can tell that home has frozen.
	homeWell, hangUp := g.regions.untilHomeFails(), func() { _ = socket.Close() }
	defer hangUp()
	defer context.AfterFunc(homeWell, hangUp)()
	defer context.AfterFunc(r.Context(), hangUp)()

	response, names, err := exchange(socket, r)
	if err != nil {
		return fromHome(cmp.Or(context.Cause(homeWell), err))
	}
	defer response.Body.Close()
	if location := response.Header.Get("Location"); r.TLS == nil && r.Header.Get("X-Forwarded-Proto") != "https" && location != "" {
		response.Header.Set("Location", strings.Replace(location, "https://", "http://", 1))
	}
	response.Header.Del("Connection")
	for name, values := range response.Header {
		w.Header()[cmp.Or(names[name], name)] = values
	}
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(w, response.Body); err != nil {
		panic(http.ErrAbortHandler) // so that the caller cannot take a part for the whole
	}
	return nil
}

// exchange also returns how home spelled its headers, by their canonical names.
func exchange(socket net.Conn, r *http.Request) (*http.Response, map[string]string, error) {
	out := r.Clone(r.Context())
	out.Close = true
	for _, name := range ownHeaders {
		out.Header.Del(name)
	}
	if r.TLS != nil {
		out.Header.Set("X-Forwarded-Proto", "https")
	}
	writeErr := out.Write(socket)
	if _, refused := writeErr.(*net.OpError); writeErr != nil && !refused { //nolint:errorlint // one from the body is wrapped
		return nil, nil, fault.BadArgument.Errorf("the request could not be read: %v", writeErr)
	}
	// Home may have answered before it had read everything.
	var head bytes.Buffer
	limited, recorder := &io.LimitedReader{R: socket, N: maxHead}, &struct{ io.Writer }{&head}
	response, err := http.ReadResponse(bufio.NewReader(io.TeeReader(limited, recorder)), out)
	limited.N, recorder.Writer = 1<<62, io.Discard

	names := map[string]string{}
	lines, _, _ := strings.Cut(head.String(), "\r\n\r\n")
	for line := range strings.Lines(lines) {
		name, _, _ := strings.Cut(line, ":")
		names[http.CanonicalHeaderKey(name)] = name
	}
	return response, names, err
}
