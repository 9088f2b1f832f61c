package syphon_test

import (
	"bytes"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/primary"
)

func TestRestoredSourceLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{}, false)
	live := func(data, body string, routed bool) {
		config := brokertest.Queues("out")
		config.Data = data
		source := brokertest.Start(t, config)
		r.route.From.Connection, r.away = source.ConnectionString(), r.dial(source.ConnectionString(), "")
		if r.post("out", spread(0, body)...); routed {
			r.drainRoute()
		}
		if err := source.Close(); err != nil {
			t.Fatal(err)
		}
	}
	snapshot := t.TempDir()
	live(snapshot, "in the snapshot", false)
	for _, body := range []string{"before the restore", "after the restore"} { // both get sequence number 2
		data := t.TempDir()
		if err := os.CopyFS(data, os.DirFS(snapshot)); err != nil {
			t.Fatal(err)
		}
		live(data, body, true)
	}
	r.expect("orders", "in the snapshot", "before the restore", "after the restore")
}

func TestRouteRetiresOnlyBlocksThatHaveLeftTheSource(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t, primary.Queue{}, false)
	var log bytes.Buffer
	r.route.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	staying := text("staying")
	staying.Annotations = map[any]any{"x-opt-scheduled-enqueue-time": time.Now().Add(time.Hour)}
	r.post("out", must(staying.MarshalBinary()))
	r.post("out", spread(0, numbered("m", 2*stream.MaxRanges+10)...)...)
	r.drainRoute()
	// The first block still has a message, and the third has numbers to come.
	if got := log.String(); strings.Count(got, "retired") != 1 || !strings.Contains(got, "first=4096") {
		t.Errorf("want only the second block retired:\n%s", got)
	}
}
