// Package wal stores one shard: its Raft log, which is also the message store,
// and its checkpoint. docs/storage.md describes the files.
//
// One goroutine appends and plays [raft.Storage]; one other, at a time, may
// call [Log.Checkpoint]; any number may [Log.Read].
//
// The manifest says which files are current. A file is synced before the
// manifest names it and removed only after the manifest stops naming it, so a
// crash at any point leaves a whole store and, at worst, some strays.
package wal

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	pb "go.etcd.io/raft/v3/raftpb"
)

// Options tune a log. The zero value is right for production.
type Options struct {
	// SegmentSize is the length at which a segment is sealed.
	SegmentSize int64
	// Disk replaces the operating system's, in tests.
	Disk Disk
}

const (
	defaultSegmentSize = 32 << 20
	writeBufferSize    = 128 << 10
)

// Log is an open store.
type Log struct {
	dir         string
	segmentSize int64
	disk        Disk
	meta        *metaFile
	space       *space

	// saving is held, before mu, across a change to the set of files and its
	// record in the manifest.
	saving sync.Mutex
	// mu guards state, and each segment's First and extents. It is never held
	// during I/O.
	mu    sync.RWMutex
	state manifest
	last  uint64 // index of the last entry

	// The rest belongs to the appending goroutine.
	out         *bufio.Writer
	end         int64       // where the next record goes in the active segment
	allocated   int64       // how far the active segment is preallocated
	unapplied   []*pb.Entry // the newest entries, which Raft is about to ask for
	unconfirmed bool        // the last write held entries, and none has followed it
	failed      error
}

// Open opens the store in dir, or makes one. It cuts off a write that a crash
// tore, and refuses any other damage.
func Open(dir string, opts Options) (_ *Log, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	l := &Log{
		dir:         dir,
		segmentSize: cmp.Or(opts.SegmentSize, defaultSegmentSize),
		disk:        cmp.Or[Disk](opts.Disk, SystemDisk{}),
		out:         bufio.NewWriterSize(nil, writeBufferSize),
	}
	if l.meta, err = openMeta(dir); err != nil {
		return nil, err
	}
	l.space = &space{path: filepath.Join(dir, reserveName), disk: l.disk, step: l.segmentSize / 8, base: l.segmentSize}
	if err := l.recover(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	l.space.resize(l.state.Checkpoint.Size)
	return l, nil
}

// Close releases the files. Everything appended is on disk already.
func (l *Log) Close() error {
	var errs []error
	for _, s := range l.state.Segments {
		if s.file != nil {
			errs = append(errs, s.file.Close())
		}
	}
	return errors.Join(append(errs, l.meta.close())...)
}

// Identity is a random number that the store was given when it was made.
func (l *Log) Identity() uint64 { return l.state.Identity }

func (l *Log) active() *segment {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.Segments[len(l.state.Segments)-1]
}

// Append makes a Raft Ready's state and entries durable, with one sync. A new
// commit index alone is not worth a sync, as Raft can learn it again. After a
// failure, every later call fails too: what is on the disk is then unknown.
func (l *Log) Append(state *pb.HardState, entries []*pb.Entry) error {
	voted := l.noteHardState(state)
	if !voted && len(entries) == 0 {
		return l.failed
	}
	return l.write(voted, entries)
}

// Confirm writes a record after the last entries, if none follows them yet.
// Until one does, damage to those entries looks like a torn write.
func (l *Log) Confirm() error {
	if !l.unconfirmed || l.Reserve(0) != nil {
		return l.failed
	}
	return l.write(true, nil)
}

func (l *Log) noteHardState(state *pb.HardState) (voted bool) {
	if state == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	voted = state.GetTerm() != l.state.Raft.Term || state.GetVote() != l.state.Raft.Vote
	l.state.Raft = hardState{Term: state.GetTerm(), Vote: state.GetVote(), Commit: state.GetCommit()}
	return voted
}

func (l *Log) write(withState bool, entries []*pb.Entry) error {
	if l.failed != nil {
		return l.failed
	}
	var size int
	for _, e := range entries {
		size += headerSize + len(e.GetData())
	}
	if err := l.space.withReserve(func() error { return l.prepare(size) }); err != nil {
		return err
	}
	s := l.active()
	w := recordWriter{out: l.out, salt: s.Salt, start: l.end, end: l.end}
	l.out.Reset(io.NewOffsetWriter(s.file, l.end))
	positions := make([]int64, len(entries))
	for i, e := range entries {
		positions[i] = w.write(header{kind: kindEntry + uint8(e.GetType()), index: e.GetIndex(), term: e.GetTerm()}, e.GetData())
	}
	if withState {
		// After the entries, so that a torn write leaves no commit index beyond them.
		w.writeHardState(l.state.Raft)
	}
	if err := l.flush(s); err != nil {
		return err
	}
	l.end, l.unconfirmed = w.end, len(entries) > 0
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, e := range entries {
		l.track(s, e.GetIndex(), e.GetTerm(), positions[i])
		l.unapplied = append(l.unapplied, e)
	}
	return nil
}

func (l *Log) flush(s *segment) error {
	err := l.out.Flush()
	if err == nil {
		err = l.disk.Sync(s.file)
	}
	if err != nil {
		l.failed = fmt.Errorf("write %s at offset %d: %w", s.file.Name(), l.end, err)
	}
	return l.failed
}

// track notes where an entry's data lies. The caller holds mu.
func (l *Log) track(s *segment, index, term uint64, position int64) {
	if index <= l.last {
		l.forget(index)
	}
	s.extents = append(s.extents, extent{index: index, position: uint32(position)})
	if terms := l.state.Terms; len(terms) == 0 || terms[len(terms)-1].Term != term {
		l.state.Terms = append(l.state.Terms, termStart{Index: index, Term: term})
	}
	l.last = index
}

// forget drops the entries from index on, which a new leader has replaced.
func (l *Log) forget(index uint64) {
	for _, s := range l.state.Segments {
		s.forget(index)
	}
	l.state.Terms = l.state.Terms[:l.state.termsThrough(index-1)]
	l.unapplied = nil
}
