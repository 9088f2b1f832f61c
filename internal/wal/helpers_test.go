package wal

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/twinbus/twinbus/internal/blob"
)

const testSegmentSize = 64 << 10

// testDisk is a real folder with a quota, and syncs that can be made to fail.
type testDisk struct {
	SystemDisk
	dir      string
	quota    atomic.Int64
	syncFail atomic.Bool
}

func (d *testDisk) Sync(*os.File) error {
	if d.syncFail.Load() {
		return syscall.EIO
	}
	return nil // the tests crash no machine, and real syncs would only slow them
}

func (d *testDisk) Free(*os.File) int64 { return d.quota.Load() - d.used() }

func (d *testDisk) Allocate(file *os.File, size int64) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if growth := size - info.Size(); growth > 0 && growth > d.Free(file) {
		return syscall.ENOSPC
	}
	return d.SystemDisk.Allocate(file, size)
}

// used leaves out meta.db, which bbolt grows by itself.
func (d *testDisk) used() (total int64) {
	files, _ := os.ReadDir(d.dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil && file.Name() != metaName {
			total += info.Size()
		}
	}
	return total
}

// fixture is a log, and what should be in it.
type fixture struct {
	*Log
	t    *testing.T
	disk *testDisk
	term uint64
	live map[blob.Ref][]byte
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{t: t, disk: &testDisk{dir: t.TempDir()}, term: 1, live: map[blob.Ref][]byte{}}
	f.disk.quota.Store(1 << 40)
	f.must(f.open())
	t.Cleanup(f.close)
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open() (err error) {
	f.Log, err = Open(f.disk.dir, Options{SegmentSize: testSegmentSize, Disk: f.disk})
	return err
}

func (f *fixture) close() {
	if f.Log != nil {
		f.must(f.Close())
		f.Log = nil
	}
}

func (f *fixture) reopen() {
	f.t.Helper()
	f.close()
	f.must(f.open())
}

// tryAppend writes one entry that holds these blobs.
func (f *fixture) tryAppend(index uint64, contents ...[]byte) ([]blob.Ref, error) {
	var data []byte
	var refs []blob.Ref
	for _, content := range contents {
		refs = append(refs, blob.Ref{Index: index, Offset: uint32(len(data)), Size: uint32(len(content))})
		data = blob.Append(data, content)
	}
	term := f.term
	state := &pb.HardState{Term: &term, Vote: new(uint64(LocalID)), Commit: new(index - 1)}
	if err := f.Append(state, []*pb.Entry{{Index: &index, Term: &term, Data: data}}); err != nil {
		return nil, err
	}
	f.Applied(index)
	for i, ref := range refs {
		f.live[ref] = contents[i]
	}
	return refs, nil
}

func (f *fixture) append(contents ...[]byte) []blob.Ref {
	f.t.Helper()
	refs, err := f.tryAppend(f.last+1, contents...)
	f.must(err)
	return refs
}

func (f *fixture) liveRefs() (refs []blob.Ref) {
	for ref := range f.live {
		refs = append(refs, ref)
	}
	return refs
}

func (f *fixture) checkpoint() {
	f.t.Helper()
	f.must(f.Checkpoint(f.last, []byte("state"), f.liveRefs()))
}

// verify reads every live blob, and returns the first fault.
func (f *fixture) verify() error {
	refs := f.liveRefs()
	contents, err := f.Read(refs)
	if err != nil {
		return err
	}
	for i, ref := range refs {
		if contents[i] == nil || !bytes.Equal(contents[i], f.live[ref]) {
			return errors.New("a blob came back missing or wrong, with no error")
		}
	}
	return nil
}

func (f *fixture) files(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(f.disk.dir, pattern))
	f.must(err)
	return paths
}

func (f *fixture) edit(path string, change func([]byte) []byte) {
	f.t.Helper()
	content, err := os.ReadFile(path)
	f.must(err)
	f.must(os.WriteFile(path, change(content), 0o600))
}

func filler(b byte, size int) []byte { return bytes.Repeat([]byte{b}, size) }
