package syphon

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/twinbus/twinbus/internal/stream"
)

// A routed message's stamp follows from what the source says of it, so that
// every syphon, at every attempt, arrives at the same one with no state.
//
// The sequence numbers that a route sees can have any gaps: other receivers take
// some, and some expire. So each block of them is a stream of its own, too short
// to hold more ranges than a destination remembers. A partition, which is the
// top 16 bits, thereby has blocks of its own.
const (
	blockSize     = 2 * stream.MaxRanges
	partitionBits = 48
	// A block also ends with its period of enqueued times, since a source that is
	// put back to a snapshot of its disk gives out old numbers again. A shorter
	// one would crowd out the destination's other streams.
	blockPeriod = 10 * time.Minute
)

type block struct {
	index  uint64
	period int64
}

// stampOf gives a message's block, and its number in that block's stream.
func stampOf(sequence, enqueuedAt int64) (block, uint64) {
	return block{uint64(sequence) / blockSize, enqueuedAt / blockPeriod.Milliseconds()}, uint64(sequence)%blockSize + 1
}

// stream is the block's. origin tells the source from every other entity, and
// from its own earlier and later lives.
func (b block) stream(secret, origin string) stream.ID {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "twinbus route %s %d %d", origin, b.index, b.period)
	return stream.ID(mac.Sum(nil))
}
