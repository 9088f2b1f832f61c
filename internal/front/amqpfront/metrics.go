package amqpfront

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	links    prometheus.Gauge
	requests *prometheus.CounterVec
}

func newMetrics() metrics {
	return metrics{
		links: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "twinbus_amqp_links", Help: "Open links that send to or receive from an entity.",
		}),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "twinbus_amqp_requests_total", Help: "Token and management requests, by operation.",
		}, []string{"operation"}),
	}
}
