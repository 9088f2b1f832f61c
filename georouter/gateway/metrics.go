package gateway

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/ops"
	"github.com/twinbus/twinbus/internal/paired"
)

const metricPrefix = "twinbus_gateway_"

type metrics struct {
	outcomes, events, httpRefusals *prometheus.CounterVec
	sends                          [paired.Unknown + 1]prometheus.Counter // outcomes, looked up once
}

func newMetrics() *metrics {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, []string{label})
	}
	m := &metrics{
		outcomes:     counter("sends_total", "Sends that have finished, by outcome.", "outcome"),
		events:       counter("events_total", "Changes of a stream's route, and of its standby path's health.", "kind"),
		httpRefusals: counter("http_refusals_total", "HTTP requests that the gateway itself refused, by condition.", "condition"),
	}
	for i := range m.sends {
		m.sends[i] = m.outcomes.WithLabelValues(paired.Outcome(i).String())
	}
	return m
}

func (m *metrics) noteEvent(kind failover.EventKind) {
	m.events.WithLabelValues(strings.ReplaceAll(kind.String(), " ", "_")).Inc()
}

var (
	credentialsDesc = prometheus.NewDesc(metricPrefix+"credentials", "Credentials that have upstream connections for sends.", nil, nil)
	streamsDesc     = prometheus.NewDesc(metricPrefix+"streams", "Streams, by the route that their new sends take.", []string{"route"}, nil)
	regionDesc      = prometheus.NewDesc(metricPrefix+"region_up", "1 while a region answers the gateway's probes.", []string{"region"}, nil)
)

func (g *Gateway) registry() *prometheus.Registry {
	registry := ops.NewRegistry()
	registry.MustRegister(g.metrics.outcomes, g.metrics.events, g.metrics.httpRefusals, prometheus.CollectorFunc(g.collect))
	return registry
}

func (g *Gateway) collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	g.amqp.Collect(out)
	credentials, routes := g.accounts.census()
	gauge(credentialsDesc, credentials)
	for route, streams := range routes {
		gauge(streamsDesc, streams, failover.Route(route).String())
	}
	for side, err := range g.regions.troubles() {
		up := 0
		if err == nil {
			up = 1
		}
		gauge(regionDesc, up, failover.Side(side).String())
	}
}
