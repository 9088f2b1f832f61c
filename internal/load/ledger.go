package load

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
)

// MinSize is the smallest body that has room for its number.
const MinSize = 16

// Ledger numbers the messages of one run, and checks that each arrives once and
// intact. It is safe for concurrent use.
type Ledger struct {
	// pattern is random, so that it does not compress and no other run shares it.
	pattern []byte
	seen    []atomic.Uint32 // a bit for each number
	limit   int64

	issued, confirmed, arrived atomic.Int64
}

// NewLedger has room for limit messages of size bytes.
func NewLedger(size int, limit int64) *Ledger {
	l := &Ledger{pattern: make([]byte, max(size, MinSize)), seen: make([]atomic.Uint32, limit/32+1), limit: limit}
	_, _ = rand.Read(l.pattern) // documented never to fail
	return l
}

// issue numbers body, a copy of the pattern, unless the ledger is full.
func (l *Ledger) issue(body []byte) bool {
	number := l.issued.Add(1) - 1
	binary.BigEndian.PutUint64(body, uint64(number))
	return number < l.limit
}

func (l *Ledger) arrive(body []byte) error {
	if len(body) != len(l.pattern) || !bytes.Equal(body[8:], l.pattern[8:]) {
		return errors.New("a message arrived damaged, or is left from another run")
	}
	number := binary.BigEndian.Uint64(body)
	if number >= uint64(min(l.issued.Load(), l.limit)) {
		return fmt.Errorf("message %d arrived but was never sent", number)
	}
	if bit := uint32(1) << (number % 32); l.seen[number/32].Or(bit)&bit != 0 {
		return fmt.Errorf("message %d arrived twice", number)
	}
	l.arrived.Add(1)
	return nil
}

// missing is the number of confirmed messages that have yet to arrive.
func (l *Ledger) missing() int64 { return l.confirmed.Load() - l.arrived.Load() }
