// Package dialect is the listening end of Service Bus's dialect of AMQP, as far
// as the broker and the gateway share it: connections and their shutdown, which
// link is for what, requests to $cbs and $management, and the form of a refusal.
package dialect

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
)

const (
	maxConnections = 1 << 16
	// shutdownGrace is how long a shutdown waits to answer what is in flight.
	shutdownGrace = 2 * time.Second
)

// Server keeps the connections of one broker or gateway.
type Server struct {
	// Stopping ends when a shutdown begins.
	Stopping context.Context

	name     string
	accept   func(*Conn) Handler
	logger   *slog.Logger
	open     prometheus.Gauge
	refusals *prometheus.CounterVec
	stop     context.CancelFunc
	serving  sync.WaitGroup

	mu          sync.Mutex
	connections map[*Conn]struct{}
}

// NewServer makes a server that clients know as "the " + name. accept is called
// for each new connection, before anything is read from it.
func NewServer(name string, accept func(*Conn) Handler, logger *slog.Logger) *Server {
	s := &Server{
		name: name, accept: accept, logger: logger, connections: map[*Conn]struct{}{},
		open: prometheus.NewGauge(prometheus.GaugeOpts{Name: "twinbus_amqp_connections", Help: "Open AMQP connections."}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "twinbus_amqp_refusals_total", Help: "Links, sends, settlements and requests refused, by AMQP condition.",
		}, []string{"condition"}),
	}
	s.Stopping, s.stop = context.WithCancel(context.Background())
	return s
}

// Collect gives the server's metrics.
func (s *Server) Collect(out chan<- prometheus.Metric) {
	s.open.Collect(out)
	s.refusals.Collect(out)
}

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

func (s *Server) admit(socket net.Conn) *Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Stopping.Err() != nil {
		return nil
	}
	if len(s.connections) >= maxConnections {
		s.refusals.WithLabelValues(amqp.ResourceLimit).Inc()
		return nil
	}
	c := newConn(s, socket)
	s.connections[c] = struct{}{}
	s.open.Inc()
	s.serving.Add(1)
	return c
}

func (s *Server) dismiss(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c)
	s.open.Dec()
	s.serving.Done()
}

func (s *Server) snapshot() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.connections))
}

// Recheck calls [Handler.Recheck] for every connection.
func (s *Server) Recheck() {
	for _, c := range s.snapshot() {
		c.handler.Recheck()
	}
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
	s.serving.Wait()
}
