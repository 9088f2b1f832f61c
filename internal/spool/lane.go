package spool

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"go.etcd.io/bbolt"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// At each start a lane's numbers leap ahead by a random amount up to this. A
	// file that was copied, or restored, then gives no new send a number that
	// the destination has seen, which would have it dropped.
	leap = 1 << 40
	// parkedLife is a little less than the time for which a broker remembers a
	// stream, and so can say that what was parked has arrived.
	parkedLife = 6 * 24 * time.Hour
)

// Lane is the sends to one destination. They have one stream, which lasts from one start to the next.
type Lane struct {
	Path   string
	Stream stream.ID

	spool *Spool
	name  []byte
	// These are under the spool's lock.
	last   uint64
	count  int
	parked Parked
}

// Parked is the last send that a secondary took and the primary may not have.
// Sends must follow it there, even after a restart, or they would overtake it.
type Parked struct {
	Number  uint64
	Standby string
	// Queues is the number of transfer queues among which the stream chose its own.
	Queues int
	At     time.Time
}

func (p Parked) unlessOld() Parked {
	if time.Since(p.At) > parkedLife {
		return Parked{}
	}
	return p
}

type laneState struct {
	Path   string
	Stream [16]byte
	Parked Parked
}

func (s *Spool) loadLanes(lanes *bbolt.Bucket) error {
	var spent [][]byte
	err := lanes.ForEachBucket(func(name []byte) error {
		var state laneState
		if err := json.Unmarshal(lanes.Bucket(name).Get(stateKey), &state); err != nil {
			return fmt.Errorf("the state of %q: %w", name, err)
		}
		l := &Lane{Path: state.Path, Stream: state.Stream, spool: s, name: []byte(string(name)), last: state.Parked.Number}
		l.parked = state.Parked.unlessOld()
		_ = l.sends(lanes.Tx()).ForEach(func(key, value []byte) error {
			l.count, l.last = l.count+1, max(l.last, binary.BigEndian.Uint64(key))
			s.usage.Sends++
			s.usage.Bytes += cost(value)
			return nil
		})
		if l.last += 1<<32 + rand.Uint64N(leap); l.count == 0 && l.parked.Number == 0 {
			spent = append(spent, l.name)
		} else {
			s.lanes[string(name)] = l
		}
		return nil
	})
	for i := 0; i < len(spent) && err == nil; i++ {
		err = lanes.DeleteBucket(spent[i])
	}
	return err
}

// Lane returns the lane for a queue or topic.
func (s *Spool) Lane(path string) *Lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := entity.Fold(path)
	if s.lanes[name] == nil {
		s.lanes[name] = &Lane{Path: path, Stream: stream.NewID(), spool: s, name: []byte(name)}
	}
	return s.lanes[name]
}

// Waiting lists the destinations that have sends.
func (s *Spool) Waiting() (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lanes {
		if l.count > 0 {
			paths = append(paths, l.Path)
		}
	}
	return paths
}

// State returns the number of sends in the lane, and what was last known to be parked.
func (l *Lane) State() (sends int, parked Parked) {
	l.spool.mu.Lock()
	defer l.spool.mu.Unlock()
	return l.count, l.parked.unlessOld()
}

// sends is nil until the lane's first send is written.
func (l *Lane) sends(tx *bbolt.Tx) *bbolt.Bucket {
	lane := tx.Bucket(lanesBucket).Bucket(l.name)
	if lane == nil {
		return nil
	}
	sends := lane.Bucket(sendsBucket)
	sends.FillPercent = 1 // keys only rise
	return sends
}

func (l *Lane) save(tx *bbolt.Tx, parked Parked) error {
	lane, err := tx.Bucket(lanesBucket).CreateBucketIfNotExists(l.name)
	if err != nil {
		return fmt.Errorf("the lane for %.260q: %w", l.Path, err)
	}
	if _, err := lane.CreateBucketIfNotExists(sendsBucket); err != nil {
		return err
	}
	state, err := json.Marshal(laneState{l.Path, l.Stream, parked})
	if err != nil {
		return err
	}
	return lane.Put(stateKey, state)
}

// Append numbers a send. done, which must not block, is called once it is on
// disk or cannot be; unless Append itself fails. With overdraw the limit does not apply.
func (l *Lane) Append(messages [][]byte, overdraw bool, done func(error)) (number uint64, err error) {
	s, value := l.spool, (&Record{At: time.Now(), Messages: messages}).encode()
	if err := entity.CheckPath(entity.PathOf(l.Path)); err != nil {
		return 0, err // no broker would ever take it, and bbolt might not take the name
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usage.Bytes+cost(value) > s.limit && !overdraw {
		return 0, fmt.Errorf("%w: %d sends wait and %d were refused, in %d bytes; this one takes %d, limit %d",
			ErrFull, s.usage.Sends, s.usage.Refused, s.usage.Bytes, cost(value), s.limit)
	}
	l.last++
	l.charge(1, cost(value))
	key := keyOf(l.last)
	s.enqueue(change{grows: true, apply: func(tx *bbolt.Tx) error {
		if l.sends(tx) == nil {
			if err := l.save(tx, Parked{}); err != nil {
				return err
			}
		}
		return l.sends(tx).Put(key, value)
	}, done: func(err error) {
		if err != nil {
			s.mu.Lock()
			l.charge(-1, -cost(value))
			s.mu.Unlock()
		}
		done(err)
	}})
	return l.last, nil
}

// charge needs the spool's lock.
func (l *Lane) charge(sends int, bytes int64) {
	l.count += sends
	l.spool.usage.Sends += sends
	l.spool.usage.Bytes += bytes
}

// Read passes the sends after a number to take, in order, until that returns false.
func (l *Lane) Read(after uint64, take func(Record) bool) error {
	return l.spool.db.View(func(tx *bbolt.Tx) error {
		if sends := l.sends(tx); sends != nil {
			cursor := sends.Cursor()
			for key, value := cursor.Seek(keyOf(after + 1)); key != nil && take(decode(key, value)); {
				key, value = cursor.Next()
			}
		}
		return nil
	})
}

// Remove takes a send out of the lane, and records what is parked in the same
// commit. If the record has a Refusal, it is kept among the refused. Should the
// commit fail, the send comes again at the next start.
func (l *Lane) Remove(r Record, parked Parked, done func(error)) {
	s := l.spool
	var kept []byte
	if r.Refusal != nil {
		r.Path = l.Path
		kept = r.encode()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := parked.Number != l.parked.Number
	l.parked = parked
	s.enqueue(change{apply: func(tx *bbolt.Tx) (err error) {
		if refused := tx.Bucket(refusedBucket); kept != nil {
			id, _ := refused.NextSequence() // fails only in a read-only transaction
			err = refused.Put(keyOf(id), kept)
		}
		if changed && err == nil {
			err = l.save(tx, parked)
		}
		if err != nil {
			return err
		}
		return l.sends(tx).Delete(keyOf(r.Number))
	}, done: func(err error) {
		s.mu.Lock()
		if l.charge(-1, -r.cost); kept != nil && err == nil {
			s.usage.Refused++
			s.usage.Bytes += cost(kept)
		}
		s.mu.Unlock()
		done(err)
	}})
}
