package shard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/shard"
	"github.com/twinbus/twinbus/internal/wal"
)

const segmentSize = 256 << 10

var queue = entity.Address{Path: "q"}

// disk is a real folder with a quota, whose syncs take a millisecond of fake time.
type disk struct {
	wal.SystemDisk
	dir          string
	quota, syncs atomic.Int64
	broken       atomic.Bool
}

func (d *disk) Sync(*os.File) error {
	time.Sleep(time.Millisecond)
	if d.syncs.Add(1); d.broken.Load() {
		return syscall.EIO
	}
	return nil
}

func (d *disk) used() (total int64) {
	files, _ := os.ReadDir(d.dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

func (d *disk) Free(*os.File) int64 { return d.quota.Load() - d.used() }

func (d *disk) Allocate(file *os.File, size int64) error {
	if info, err := file.Stat(); err != nil || size > info.Size() && size-info.Size() > d.Free(file) {
		return errors.Join(err, syscall.ENOSPC)
	}
	return d.SystemDisk.Allocate(file, size)
}

type fixture struct {
	*shard.Shard
	t    *testing.T
	disk *disk
}

func scenario(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, disk: &disk{dir: t.TempDir()}}
		f.disk.quota.Store(1 << 40)
		f.open()
		defer func() { _ = f.Close() }() // some tests end with a fault
		_, err := f.Commit(t.Context(), machine.Change{Op: machine.OpCreate, Description: new(entity.New(entity.Queue, queue.Path))})
		f.must(err)
		test(t, f)
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open() {
	f.t.Helper()
	var err error
	f.Shard, err = shard.Open(f.disk.dir, shard.Options{
		Logger: slog.New(slog.DiscardHandler), CheckpointBytes: segmentSize, Log: wal.Options{SegmentSize: segmentSize, Disk: f.disk},
	})
	f.must(err)
}

func enqueue(body string) *machine.Enqueue {
	return &machine.Enqueue{Path: queue.Path, Messages: [][]byte{message.DataBody([]byte(body))}}
}

func (f *fixture) send(body string) error {
	_, err := f.Commit(f.t.Context(), enqueue(body))
	return err
}

// drain removes what is ready, and returns the bodies.
func (f *fixture) drain() (bodies []string) {
	f.t.Helper()
	r, err := f.OpenReceiver(queue, shard.ReceiveAndDelete)
	f.must(err)
	defer r.Close()
	now, cancel := context.WithCancel(f.t.Context())
	cancel()
	for {
		deliveries, err := r.Take(now, 100)
		if f.must(err); len(deliveries) == 0 {
			return bodies
		}
		for _, d := range deliveries {
			bodies = append(bodies, string(new(message.View(d.Stored)).Data()[0]))
		}
	}
}

func TestSendsDuringASyncShareTheNext(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		before := f.disk.syncs.Load()
		var senders sync.WaitGroup
		for range 1000 {
			senders.Go(func() { f.must(f.send("m")) })
		}
		senders.Wait()
		if syncs := f.disk.syncs.Load() - before; syncs > 2 {
			t.Errorf("1,000 sends at one moment took %d syncs", syncs)
		}
	})
}

func TestAPeekLockDeliveryWritesNothing(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.must(f.send("m"))
		r, err := f.OpenReceiver(queue, shard.PeekLock)
		f.must(err)
		before := f.disk.syncs.Load()
		deliveries, err := r.Take(t.Context(), 1)
		f.must(err)
		r.Settle(dispatch.Settlement{Token: deliveries[0].LockToken, Outcome: machine.Release}, f.must)
		if syncs := f.disk.syncs.Load() - before; syncs != 0 {
			t.Errorf("%d syncs", syncs)
		}
	})
}

