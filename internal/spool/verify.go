package spool

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// verify reads the whole of an existing file. Opened for writing, one with a
// damaged page would make bbolt panic where nothing can recover.
func verify(path string) (err error) {
	if info, _ := os.Stat(path); info == nil || info.Size() == 0 {
		return nil // it is yet to be made
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait, ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // as when the file was cut short
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errBroken, cause)
		}
	}()
	return db.View(func(tx *bbolt.Tx) error { return walk(tx.Cursor()) })
}

var errBroken = errors.New("the file is damaged, and has been left as it is")

func walk(c *bbolt.Cursor) error {
	var last []byte
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if bytes.Compare(key, last) <= 0 {
			return fmt.Errorf("%w: its keys are out of order", errBroken)
		}
		if last = key; value != nil {
			crc32.ChecksumIEEE(value) // touches every page of it
		} else if inner := c.Bucket().Bucket(key); inner != nil {
			if err := walk(inner.Cursor()); err != nil {
				return err
			}
		}
	}
	return nil
}
