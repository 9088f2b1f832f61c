package syphon

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Status is a syphon's state, and the backlog as it last measured it.
type Status struct {
	Namespace string `json:"namespace"`
	Paused    bool   `json:"paused"`
	// Rate is the limit in messages a second, or 0.
	Rate int `json:"rate"`
	// Each problem is empty while all is well.
	PrimaryProblem   string `json:"primary_problem,omitempty"`
	SecondaryProblem string `json:"secondary_problem,omitempty"`
	SurveyProblem    string `json:"survey_problem,omitempty"`

	SurveyedAt   time.Time     `json:"surveyed_at,omitzero"`
	Destinations []Destination `json:"destinations"`
}

// Destination is one queue or topic. Its counts are of the application's messages.
type Destination struct {
	// Path is empty for parked messages that name no destination that is allowed.
	Path string `json:"path"`
	// Depth and Bytes measure the parked messages that wait.
	Depth         int64   `json:"depth"`
	Bytes         int64   `json:"bytes"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// DrainSeconds is the time to drain at the recent pace, or nil if the
	// backlog is not shrinking.
	DrainSeconds *float64 `json:"drain_seconds"`
	// DeadLetters is the messages in the envelopes that wait to be redriven,
	// including any that shared one with a refused send and did get home.
	DeadLetters int64 `json:"dead_letters"`
	// Problem says why the destination is taking no messages.
	Problem string `json:"problem,omitempty"`

	// Delivered and DeadLettered count what this syphon has done since it began.
	Delivered    int64 `json:"delivered"`
	DeadLettered int64 `json:"dead_lettered"`
}

// Status returns at once. A running syphon measures the backlog every second.
func (s *Syphon) Status() Status {
	s.mu.Lock()
	status := Status{Namespace: s.config.Namespace, Paused: s.paused, Rate: s.limit.Load().perSecond}
	s.mu.Unlock()
	status.PrimaryProblem, status.SecondaryProblem = text(*s.primary.trouble.Load()), text(*s.secondary.trouble.Load())
	s.destinations.describe(&status)
	return status
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Metrics returns [Syphon.Status] as a collector. Those of several syphons can share a registry.
func (s *Syphon) Metrics() prometheus.Collector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("twinbus_syphon_"+name, help, labels, prometheus.Labels{"partner": s.config.Namespace})
	}
	paused := describe("paused", "Whether the syphon is paused.")
	connected := describe("connected", "Whether the syphon can use the broker.", "broker")
	depth := describe("depth", "Parked messages that wait.", "destination")
	bytes := describe("bytes", "Size of the parked messages that wait.", "destination")
	oldest := describe("oldest_seconds", "Age of the oldest parked message.", "destination")
	drain := describe("drain_seconds", "Time to drain at the recent pace; +Inf if the backlog is not shrinking.", "destination")
	stuck := describe("stuck", "Whether the destination is refusing messages for now.", "destination")
	deadLetters := describe("dead_letters", "Parked messages that wait to be redriven.", "destination")
	delivered := describe("delivered_total", "Messages that this syphon has sent home.", "destination")
	deadLettered := describe("dead_lettered_total", "Parked messages that this syphon has dead-lettered.", "destination")

	descriptions := []*prometheus.Desc{paused, connected, depth, bytes, oldest, drain, stuck, deadLetters, delivered, deadLettered}
	return collector{descriptions, func(out chan<- prometheus.Metric) {
		gauge := func(d *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
		}
		flag := map[bool]float64{true: 1}
		status := s.Status()
		gauge(paused, flag[status.Paused])
		gauge(connected, flag[status.PrimaryProblem == ""], "primary")
		gauge(connected, flag[status.SecondaryProblem == ""], "secondary")
		for _, d := range status.Destinations {
			seconds := math.Inf(1)
			if d.DrainSeconds != nil {
				seconds = *d.DrainSeconds
			}
			gauge(depth, float64(d.Depth), d.Path)
			gauge(bytes, float64(d.Bytes), d.Path)
			gauge(oldest, d.OldestSeconds, d.Path)
			gauge(drain, seconds, d.Path)
			gauge(stuck, flag[d.Problem != ""], d.Path)
			gauge(deadLetters, float64(d.DeadLetters), d.Path)
			out <- prometheus.MustNewConstMetric(delivered, prometheus.CounterValue, float64(d.Delivered), d.Path)
			out <- prometheus.MustNewConstMetric(deadLettered, prometheus.CounterValue, float64(d.DeadLettered), d.Path)
		}
	}}
}

// collector is [prometheus.CollectorFunc] for metrics that may not exist yet when it is registered.
type collector struct {
	descriptions []*prometheus.Desc
	collect      func(chan<- prometheus.Metric)
}

func (c collector) Collect(out chan<- prometheus.Metric) { c.collect(out) }

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range c.descriptions {
		out <- d
	}
}
