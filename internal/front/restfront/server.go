// Package restfront serves Service Bus's REST API for sending and receiving.
// Package rest translates, and the namespace decides.
package restfront

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/rest"
)

const (
	// maxInFlight bounds the bytes of the larger sends that are being read or committed.
	// Past it a send waits its turn, for roomWait.
	maxInFlight = 512 << 20
	roomWait    = 5 * time.Second
	// smallSend costs less than a request's headers may, so it never waits behind slow uploads.
	smallSend = 64 << 10
)

// Server serves one namespace's REST API.
type Server struct {
	namespace *namespace.Namespace
	others    http.Handler
	logger    *slog.Logger
	requests  *prometheus.CounterVec
	room      *semaphore.Weighted

	stopping context.Context
	stop     context.CancelFunc
}

// New makes a server, which passes requests that are not its own to others.
func New(ns *namespace.Namespace, others http.Handler, logger *slog.Logger) *Server {
	s := &Server{
		namespace: ns, others: others, logger: logger, room: semaphore.NewWeighted(maxInFlight),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "twinbus_rest_requests_total", Help: "REST requests, by operation and by the condition that refused them, if any.",
		}, []string{"operation", "condition"}),
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	return s
}

// Metrics returns the server's metrics.
func (s *Server) Metrics() prometheus.Collector { return s.requests }

// Stop ends the receives that are waiting, so that the listener need not cut them off.
func (s *Server) Stop() { s.stop() }

// call is one request, with its response.
type call struct {
	*Server
	rest.Request
	caller *namespace.Caller
	w      http.ResponseWriter
	r      *http.Request
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request, ours := rest.Route(r)
	if !ours {
		s.others.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	c := &call{s, request, s.namespace.NewCaller(), w, r}
	var condition fault.Condition
	if err := c.serve(); err != nil {
		if errors.Is(err, context.Canceled) {
			err = fault.Busy.Errorf("the request was cancelled, and may or may not have taken effect")
		}
		if condition = fault.Of(err); condition == fault.Internal {
			s.logger.Error("a REST request failed", "operation", request.Operation, "entity", request.Address, "error", err)
		}
		rest.Refuse(w, r, rest.Status(err), err.Error())
	}
	s.requests.WithLabelValues(string(request.Operation), string(condition)).Inc()
}

func (c *call) serve() error {
	token, err := rest.Token(c.r)
	if err != nil {
		return err
	}
	if _, err := c.caller.AddToken(c.Address.String(), token); err != nil {
		return err
	}
	switch c.Operation {
	case rest.OpSend:
		return c.send()
	case rest.OpComplete:
		return c.settle(namespace.Complete)
	case rest.OpUnlock:
		return c.settle(namespace.Abandon)
	case rest.OpRenew:
		until, err := c.renew()
		if err == nil {
			rest.PresentRenewal(c.w.Header(), until)
		}
		return err
	default:
		return c.receive()
	}
}

func (c *call) send() error {
	sender, err := c.caller.OpenSender(c.Address, "")
	if err != nil {
		return err
	}
	if size := rest.BodyLimit(c.r, sender.MaxSendSize()); size > smallSend {
		wait, cancel := context.WithTimeout(c.r.Context(), roomWait)
		defer cancel()
		if c.room.Acquire(wait, size) != nil {
			return fault.Busy.Errorf("the broker is taking %d MiB of sends over HTTP already; try again", maxInFlight>>20)
		}
		defer c.room.Release(size)
	}
	send, err := rest.ReadSend(c.r, sender.MaxSendSize())
	if err != nil {
		return err
	}
	committed := make(chan error, 1)
	format, payload := send.Transfer()
	sender.Send(format, payload, func(err error) { committed <- err })
	if err := <-committed; err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusCreated)
	return nil
}
