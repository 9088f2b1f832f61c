package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"go.etcd.io/bbolt"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/pack"
)

// ErrDamaged is the refusal of a record whose bytes changed on the disk.
var ErrDamaged = fault.NotAllowed.Errorf("the send was damaged in the spool")

// Record is one send.
type Record struct {
	// Number is its number in its lane's stream or, once it is refused, its id.
	Number   uint64
	At       time.Time
	Messages [][]byte
	// Path and Refusal are set once it is refused.
	Path    string
	Refusal error

	cost int64
}

// encode ends with a checksum, as bbolt has none for its pages.
func (r *Record) encode() []byte {
	var condition, text string
	if r.Refusal != nil {
		condition, text = string(fault.Of(r.Refusal)), r.Refusal.Error()
	}
	var w pack.Writer
	w.Int(r.At.UnixMilli())
	w.Text(r.Path)
	w.Text(condition)
	w.Text(text)
	w.Count(len(r.Messages))
	for _, m := range r.Messages {
		w.Bytes(m)
	}
	return binary.BigEndian.AppendUint32(w, crc32.ChecksumIEEE(w))
}

// decode copies what it keeps. A damaged record has [ErrDamaged], and its bytes as its one message.
func decode(key, value []byte) Record {
	value = bytes.Clone(value)
	r := Record{Number: binary.BigEndian.Uint64(key), cost: cost(value)}
	end := len(value) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(value[:end]) != binary.BigEndian.Uint32(value[end:]) {
		r.Messages, r.Refusal = [][]byte{value}, ErrDamaged
		return r
	}
	in := pack.NewReader(value[:end])
	r.At, r.Path = time.UnixMilli(in.Int()), in.Text()
	if condition, text := in.Text(), in.Text(); condition != "" {
		r.Refusal = &fault.Error{Condition: fault.Condition(condition), Text: text}
	}
	for range in.Count() {
		r.Messages = append(r.Messages, in.Bytes())
	}
	return r
}

// Refused lists the refused sends, oldest first.
func (s *Spool) Refused() (records []Record, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(refusedBucket).ForEach(func(key, value []byte) error {
			records = append(records, decode(key, value))
			return nil
		})
	})
	return records, err
}

// FindRefused returns one refused send.
func (s *Spool) FindRefused(id uint64) (record Record, err error) {
	err = s.db.View(func(tx *bbolt.Tx) (err error) {
		record, err = findRefused(tx, id)
		return err
	})
	return record, err
}

func findRefused(tx *bbolt.Tx, id uint64) (Record, error) {
	value := tx.Bucket(refusedBucket).Get(keyOf(id))
	if value == nil {
		return Record{}, fmt.Errorf("the spool holds no refused send %d", id)
	}
	return decode(keyOf(id), value), nil
}

// Discard deletes a refused send.
func (s *Spool) Discard(id uint64) error {
	var record Record
	err := s.db.Update(func(tx *bbolt.Tx) (err error) {
		if record, err = findRefused(tx, id); err != nil {
			return err
		}
		return tx.Bucket(refusedBucket).Delete(keyOf(id))
	})
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.usage.Refused--
		s.usage.Bytes -= record.cost
	}
	return err
}

// syncFolder makes a new file's name as durable as its contents.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil // which has no such call
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
