// Package pack is the compact binary form of Twinbus's own records: log
// commands, checkpoints and stamps. Numbers are varints, and byte strings
// carry their length.
package pack

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that a record ended early or held an impossible number.
var ErrMalformed = errors.New("malformed record")

// Writer is a record being built.
type Writer []byte

// Uint writes an unsigned number.
func (w *Writer) Uint(v uint64) { *w = binary.AppendUvarint(*w, v) }

// Int writes a signed number.
func (w *Writer) Int(v int64) { *w = binary.AppendVarint(*w, v) }

// Count writes the length of a sequence.
func (w *Writer) Count(n int) { w.Uint(uint64(n)) }

// Bool writes a truth value.
func (w *Writer) Bool(v bool) {
	if v {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

// Fixed writes bytes whose length the reader knows.
func (w *Writer) Fixed(v []byte) { *w = append(*w, v...) }

// Bytes writes a byte string.
func (w *Writer) Bytes(v []byte) {
	w.Count(len(v))
	w.Fixed(v)
}

// Text writes a string.
func (w *Writer) Text(v string) {
	w.Count(len(v))
	*w = append(*w, v...)
}

// Reader takes a record apart. After the first fault every read returns zero,
// so a caller checks [Reader.Err] once, at the end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads from b. The byte strings that it returns share b's memory.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// Err reports whether any read has failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// Fail marks the record as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Len is the number of unread bytes.
func (r *Reader) Len() int { return len(r.rest) }

// Uint reads an unsigned number.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	r.advance(n)
	return v
}

// Int reads a signed number.
func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.rest)
	r.advance(n)
	return v
}

func (r *Reader) advance(n int) {
	if n <= 0 {
		r.Fail()
		return
	}
	r.rest = r.rest[n:]
}

// Count reads the length of a sequence. Each item takes a byte at least, so
// the result is safe to allocate by.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bool reads a truth value.
func (r *Reader) Bool() bool { return r.Uint() != 0 }

// Fixed reads n bytes. On a fault it returns n zeros.
func (r *Reader) Fixed(n int) []byte {
	if n > len(r.rest) {
		r.Fail()
		return make([]byte, n)
	}
	v := r.rest[:n:n]
	r.rest = r.rest[n:]
	return v
}

// Bytes reads a byte string.
func (r *Reader) Bytes() []byte { return r.Fixed(r.Count()) }

// Text reads a string.
func (r *Reader) Text() string { return string(r.Bytes()) }
