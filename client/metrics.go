package client

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/failover"
)

type outcome uint8

const (
	sentDirect outcome = iota
	sentParked
	failed
	unknown
)

var outcomeNames = [...]string{"direct", "parked", "failed", "unknown"}

func outcomeOf(s *failover.Send) outcome {
	switch {
	case s.Err == nil && s.Parked:
		return sentParked
	case s.Err == nil:
		return sentDirect
	case errors.Is(s.Err, ErrOutcomeUnknown):
		return unknown
	}
	return failed
}

// counts are one destination's counters.
type counts struct {
	sends  [len(outcomeNames)]atomic.Uint64
	events [StandbyFailing + 1]atomic.Uint64
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("twinbus_client_"+name, help, labels, nil)
}

var (
	sendsDesc   = describe("sends_total", "Sends that have finished, by outcome.", "path", "outcome")
	eventsDesc  = describe("events_total", "Changes of route and of the standby path's health.", "path", "kind")
	droppedDesc = describe("events_dropped_total", "Events that a slow OnStateChange never got.")
	routeDesc   = describe("route", "1 for the route that new sends take.", "path", "route")
	pendingDesc = describe("pending_sends", "Sends that have no answer yet.", "path")
	linkDesc    = describe("link_up", "1 while the link to a region is attached.", "path", "region")
	standbyDesc = describe("standby_failing", "1 while the standby path is known not to work.", "path")
	provedDesc  = describe("standby_proved_timestamp_seconds", "When the canary last succeeded; 0 if it never has.", "path")
)

// metrics reads the client's state when it is scraped.
type metrics struct{ client *Client }

func registerMetrics(c *Client) (*metrics, error) {
	m := &metrics{c}
	if registerer := c.options.Registerer; registerer != nil {
		if err := registerer.Register(m); err != nil {
			return nil, fmt.Errorf("register metrics: %w; give each client a label of its own with prometheus.WrapRegistererWith", err)
		}
	}
	return m, nil
}

func (m *metrics) unregister() {
	if registerer := m.client.options.Registerer; registerer != nil {
		registerer.Unregister(m)
	}
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{sendsDesc, eventsDesc, droppedDesc, routeDesc, pendingDesc, linkDesc, standbyDesc, provedDesc} {
		out <- desc
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	counter := func(desc *prometheus.Desc, value *atomic.Uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value.Load()), labels...)
	}
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	counter(droppedDesc, &m.client.events.dropped)
	destinations, _ := m.client.snapshot()
	for _, d := range destinations {
		status := d.status()
		for i, name := range outcomeNames {
			counter(sendsDesc, &d.counts.sends[i], d.path, name)
		}
		for i := range d.counts.events {
			counter(eventsDesc, &d.counts.events[i], d.path, strings.ReplaceAll(EventKind(i).String(), " ", "_"))
		}
		for _, route := range []Route{Direct, Parked, Bypass} {
			gauge(routeDesc, oneIf(status.Route == route), d.path, route.String())
		}
		for side, link := range status.Links {
			gauge(linkDesc, oneIf(link.Up), d.path, failover.Side(side).String())
		}
		gauge(pendingDesc, int64(status.Pending), d.path)
		gauge(standbyDesc, oneIf(status.Standby == Failing), d.path)
		gauge(provedDesc, max(status.StandbyAt.Unix(), 0), d.path)
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
