// Package headercase recovers how a client spelled its header names, which
// net/http rewrites. A message's properties travel as headers, and to whoever
// receives it "orderId" and "Orderid" are different names.
//
// It only watches the bytes that net/http reads, and a spelling is only ever
// used for a name that net/http found too. If the two disagreed on where a
// request starts, the worst result would be a name in the wrong case.
package headercase

import (
	"bytes"
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

const (
	// maxLine is as much of a line as matters: a name, a length or a chunk's size.
	maxLine = 1 << 10
	// maxUnclaimed is more bytes of headers than net/http reads before it calls
	// a handler. Past it the two have parted ways, and the watcher stops.
	maxUnclaimed = 256 << 10
)

// The kinds of line in an HTTP/1 stream.
type state uint8

const (
	requestLine state = iota
	headerLine
	chunkSize
	trailerLine
	stopped
)

// Watcher follows the requests on one connection. The zero value is ready.
type Watcher struct {
	mu    sync.Mutex
	state state
	line  []byte
	skip  uint64 // bytes of a body still to pass

	names   []string // of the request being read
	length  uint64
	chunked bool
	waiting [][]string // of each request that has not reached its handler

	unclaimed int
}

// See takes the next bytes that were read from the connection.
func (w *Watcher) See(b []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(b) > 0 && w.state != stopped {
		passed := min(w.skip, uint64(len(b)))
		w.skip -= passed
		part, rest, whole := bytes.Cut(b[passed:], []byte("\n"))
		w.line = append(w.line, part[:min(len(part), maxLine-len(w.line))]...)
		if b = rest; whole {
			w.endLine(bytes.TrimSuffix(w.line, []byte("\r")))
			w.line = w.line[:0]
		}
	}
}

func (w *Watcher) endLine(line []byte) {
	if w.state == headerLine {
		w.unclaimed += len(line) + 1
	}
	switch blank := len(line) == 0; {
	case w.unclaimed > maxUnclaimed:
		w.state, w.names, w.waiting = stopped, nil, nil
	case w.state == requestLine && !blank:
		w.state, w.names, w.length, w.chunked = headerLine, nil, 0, false
	case w.state == headerLine && !blank:
		w.header(string(line))
	case w.state == headerLine:
		w.endHead()
	case w.state == chunkSize && !blank: // a blank one ends the chunk before
		digits, _, _ := bytes.Cut(line, []byte(";"))
		if w.skip, _ = strconv.ParseUint(string(bytes.TrimSpace(digits)), 16, 64); w.skip == 0 {
			w.state = trailerLine
		}
	case w.state == trailerLine && blank:
		w.state = requestLine
	}
}

func (w *Watcher) header(line string) {
	name, value, _ := strings.Cut(line, ":")
	canonical := http.CanonicalHeaderKey(name)
	switch canonical {
	case "Content-Length":
		w.length, _ = strconv.ParseUint(strings.TrimSpace(value), 10, 64)
	case "Transfer-Encoding":
		w.chunked = true // net/http refuses any other
	}
	if name != canonical {
		w.names = append(w.names, name)
	}
}

func (w *Watcher) endHead() {
	if w.waiting = append(w.waiting, w.names); w.chunked {
		w.state = chunkSize
	} else {
		w.state, w.skip = requestLine, w.length
	}
}

// Stop is for a connection that no longer carries HTTP.
func (w *Watcher) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state, w.waiting = stopped, nil
}

type namesKey struct{}

// Next adds the next request's names to its context. Call it once for each request.
func (w *Watcher) Next(ctx context.Context) context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		return ctx
	}
	names := w.waiting[0]
	if w.waiting = w.waiting[1:]; len(w.waiting) == 0 {
		w.unclaimed = 0
	}
	return context.WithValue(ctx, namesKey{}, names)
}

// Spellings maps the canonical names of a request's headers to the client's
// own, for those that differ.
func Spellings(r *http.Request) map[string]string {
	names, _ := r.Context().Value(namesKey{}).([]string)
	spellings := make(map[string]string, len(names))
	for _, name := range names {
		spellings[http.CanonicalHeaderKey(name)] = name
	}
	return spellings
}
