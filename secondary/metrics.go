package secondary

import "github.com/prometheus/client_golang/prometheus"

var confirmedDesc = prometheus.NewDesc("twinbus_secondary_catalog_confirmed",
	"1 while the copy of the partner's catalog is known to be current.", []string{"namespace"}, nil)

// Metrics returns the secondary's metrics.
func (s *Secondary) Metrics() prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for name, c := range s.copies {
			var confirmed float64
			if c.confirmed() {
				confirmed = 1
			}
			out <- prometheus.MustNewConstMetric(confirmedDesc, prometheus.GaugeValue, confirmed, name)
		}
	})
}
