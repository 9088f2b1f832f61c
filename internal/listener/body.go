package listener

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
)

// A request's body may pause for maxPause, and must average minBodyRate after
// that much grace. One fixed limit could not suit both 100 bytes and 100 MB.
const (
	maxPause    = 10 * time.Second
	minBodyRate = 1 << 10 // bytes a second
)

// pacedBody fails with [fault.Timeout] once the client falls behind.
type pacedBody struct {
	io.ReadCloser
	conn  *http.ResponseController
	due   time.Time
	ended bool // from then on the connection's deadline is net/http's again
}

func pace(w http.ResponseWriter, body io.ReadCloser) io.ReadCloser {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(maxPause)) // for a body that no handler reads
	return &pacedBody{ReadCloser: body, conn: conn}
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if latest := time.Now().Add(maxPause); b.due.IsZero() || b.due.After(latest) {
		b.due = latest
	}
	if !b.ended {
		_ = b.conn.SetReadDeadline(b.due) // if the connection has gone, the read says so
	}
	n, err := b.ReadCloser.Read(p)
	b.due, b.ended = b.due.Add(time.Duration(n)*time.Second/minBodyRate), err != nil
	if b.ended {
		_ = b.conn.SetWriteDeadline(time.Now().Add(answerTimeout)) // a long upload must not use up its answer's time
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fault.Timeout.Errorf("the request's body came too slowly; it may pause for %v, and must average %d bytes a second", maxPause, minBodyRate)
	}
	return n, err
}
