package georouter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/ops"
)

type metrics struct {
	registry                 *prometheus.Registry
	lookups, queries, chosen *prometheus.CounterVec
	malformed                prometheus.Counter
}

var regionHealth = prometheus.NewDesc("twinbus_router_region_health", "1 for the state that this router sees a region in, and 0 for the others.",
	[]string{"region", "namespace", "health"}, nil)

func (r *Router) newMetrics() metrics {
	registry := ops.NewRegistry()
	registry.MustRegister(healthCollector{r})
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: "twinbus_router_" + name + "_total", Help: help}, labels)
	}
	return metrics{
		registry:  registry,
		lookups:   counter("lookups", "Lookups, by HTTP status.", "status"),
		queries:   counter("dns_queries", "DNS queries answered, by response code.", "rcode"),
		chosen:    counter("chosen", "Answers of either kind, by the region that came first.", "region"),
		malformed: counter("dns_malformed", "Malformed DNS queries, which are dropped.").WithLabelValues(),
	}
}

type healthCollector struct{ *Router }

func (healthCollector) Describe(out chan<- *prometheus.Desc) { out <- regionHealth }

func (c healthCollector) Collect(out chan<- prometheus.Metric) {
	for _, region := range c.regions() {
		for _, health := range []lookup.Health{lookup.Healthy, lookup.Draining, lookup.Unwritable, lookup.Unreachable} {
			var value float64
			if health == region.Health {
				value = 1
			}
			out <- prometheus.MustNewConstMetric(regionHealth, prometheus.GaugeValue, value, region.Name, region.Namespace, string(health))
		}
	}
}

func (r *Router) health() error {
	if failure := r.dnsFailure.Load(); failure != nil {
		return fmt.Errorf("DNS has stopped: %w", *failure)
	}
	if !slices.ContainsFunc(r.regions(), func(s gossip.Status) bool { return s.Health != lookup.Unreachable }) {
		// It still answers, but a load balancer should prefer a router that is not cut off.
		return errors.New("no region answers this router")
	}
	return nil
}
