package wal

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"sort"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/twinbus/twinbus/internal/blob"
)

// Format is the version of everything in a shard's folder: the files here, and
// the commands and checkpoints that the state machine puts in them.
const Format = "1"

const metaName = "meta.db"

var (
	bucketName  = []byte("shard")
	formatKey   = []byte("format")
	manifestKey = []byte("manifest")
)

// ErrInUse means that another process has the store open.
var ErrInUse = errors.New("another broker is using it")

// manifest says which files make up the store.
type manifest struct {
	Identity   uint64     `json:"identity"`
	Voters     []uint64   `json:"voters"`
	Checkpoint checkpoint `json:"checkpoint"`
	LastID     uint64     `json:"lastID"`
	// Segments are in the order of their indices; the last is the active one.
	Segments []*segment `json:"segments"`

	// These two are as of the last change. The active segment has any newer.
	Raft  hardState   `json:"raft"`
	Terms []termStart `json:"terms"`
}

type hardState struct {
	Term   uint64 `json:"term"`
	Vote   uint64 `json:"vote"`
	Commit uint64 `json:"commit"`
}

// termStart says that the entries from Index on have this term.
type termStart struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
}

// termsThrough counts the terms that start at or before index.
func (m *manifest) termsThrough(index uint64) int {
	return sort.Search(len(m.Terms), func(i int) bool { return m.Terms[i].Index > index })
}

// covering returns the position of the segment that would hold index, or -1.
func (m *manifest) covering(index uint64) int {
	return sort.Search(len(m.Segments), func(i int) bool { return m.Segments[i].First > index }) - 1
}

// change edits the manifest, under mu, and makes the result durable.
func (l *Log) change(edit func(*manifest)) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	edit(&l.state)
	encoded, err := json.Marshal(&l.state)
	l.mu.Unlock()
	if err == nil {
		err = l.space.withReserve(func() error { return l.meta.save(encoded) })
	}
	if err != nil {
		// Not wrapped: memory and disk now differ, so no caller may treat this as mere lack of space.
		return fmt.Errorf("save the manifest in %s: %s", l.dir, err.Error())
	}
	return nil
}

// metaFile is the bbolt file that holds the format and the manifest. Its lock
// keeps a second process out of the folder.
type metaFile struct {
	db *bolt.DB
}

func openMeta(dir string) (_ *metaFile, err error) {
	path := filepath.Join(dir, metaName)
	defer blameFile(path, &err)()
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Millisecond})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("open %s: %w", dir, ErrInUse)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return &metaFile{db}, nil
}

// blameFile turns bbolt's panic, or memory fault, on a damaged page into an error.
func blameFile(path string, err *error) func() {
	previous := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(previous)
		if cause := recover(); cause != nil {
			*err = &DamageError{File: path, Cause: fmt.Sprint(cause)}
		}
	}
}

func (f *metaFile) close() error { return f.db.Close() }

// load reads the manifest into m, and reports whether there is one.
func (f *metaFile) load(m *manifest) (found bool, err error) {
	defer blameFile(f.db.Path(), &err)()
	err = f.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(bucketName)
		if found = bucket != nil; !found {
			return nil
		}
		if format := string(bucket.Get(formatKey)); format != Format {
			return fmt.Errorf("%s has data format %.20q, and this version of Twinbus reads format %s", f.db.Path(), format, Format)
		}
		encoded, intact := blob.Open(bucket.Get(manifestKey))
		if !intact || json.Unmarshal(encoded, m) != nil || len(m.Segments) == 0 {
			return &DamageError{File: f.db.Path(), Cause: "the manifest fails its checksum"}
		}
		return nil
	})
	return found, err
}

func (f *metaFile) save(encoded []byte) error {
	return f.db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(bucketName)
		if err != nil {
			return err
		}
		return errors.Join(bucket.Put(formatKey, []byte(Format)), bucket.Put(manifestKey, blob.Append(nil, encoded)))
	})
}
