// Package stream makes sends arrive once and in order, however often and by
// whichever road they are attempted. It does no I/O.
//
// A stream is one sender's numbered sends to one destination. The sender
// attaches [Stamps] to each envelope; the destination keeps the [Set] of
// numbers that it has enqueued, drops those that come again, and refuses a send
// whose predecessor it has not seen.
package stream

import (
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/twinbus/twinbus/internal/pack"
)

// MaxMessages is the most sends, and the most messages, in one envelope.
const MaxMessages = 65535

// ID names a stream. It is a secret, because whoever knows it can use up the
// stream's numbers, so it prints as a placeholder.
type ID [16]byte

// NewID returns a random id.
func NewID() (id ID) {
	_, _ = rand.Read(id[:]) // documented never to fail
	return id
}

func (ID) String() string { return "(secret)" }

// Send is one message, or one atomic batch, of a stream. Numbers start at 1. A
// send of no messages is a marker.
type Send struct {
	Number   uint64
	Messages int
}

// Stamps say which sends an envelope's messages belong to.
type Stamps struct {
	Stream ID
	// After is the last number that this hop sent before the envelope and has
	// no answer for, or 0. The destination must have seen it.
	After uint64
	// Sends are in rising order, as are the envelope's messages.
	Sends []Send
	// Close asks the destination to forget the stream after this envelope.
	Close bool
}

// Messages is the number of messages that the envelope must hold.
func (s *Stamps) Messages() (n int) {
	for _, send := range s.Sends {
		n += send.Messages
	}
	return n
}

// Append appends the stamps' binary form.
func (s *Stamps) Append(b []byte) []byte {
	w := pack.Writer(b)
	w.Fixed(s.Stream[:])
	w.Uint(s.After)
	w.Bool(s.Close)
	w.Count(len(s.Sends))
	var previous uint64
	for _, send := range s.Sends {
		w.Uint(send.Number - previous)
		w.Count(send.Messages)
		previous = send.Number
	}
	return w
}

// ParseStamps reads what [Stamps.Append] wrote.
func ParseStamps(b []byte) (*Stamps, error) {
	r := pack.NewReader(b)
	s := &Stamps{Stream: ID(r.Fixed(len(ID{}))), After: r.Uint(), Close: r.Bool()}
	count := r.Count()
	if count > MaxMessages {
		return nil, fmt.Errorf("stamps list %d sends, limit %d", count, MaxMessages)
	}
	s.Sends = make([]Send, count)
	var previous, total uint64
	for i := range s.Sends {
		number, messages := previous+r.Uint(), r.Uint()
		if r.Err() != nil {
			break
		}
		if number <= previous || number > maxNumber {
			return nil, errors.New("stamps are not in rising order")
		}
		if total += messages; messages > MaxMessages || total > MaxMessages {
			return nil, fmt.Errorf("stamps cover more than %d messages", MaxMessages)
		}
		s.Sends[i], previous = Send{number, int(messages)}, number
	}
	if r.Err() != nil || r.Len() > 0 {
		return nil, errors.New("stamps are malformed")
	}
	return s, nil
}
