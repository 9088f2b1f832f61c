// Package amqpfront speaks Service Bus's dialect of AMQP. It turns links and
// requests into calls on a namespace, and holds no messaging rule of its own.
package amqpfront

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/namespace"
)

const (
	maxConnections = 1 << 16
	// shutdownGrace is how long a shutdown waits to answer what is in flight.
	shutdownGrace = 2 * time.Second
)

// Server serves AMQP connections to one namespace.
type Server struct {
	namespace *namespace.Namespace
	logger    *slog.Logger
	metrics   metrics

	stopping context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu          sync.Mutex
	connections map[*connection]struct{}
}

// New makes a server, which must be shut down before its namespace is closed.
func New(ns *namespace.Namespace, logger *slog.Logger) *Server {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	s := &Server{namespace: ns, logger: logger, metrics: newMetrics(), connections: map[*connection]struct{}{}}
	s.stopping, s.stop = context.WithCancel(context.Background())
	changed := ns.Changed()
	s.workers.Go(func() { s.watchCatalog(changed) })
	return s
}

// Metrics returns the server's metrics.
func (s *Server) Metrics() prometheus.Collector { return prometheus.CollectorFunc(s.metrics.collect) }

// Serve runs one connection to its end, and closes it.
func (s *Server) Serve(socket net.Conn) {
	c := s.admit(socket)
	if c == nil {
		_ = socket.Close()
		return
	}
	defer s.dismiss(c)
	if err := c.serve(); !errors.Is(err, amqp.ErrClosed) {
		s.logger.Debug("an AMQP connection ended", "from", socket.RemoteAddr(), "error", err)
	}
}

func (s *Server) admit(socket net.Conn) *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Err() != nil {
		return nil
	}
	if len(s.connections) >= maxConnections {
		s.metrics.refusals.WithLabelValues(amqp.ResourceLimit).Inc()
		return nil
	}
	c := newConnection(s, socket)
	s.connections[c] = struct{}{}
	s.metrics.connections.Inc()
	s.workers.Add(1)
	return c
}

func (s *Server) dismiss(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c)
	s.metrics.connections.Dec()
	s.workers.Done()
}

func (s *Server) snapshot() []*connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.connections))
}

// Shutdown closes every connection with amqp:connection:forced, which SDKs take
// as a reason to reconnect. First it answers what is in flight, for a moment or
// until ctx ends, so that no client has to guess whether its send was kept.
func (s *Server) Shutdown(ctx context.Context) {
	s.stop()
	grace, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	var closers sync.WaitGroup
	for _, c := range s.snapshot() {
		closers.Go(func() { c.shutdown(grace) })
	}
	closers.Wait()
	s.workers.Wait()
}

// watchCatalog ends the links that a change of keys or entities has left without ground.
func (s *Server) watchCatalog(changed <-chan struct{}) {
	for {
		select {
		case <-changed:
		case <-s.stopping.Done():
			return
		}
		changed = s.namespace.Changed()
		start := time.Now()
		for _, c := range s.snapshot() {
			c.recheck()
		}
		// Resting in proportion keeps a burst of changes from filling a core with passes.
		select {
		case <-time.After(4 * time.Since(start)):
		case <-s.stopping.Done():
		}
	}
}
