package shard_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/shard"
)

func TestSessionStatesLeaveAFullDiskRoomToDrain(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		ordered := entity.New(entity.Queue, "ordered")
		ordered.RequiresSession = true
		_, err := f.Commit(t.Context(), machine.Change{Op: machine.OpCreate, Description: &ordered})
		f.must(err)
		f.disk.quota.Store(f.disk.used() + 8*segmentSize)
		sent := 0
		for f.send(strings.Repeat("x", 1000)) == nil {
			sent++
		}
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		states := 0
		for ; err == nil; states++ {
			var r *shard.Receiver
			r, err = f.AcceptSession(entity.Address{Path: ordered.Path}, fmt.Sprint(states), shard.PeekLock)
			f.must(err)
			err = r.SetSessionState(ctx, make([]byte, 1000))
		}
		if !errors.Is(err, fault.Busy) || states < 10 {
			t.Fatalf("session state %d: %v", states, err)
		}
		if drained := len(f.drain()); drained != sent {
			t.Errorf("drained %d of %d", drained, sent)
		}
		time.Sleep(5 * time.Second)
		f.must(f.send("m"))
	})
}

// Without a bound, one request could outgrow the largest log entry and so stop the broker.
func TestSettlementsWithPropertiesCannotSwellAnEntry(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		_, err := f.Commit(t.Context(), &machine.Enqueue{Path: queue.Path, Messages: make([][]byte, 600)})
		f.must(err)
		r, err := f.OpenReceiver(queue, shard.PeekLock)
		f.must(err)
		deliveries, err := r.Take(t.Context(), 600)
		f.must(err)
		edits := message.Edits("").SetProperty("p", strings.Repeat("x", 60<<10))
		var settlements []dispatch.Settlement
		for _, d := range deliveries {
			settlements = append(settlements, dispatch.Settlement{Token: d.LockToken, Outcome: machine.Defer, Edits: edits})
		}
		if err := f.Settle(t.Context(), queue, settlements); !errors.Is(err, fault.Busy) {
			t.Fatalf("got %v, want a retryable refusal", err)
		}
		f.must(f.Settle(t.Context(), queue, settlements[599:])) // its lock was kept
	})
}
