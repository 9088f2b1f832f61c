package shard

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/machine"
)

type metrics struct {
	commits, checkpoints prometheus.Histogram
}

func newMetrics() metrics {
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0001, 2.5, 12)})
	}
	return metrics{
		commits:     histogram("twinbus_commit_seconds", "Time to write, sync and apply one batch of commands."),
		checkpoints: histogram("twinbus_checkpoint_pause_seconds", "Time for which a checkpoint held up commits."),
	}
}

var (
	messagesDesc = prometheus.NewDesc("twinbus_messages", "Messages held, in all entities.", []string{"state"}, nil)
	eventsDesc   = prometheus.NewDesc("twinbus_message_events_total", "What has happened to messages.", []string{"event"}, nil)
	bytesDesc    = prometheus.NewDesc("twinbus_stored_bytes", "Bytes that count against the quotas of all entities.", nil, nil)
	entitiesDesc = prometheus.NewDesc("twinbus_entities", "Queues, topics and subscriptions.", nil, nil)
	streamsDesc  = prometheus.NewDesc("twinbus_streams", "Paired senders' streams whose stamps are kept.", nil, nil)
	evictedDesc  = prometheus.NewDesc("twinbus_stamp_evictions_total", "Stamps forgotten early for lack of room; each could let a duplicate in.", nil, nil)
	fullDesc     = prometheus.NewDesc("twinbus_disk_full", "1 while sends are refused for lack of disk space.", nil, nil)
)

// Metrics returns the shard's metrics. Their labels have a fixed set of values.
func (s *Shard) Metrics() prometheus.Collector { return prometheus.CollectorFunc(s.collect) }

func (s *Shard) collect(out chan<- prometheus.Metric) {
	var totals machine.Totals
	var entities, streams, bytes, full int64
	held := map[string]int64{"active": 0, "scheduled": 0, "dead_lettered": 0, "parked": 0}
	_ = s.View(func(m *machine.Machine) error {
		totals = m.Totals
		for e := range m.Entities().Values() {
			counts := e.Info(0).Counts
			entities, streams, bytes = entities+1, streams+int64(e.Streams()), bytes+counts.Bytes
			held["scheduled"] += counts.Scheduled
			held["dead_lettered"] += counts.DeadLettered + counts.TransferDeadLettered
			if !e.Transfer {
				held["active"] += counts.Active
				continue
			}
			for session := range e.Main().Sessions.Values() {
				held["parked"] += session.Weight
			}
		}
		return nil
	})
	if s.full() {
		full = 1
	}
	for state, n := range held {
		out <- prometheus.MustNewConstMetric(messagesDesc, prometheus.GaugeValue, float64(n), state)
	}
	for event, n := range map[string]uint64{
		"enqueued": totals.Enqueued, "completed": totals.Completed, "dead_lettered": totals.DeadLettered,
		"expired": totals.Expired, "duplicate_dropped": totals.Duplicates, "repeat_dropped": totals.Repeats,
	} {
		out <- prometheus.MustNewConstMetric(eventsDesc, prometheus.CounterValue, float64(n), event)
	}
	for desc, n := range map[*prometheus.Desc]int64{bytesDesc: bytes, entitiesDesc: entities, streamsDesc: streams, fullDesc: full} {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(n))
	}
	out <- prometheus.MustNewConstMetric(evictedDesc, prometheus.CounterValue, float64(totals.StampEvictions))
	s.metrics.commits.Collect(out)
	s.metrics.checkpoints.Collect(out)
}
