package syphon

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

// A routed message's stamp follows from what the source says of it, so that
// every syphon, at every attempt, arrives at the same one with no state.
//
// The sequence number is not enough: a source that is restored, or cloned, gives
// old ones to new messages. Nor is the enqueued time, which for a message that
// was parked or forwarded lies in the past. So the stamp has a digest of the
// message too, and each takes a range of its own at the destination. A block of
// sequence numbers is therefore a stream, with no more of them than a stream may
// have ranges. A partition, which is the top 16 bits, has blocks of its own.
const (
	blockSize     = stream.MaxRanges
	partitionBits = 48
	digestBits    = 49 // what a stamp's number has left
)

// block is a sequence number divided by blockSize.
type block uint64

// stampOf gives a message's block, and its number in that block's stream.
// Numbers rise with sequence numbers.
func stampOf(sequence, enqueuedAt int64, m *message.Message) (block, uint64) {
	digest := sha256.New()
	digest.Write(binary.BigEndian.AppendUint64(nil, uint64(enqueuedAt)))
	// The header and annotations change from one delivery to the next.
	digest.Write(m.Properties)
	digest.Write(m.Application)
	digest.Write(m.Body)
	place := uint64(sequence) % blockSize
	return block(uint64(sequence) / blockSize), place<<digestBits + binary.BigEndian.Uint64(digest.Sum(nil))>>(64-digestBits) + 1
}

// first is the block's lowest sequence number.
func (b block) first() int64 { return int64(b * blockSize) }

func (b block) partition() uint64 { return uint64(b.first()) >> partitionBits }

// stream is the block's. origin tells the source from every other entity, and
// from its own earlier and later lives.
func (b block) stream(secret, origin string) stream.ID {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "twinbus route %s %d", origin, b)
	return stream.ID(mac.Sum(nil))
}
