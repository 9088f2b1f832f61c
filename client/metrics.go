package client

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/paired"
)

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
	spooledDesc = describe("spool_sends", "Sends in the spool, which wait for a region or were refused.", "state")
	spoolDesc   = describe("spool_bytes", "Size of the sends in the spool.")
	provedDesc  = describe("standby_proved_timestamp_seconds", "When the canary last succeeded; 0 if it never has.", "path")
)

// metrics reads the client's state when it is scraped.
type metrics struct {
	client     *Client
	registerer prometheus.Registerer // or nil
}

func registerMetrics(c *Client, registerer prometheus.Registerer) (*metrics, error) {
	m := &metrics{c, registerer}
	if registerer != nil {
		if err := registerer.Register(m); err != nil {
			return nil, fmt.Errorf("register metrics: %w; give each client a label of its own with prometheus.WrapRegistererWith", err)
		}
	}
	return m, nil
}

func (m *metrics) unregister() {
	if m.registerer != nil {
		m.registerer.Unregister(m)
	}
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{sendsDesc, eventsDesc, droppedDesc, routeDesc, pendingDesc, linkDesc, standbyDesc, provedDesc, spooledDesc, spoolDesc} {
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
	if m.client.spool != nil {
		held := m.client.spoolState()
		gauge(spooledDesc, int64(held.Sends), "waiting")
		gauge(spooledDesc, int64(held.Refused), "refused")
		gauge(spoolDesc, held.Bytes)
	}
	destinations, _ := m.client.pair.Snapshot()
	for _, d := range destinations {
		status := d.Status()
		for i := range d.Counts.Sends {
			counter(sendsDesc, &d.Counts.Sends[i], d.Path(), paired.Outcome(i).String())
		}
		for i := range d.Counts.Events {
			counter(eventsDesc, &d.Counts.Events[i], d.Path(), strings.ReplaceAll(EventKind(i).String(), " ", "_"))
		}
		for _, route := range []Route{Direct, Parked, Bypass} {
			gauge(routeDesc, oneIf(status.Route == route), d.Path(), route.String())
		}
		for side, link := range status.Links {
			gauge(linkDesc, oneIf(link.Up), d.Path(), failover.Side(side).String())
		}
		gauge(pendingDesc, int64(status.Pending), d.Path())
		gauge(standbyDesc, oneIf(status.Standby == Failing), d.Path())
		gauge(provedDesc, max(status.StandbyAt.Unix(), 0), d.Path())
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
