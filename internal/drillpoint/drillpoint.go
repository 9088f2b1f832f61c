// Package drillpoint lets a drill switch faults on inside a running broker.
// Each fault ends by itself, so a drill that dies leaves no outage behind.
//
// Network faults touch only the connections given to [Endpoint.Wrap]. The
// endpoint's own requests are not among them, so a fault can always be ended.
package drillpoint

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/impair"
)

const (
	// Path is where a broker serves the endpoint. GET lists the faults in force,
	// POST begins a [Fault], and DELETE ends the one with an ID, or else all.
	Path = "/$drill"
	// MaxDuration is the longest that one fault may last.
	MaxDuration = 5 * time.Minute

	maxFaults = 64
)

// Fault is something to go wrong for a while.
type Fault struct {
	// ID is set by the endpoint.
	ID string `json:"id,omitempty"`
	impair.Effect
	FullDisk bool          `json:"full_disk,omitempty"`
	For      time.Duration `json:"for_ns"`
}

// Endpoint is the [http.Handler] for [Path].
type Endpoint struct {
	http.Handler
	link     *impair.Link
	fillDisk func(bool)
	logger   *slog.Logger

	mu     sync.Mutex
	active map[string]*activeFault // nil once closed
}

type activeFault struct {
	Fault
	expiry    *time.Timer
	endEffect func()
}

// New returns an endpoint with no fault in force. fillDisk makes the broker's
// disk full, or roomy again.
func New(guard control.Guard, fillDisk func(bool), logger *slog.Logger) *Endpoint {
	mux := http.NewServeMux()
	e := &Endpoint{Handler: mux, link: impair.NewLink(), fillDisk: fillDisk, logger: logger, active: map[string]*activeFault{}}
	mux.Handle("GET "+Path, control.Handle(guard, e.list))
	mux.Handle("POST "+Path, control.Handle(guard, e.begin))
	mux.Handle("DELETE "+Path, control.Handle(guard, func(ctx context.Context, f Fault) ([]Fault, error) {
		e.end(f.ID)
		return e.list(ctx, f)
	}))
	return e
}

// Wrap exposes an accepted connection to network faults.
func (e *Endpoint) Wrap(conn net.Conn) net.Conn { return e.link.Wrap(conn) }

// Close ends every fault and breaks every wrapped connection.
func (e *Endpoint) Close() {
	e.mu.Lock()
	e.endLocked("")
	e.active = nil
	e.mu.Unlock()
	e.link.Close()
}

func (e *Endpoint) list(context.Context, Fault) ([]Fault, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	faults := []Fault{}
	for _, f := range e.active {
		faults = append(faults, f.Fault)
	}
	return faults, nil
}

func (e *Endpoint) begin(_ context.Context, f Fault) (Fault, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case f.For <= 0 || f.For > MaxDuration:
		return f, fault.BadArgument.Errorf("a fault must last between 1ns and %v, not %v", MaxDuration, f.For)
	case f.Delay < 0 || f.Delay > f.For || f.Bandwidth < 0:
		return f, fault.BadArgument.Errorf("a delay must be between 0 and the fault's length, and a bandwidth must not be negative")
	case len(e.active) >= maxFaults:
		return f, fault.QuotaExceeded.Errorf("%d faults are in force already, which is the limit", maxFaults)
	case e.active == nil:
		return f, fault.Busy.Errorf("the broker is stopping")
	}
	f.ID = rand.Text()
	e.logger.Warn("a drill began a fault", "id", f.ID, "for", f.For, "network", f.Effect, "full_disk", f.FullDisk)
	e.active[f.ID] = &activeFault{f, time.AfterFunc(f.For, func() { e.end(f.ID) }), e.link.Apply(f.Effect)}
	if f.FullDisk {
		e.fillDisk(true)
	}
	return f, nil
}

// end ends one fault, or all of them for "".
func (e *Endpoint) end(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endLocked(id)
}

func (e *Endpoint) endLocked(id string) {
	var wasFull, staysFull bool
	for _, f := range e.active {
		if id != "" && id != f.ID {
			staysFull = staysFull || f.FullDisk
			continue
		}
		wasFull = wasFull || f.FullDisk
		f.expiry.Stop()
		f.endEffect()
		delete(e.active, f.ID)
		e.logger.Info("a drill's fault ended", "id", f.ID)
	}
	if wasFull && !staysFull {
		e.fillDisk(false)
	}
}
