package syphon

import (
	"testing"

	"github.com/twinbus/twinbus/internal/stream"
)

func TestStampsAreDistinctAndFitTheDestinationsMemory(t *testing.T) {
	sets := map[stream.ID]*stream.Set{}
	for _, source := range []struct {
		secret, origin string
		enqueuedAt     int64
	}{
		{"secret", "first life", 0}, {"secret", "second life", 0}, {"another secret", "first life", 0},
		{"secret", "first life", blockPeriod.Milliseconds()}, // from a snapshot
	} {
		for _, partition := range []uint64{0, 1, 0xffff} {
			// Every other number is the worst case: each is a range of its own.
			for n := partition % 2; n < 2*blockSize; n += 2 {
				block, number := stampOf(int64(partition<<partitionBits|n), source.enqueuedAt)
				id := block.stream(source.secret, source.origin)
				if sets[id] == nil {
					sets[id] = new(stream.Set)
				}
				if number == 0 || sets[id].Has(number) || sets[id].Add(number) {
					t.Fatalf("%v: number %d of partition %d has a stamp that is void, taken, or one too many", source, n, partition)
				}
			}
		}
	}
}
