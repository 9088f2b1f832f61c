package syphon

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"

	"github.com/twinbus/twinbus/internal/stream"
)

// A routed message's stamp follows from its sequence number at the source, so
// that every syphon, at every attempt, arrives at the same one with no state.
//
// The numbers that a route sees can have any gaps: other receivers take some,
// and some expire. So each block of them is a stream of its own, too short to
// hold more ranges than a destination remembers. A partition, which is the top
// 16 bits, thereby has blocks of its own.
const (
	blockSize     = 2 * stream.MaxRanges
	partitionBits = 48
)

// stampOf gives the block of a sequence number, and its number in the block's stream.
func stampOf(sequence int64) (block, number uint64) {
	return uint64(sequence) / blockSize, uint64(sequence)%blockSize + 1
}

// blockStream is the stream of one block. origin tells the source from every
// other entity, and from its own earlier and later lives.
func blockStream(secret, origin string, block uint64) stream.ID {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(binary.BigEndian.AppendUint64([]byte("twinbus route "+origin), block))
	return stream.ID(mac.Sum(nil))
}
