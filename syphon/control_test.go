package syphon_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/syphon"
)

func TestAnOperatorSteersTheSyphonInsideASecondary(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{embedded: true})
	operator := control.Client{Connection: must(sas.ParseConnection(r.secondary.ConnectionString()))}
	call := func(method, path string, request syphon.Request) syphon.Status {
		var statuses []syphon.Status
		if err := operator.Call(r.ctx, method, syphon.ControlPath+path, request, &statuses); err != nil {
			t.Fatal(err)
		}
		return statuses[0]
	}
	p := r.parker("orders")
	p.oneByOne("a")
	r.awaitOrders(1)

	stranger := operator
	stranger.Connection.Key = sas.NewSecret()
	if err := stranger.Call(r.ctx, http.MethodPost, syphon.ControlPath+"/pause", nil, nil); !errors.Is(err, fault.Unauthorized) {
		t.Errorf("a wrong key got %v", err)
	}
	if err := operator.Call(r.ctx, http.MethodPost, syphon.ControlPath+"/pause", syphon.Request{Namespace: "other"}, nil); !errors.Is(err, fault.NotFound) {
		t.Errorf("an unknown partner got %v", err)
	}
	if call(http.MethodGet, "", syphon.Request{}).Paused || !call(http.MethodPost, "/pause", syphon.Request{}).Paused {
		t.Error("paused by the wrong call")
	}
	p.oneByOne("b", "c")
	r.until("the backlog shows", func() bool { return call(http.MethodGet, "", syphon.Request{}).Destinations[0].Depth == 2 })
	r.expect("orders", "a")

	if got := call(http.MethodPost, "/limit", syphon.Request{Rate: 500}).Rate; got != 500 {
		t.Errorf("rate %d", got)
	}
	call(http.MethodPost, "/resume", syphon.Request{Namespace: "Shop"})
	r.awaitOrders(3)
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	r := newRig(t, options{})
	r.parker("orders").oneByOne("a", "b")
	r.config.Paused = true
	s, registry := r.start(), prometheus.NewPedanticRegistry()
	r.config.Namespace = "other"
	registry.MustRegister(s.Metrics(), must(syphon.New(r.config)).Metrics())
	r.until("the backlog shows", func() bool { return destination(s, "orders").Depth == 2 })
	err := testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP twinbus_syphon_depth Parked messages that wait.
# TYPE twinbus_syphon_depth gauge
twinbus_syphon_depth{destination="orders",partner="shop"} 2
# HELP twinbus_syphon_drain_seconds Time to drain at the recent pace; +Inf if the backlog is not shrinking.
# TYPE twinbus_syphon_drain_seconds gauge
twinbus_syphon_drain_seconds{destination="orders",partner="shop"} +Inf
`), "twinbus_syphon_depth", "twinbus_syphon_drain_seconds")
	if err != nil {
		t.Error(err)
	}
}