func TestTheDiskStaysSmallAroundOneOldMessage(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.must(f.send("old"))
		r, err := f.OpenReceiver(queue, shard.PeekLock)
		f.must(err)
		_, err = r.Take(t.Context(), 1) // locked, so that the churn passes it by
		f.must(err)
		for range 300 {
			f.must(f.send(strings.Repeat("x", 50_000)))
			f.drain()
		}
		f.must(f.Close())
		if used := f.disk.used(); used > 4*segmentSize {
			t.Errorf("%d bytes on disk after 15 MB of churn", used)
		}
		f.open()
		if got := f.drain(); len(got) != 1 || got[0] != "old" {
			t.Errorf("got %.50q", got)
		}
	})
}

func TestOnlyAChangeInWhatIsHeldBringsOnATimedCheckpoint(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		latest := func() string {
			time.Sleep(11 * time.Second)
			paths, err := filepath.Glob(filepath.Join(f.disk.dir, "*.checkpoint"))
			f.must(err)
			return fmt.Sprint(paths)
		}
		f.must(f.send("m"))
		afterSend := latest()
		_, err := f.Commit(t.Context(), machine.Barrier{})
		f.must(err)
		afterProbe := latest()
		f.drain()
		if afterDrain := latest(); afterSend == "[]" || afterProbe != afterSend || afterDrain == afterSend {
			t.Errorf("after a send %s, a probe %s, a drain %s", afterSend, afterProbe, afterDrain)
		}
	})
}

func TestAFullDiskRefusesSendsUntilReceiversDrainIt(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.disk.quota.Store(10 * segmentSize)
		sent, filler := 0, strings.Repeat("x", 10_000)
		for ; f.send(fmt.Sprint(sent, filler)) == nil; sent++ {
		}
		if err := f.send("m"); !errors.Is(err, fault.Busy) || !errors.Is(f.Health(), fault.Busy) || sent < 150 {
			t.Fatalf("after %d sends: %v", sent, err)
		}
		f.must(f.Close())
		f.open()
		if got := f.drain(); len(got) != sent || got[sent-1] != fmt.Sprint(sent-1, filler) {
			t.Fatalf("drained %d of %d", len(got), sent)
		}
		time.Sleep(3 * time.Second)
		f.must(f.send("room again"))
	})
}

func TestNothingIsAcknowledgedAfterAFailedSync(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.must(f.send("kept"))
		f.disk.broken.Store(true)
		first := f.send("doubtful")
		f.disk.broken.Store(false)
		if second := f.send("later"); first == nil || second == nil {
			t.Fatalf("got %v, then %v", first, second)
		}
		if <-f.Done(); !errors.Is(f.Err(), syscall.EIO) {
			t.Errorf("the shard stopped with %v", f.Err())
		}
		f.open()
		if got := f.drain(); len(got) == 0 || got[0] != "kept" {
			t.Errorf("got %q", got)
		}
	})
}

func TestADamagedMessageIsNeverServed(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.must(f.send("pay 100"))
		paths, err := filepath.Glob(filepath.Join(f.disk.dir, "*.log"))
		f.must(err)
		content, err := os.ReadFile(paths[0])
		f.must(err)
		f.must(os.WriteFile(paths[0], bytes.Replace(content, []byte("pay 100"), []byte("pay 900"), 1), 0o600))
		if got, err := f.Peek(queue, 0, 1, nil); err == nil {
			t.Fatalf("got %v", got)
		}
		<-f.Done()
		if damage, ok := errors.AsType[*wal.DamageError](f.Err()); !ok || damage.File != paths[0] {
			t.Errorf("the shard stopped with %v", f.Err())
		}
	})
}

func TestCloseAnswersEverySend(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		var kept, answered atomic.Int64
		var senders sync.WaitGroup
		for range 4 {
			senders.Go(func() {
				for range 500 {
					f.Enqueue(enqueue("m"), func(err error) {
						if answered.Add(1); err == nil {
							kept.Add(1)
						}
					})
					time.Sleep(100 * time.Microsecond)
				}
			})
		}
		time.Sleep(20 * time.Millisecond)
		f.must(f.Close())
		senders.Wait()
		f.open()
		if got := len(f.drain()); answered.Load() != 2000 || int64(got) != kept.Load() || got == 0 {
			t.Errorf("%d answered, %d acknowledged, %d kept", answered.Load(), kept.Load(), got)
		}
	})
}
