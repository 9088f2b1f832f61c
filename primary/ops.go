package primary

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/twinbus/twinbus/internal/config"
)

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func (b *Broker) openOps() error {
	if b.config.Ops == "" {
		return nil
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /health", b.serveHealth)
	routes.Handle("GET /metrics", promhttp.HandlerFor(b.metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	at, err := parseAddress(b.config.Ops)
	if err == nil {
		b.addresses.Ops, err = b.openPort(at, func(amqp net.Conn) { _ = amqp.Close() }, routes)
	}
	return config.At("ops", err)
}

// serveHealth answers in the form of Microsoft's emulator, for probes written for that.
func (b *Broker) serveHealth(w http.ResponseWriter, _ *http.Request) {
	err := errors.New("the broker is starting or stopping")
	if b.ready.Load() {
		err = b.namespace.Health()
	}
	w.Header().Set("Content-Type", "application/json")
	answer := map[string]string{"status": "healthy"}
	if err != nil {
		answer = map[string]string{"status": "unhealthy", "message": err.Error()}
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(answer)
}
