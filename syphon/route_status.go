package syphon

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// RouteStatus is what a [Route] has done since it was made, and what hinders it.
type RouteStatus struct {
	Name string
	// Moved counts a message again if its completion was lost.
	Moved, DeadLettered int64
	// Oldest is the age of the first message that waits in the source.
	Oldest time.Duration
	// Inactive, after a drain, counts the scheduled and deferred messages that it left.
	Inactive int64
	// SourceProblem and DestinationProblem are "" while all is well.
	SourceProblem, DestinationProblem string
}

// Status describes the route.
func (r *Route) Status() RouteStatus {
	status := RouteStatus{
		Name: r.config.Name, Moved: r.moved.Load(), DeadLettered: r.deadLettered.Load(), Inactive: r.inactive.Load(),
		SourceProblem: text(*r.sourceTrouble.Load()), DestinationProblem: text(cmp.Or(*r.destination.trouble.Load(), *r.refusal.Load())),
	}
	if at := r.oldest.Load(); at != 0 {
		status.Oldest = max(time.Since(time.UnixMilli(at)), 0)
	}
	return status
}

// Metrics returns [Route.Status] as a collector. Those of several routes can share a registry.
func (r *Route) Metrics() prometheus.Collector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("twinbus_route_"+name, help, labels, prometheus.Labels{"route": r.config.Name})
	}
	moved := describe("moved_total", "Messages that the destination has acknowledged to this syphon.")
	deadLettered := describe("dead_lettered_total", "Messages that this syphon has dead-lettered at the source.")
	oldest := describe("oldest_seconds", "Age of the first message that waits in the source.")
	working := describe("working", "Whether the route can use that end.", "end")
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		status, flag := r.Status(), map[bool]float64{true: 1}
		out <- prometheus.MustNewConstMetric(moved, prometheus.CounterValue, float64(status.Moved))
		out <- prometheus.MustNewConstMetric(deadLettered, prometheus.CounterValue, float64(status.DeadLettered))
		out <- prometheus.MustNewConstMetric(oldest, prometheus.GaugeValue, status.Oldest.Seconds())
		out <- prometheus.MustNewConstMetric(working, prometheus.GaugeValue, flag[status.SourceProblem == ""], "source")
		out <- prometheus.MustNewConstMetric(working, prometheus.GaugeValue, flag[status.DestinationProblem == ""], "destination")
	})
}
