package amqpfront

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	connections prometheus.Gauge
	links       prometheus.Gauge
	requests    *prometheus.CounterVec
	refusals    *prometheus.CounterVec
}

func newMetrics() metrics {
	return metrics{
		connections: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "twinbus_amqp_connections", Help: "Open AMQP connections.",
		}),
		links: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "twinbus_amqp_links", Help: "Open links that send to or receive from an entity.",
		}),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "twinbus_amqp_requests_total", Help: "Token and management requests, by operation.",
		}, []string{"operation"}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "twinbus_amqp_refusals_total", Help: "Links, sends, settlements and requests refused, by AMQP condition.",
		}, []string{"condition"}),
	}
}

func (m metrics) collect(out chan<- prometheus.Metric) {
	for _, collector := range []prometheus.Collector{m.connections, m.links, m.requests, m.refusals} {
		collector.Collect(out)
	}
}
