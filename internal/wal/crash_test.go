package wal

import (
	"maps"
	"math/rand/v2"
	"os"
	"testing"
)

// steppingDisk calls step at each point at which the files have just changed.
type steppingDisk struct {
	*testDisk
	step func()
}

func (d steppingDisk) Sync(*os.File) error  { d.step(); return nil }
func (d steppingDisk) SyncDir(string) error { d.step(); return nil }

func (d steppingDisk) Allocate(file *os.File, size int64) error {
	defer d.step()
	return d.testDisk.Allocate(file, size)
}

func TestACrashAtAnyStepLeavesEveryLiveBlob(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 0))
	steps, compacted := 0, false
	disk := steppingDisk{f.disk, func() {
		steps++
		crashed := &fixture{t: t, disk: &testDisk{dir: t.TempDir()}, term: f.term, live: maps.Clone(f.live)}
		crashed.disk.quota.Store(1 << 40)
		f.must(os.CopyFS(crashed.disk.dir, os.DirFS(f.disk.dir)))
		f.must(crashed.open())
		defer crashed.close()
		if _, _, err := crashed.LoadCheckpoint(); err != nil || crashed.last < f.last {
			t.Fatalf("step %d: the log ends at %d, not %d (%v)", steps, crashed.last, f.last, err)
		}
		crashed.append(filler(0, 10))
		f.must(crashed.verify())
	}}
	f.Log.disk = disk
	for i := range 30 {
		refs := f.append(filler(byte(i), 12_000), filler(byte(i), 100+random.IntN(1000)))
		if delete(f.live, refs[0]); i < 8 {
			delete(f.live, refs[1])
		}
		if i%10 == 9 {
			f.checkpoint()
			compacted = compacted || len(f.files("*"+keptSuffix)) > 0
		}
	}
	if !compacted {
		t.Errorf("none of the %d steps was a compaction", steps)
	}
}
