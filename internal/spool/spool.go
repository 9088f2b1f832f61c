// Package spool keeps a sender's stamped sends in a bbolt file until a broker
// has them, and those that a broker refused until someone has dealt with them.
package spool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// ErrFull refuses a send for which the spool has no room.
var ErrFull = errors.New("the spool is full")

// The top buckets. That of the lanes has a bucket for each, with its state and a bucket of its sends.
var (
	lanesBucket, refusedBucket, notesBucket = []byte("lanes"), []byte("refused"), []byte("notes")
	stateKey, sendsBucket                   = []byte("state"), []byte("sends")
)

// overhead is what bbolt spends on a record besides its value.
const overhead = 32

// lockWait is how long a start waits for the last user of the file to let go.
const lockWait = time.Second

// Spool is an open file. It is safe for concurrent use.
type Spool struct {
	db     *bbolt.DB
	limit  int64
	wake   chan struct{}
	writer sync.WaitGroup

	mu      sync.Mutex
	lanes   map[string]*Lane
	usage   Usage
	queue   []change
	written chan struct{} // closed by the next commit
}

// Usage is what a spool holds.
type Usage struct {
	Sends, Refused int
	Bytes          int64
}

// change is a write that waits for the next commit, which all that wait share.
type change struct {
	apply func(*bbolt.Tx) error
	done  func(error)
	grows bool
}

// Open opens or makes the file, which is then locked against other processes.
func Open(path string, limit int64) (*Spool, error) {
	var db *bbolt.DB
	err := verify(path)
	if err == nil {
		db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait, FreelistType: bbolt.FreelistMapType, NoFreelistSync: true})
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("the spool %s is in use by another client", path)
	} else if err != nil {
		return nil, fmt.Errorf("open the spool %s: %w", path, err)
	}
	db.AllocSize = int(min(max(limit/8, 64<<10), 16<<20))
	s := &Spool{db: db, limit: limit, wake: make(chan struct{}, 1), lanes: map[string]*Lane{}, written: make(chan struct{})}
	if err := errors.Join(db.Update(s.load), syncFolder(path)); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("read the spool %s: %w", path, err)
	}
	s.writer.Go(s.write)
	return s, nil
}

func (s *Spool) load(tx *bbolt.Tx) error {
	for _, name := range [][]byte{lanesBucket, refusedBucket, notesBucket} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	_ = tx.Bucket(refusedBucket).ForEach(func(_, value []byte) error {
		s.usage.Refused++
		s.usage.Bytes += cost(value)
		return nil
	})
	return s.loadLanes(tx.Bucket(lanesBucket))
}

// Close commits what is waiting, and closes the file. Nothing may be called after it.
func (s *Spool) Close() error {
	close(s.wake)
	s.writer.Wait()
	return s.db.Close()
}

// Usage returns what the spool holds, and a channel that closes when that may have fallen.
func (s *Spool) Usage() (Usage, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usage, s.written
}

// enqueue needs s.mu.
func (s *Spool) enqueue(c change) {
	s.queue = append(s.queue, c)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Spool) write() {
	for range s.wake {
		s.mu.Lock()
		batch := s.queue
		s.queue = nil
		s.mu.Unlock()
		err := s.commit(batch, true)
		shrinking := err
		if err != nil { // a full disk must not keep the spool from emptying
			shrinking = s.commit(batch, false)
		}
		for _, c := range batch {
			if c.grows {
				c.done(err)
			} else {
				c.done(shrinking)
			}
		}
		s.mu.Lock()
		close(s.written)
		s.written = make(chan struct{})
		s.mu.Unlock()
	}
}

func (s *Spool) commit(batch []change, growing bool) error {
	if len(batch) == 0 {
		return nil
	}
	err := s.db.Update(func(tx *bbolt.Tx) error {
		for _, c := range batch {
			if growing || !c.grows {
				if err := c.apply(tx); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("write the spool %s: %w", s.db.Path(), err)
	}
	return nil
}

// Note returns what [Spool.SetNote] stored under name.
func (s *Spool) Note(name string) (note string) {
	_ = s.db.View(func(tx *bbolt.Tx) error {
		note = string(tx.Bucket(notesBucket).Get([]byte(name)))
		return nil
	})
	return note
}

// SetNote stores a small thing for the sender's next start, unless that is there already.
func (s *Spool) SetNote(name, note string) error {
	if s.Note(name) == note {
		return nil
	}
	return s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(notesBucket).Put([]byte(name), []byte(note)) })
}

func keyOf(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

func cost(value []byte) int64 { return int64(len(value)) + overhead }
