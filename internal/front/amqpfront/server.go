// Package amqpfront speaks Service Bus's dialect of AMQP. It turns links and
// requests into calls on a namespace, and holds no messaging rule of its own.
package amqpfront

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/namespace"
)

// Server serves AMQP connections to one namespace.
type Server struct {
	*dialect.Server
	namespace *namespace.Namespace
	metrics   metrics
	watcher   sync.WaitGroup
}

// New makes a server, which must be shut down before its namespace is closed.
func New(ns *namespace.Namespace, logger *slog.Logger) *Server {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	s := &Server{namespace: ns, metrics: newMetrics()}
	s.Server = dialect.NewServer("broker", s.accept, logger)
	changed := ns.Changed()
	s.watcher.Go(func() { s.watchCatalog(changed) })
	return s
}

// Metrics returns the server's metrics.
func (s *Server) Metrics() prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		s.Collect(out)
		s.metrics.links.Collect(out)
		s.metrics.requests.Collect(out)
	})
}

// Shutdown is [dialect.Server.Shutdown], after which the namespace is not used.
func (s *Server) Shutdown(ctx context.Context) {
	s.Server.Shutdown(ctx)
	s.watcher.Wait()
}

// watchCatalog ends the links that a change of keys or entities has left without ground.
func (s *Server) watchCatalog(changed <-chan struct{}) {
	for {
		select {
		case <-changed:
		case <-s.Stopping.Done():
			return
		}
		changed = s.namespace.Changed()
		start := time.Now()
		s.Recheck()
		// Resting in proportion keeps a burst of changes from filling a core with passes.
		select {
		case <-time.After(4 * time.Since(start)):
		case <-s.Stopping.Done():
		}
	}
}
