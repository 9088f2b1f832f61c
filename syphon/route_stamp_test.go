package syphon

import (
	"testing"

	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

func TestStampsAreDistinctAndFitTheDestinationsMemory(t *testing.T) {
	sets := map[stream.ID]*stream.Set{}
	for _, source := range []struct{ secret, origin string }{
		{"secret", "first life"}, {"secret", "second life"}, {"another secret", "first life"},
	} {
		for _, partition := range []uint64{0, 1, 0xffff} {
			for n := range uint64(2 * blockSize) {
				block, number := stampOf(int64(partition<<partitionBits|n), 0, new(message.Message))
				stamps := stream.Stamps{Stream: block.stream(source.secret, source.origin), Sends: []stream.Send{{Number: number}}}
				if _, err := stream.ParseStamps(stamps.Append(nil)); err != nil || block.partition() != partition {
					t.Fatalf("number %d of partition %d is in partition %d: %v", n, partition, block.partition(), err)
				}
				if sets[stamps.Stream] == nil {
					sets[stamps.Stream] = new(stream.Set)
				}
				if set := sets[stamps.Stream]; set.Has(number) || set.Add(number) {
					t.Fatalf("%v: number %d of partition %d has a stamp that is taken, or one too many", source, n, partition)
				}
			}
		}
	}
}

// Messages that were parked together have one enqueued time, and a restored
// source can give one of them the sequence number that another had.
func TestStampTellsMessagesWithOneSequenceNumberApart(t *testing.T) {
	_, plain := stampOf(7, 0, new(message.Message))
	for i, m := range []message.Message{{Body: []byte{1}}, {Properties: []byte{1}}, {Application: []byte{1}}} {
		if _, number := stampOf(7, 0, &m); number == plain {
			t.Errorf("message %d has the stamp of another", i)
		}
	}
	if _, later := stampOf(7, 1, new(message.Message)); later == plain {
		t.Error("a later message has the stamp of an earlier")
	}
	if _, again := stampOf(7, 0, &message.Message{Header: []byte{1}, Annotations: []byte{1}}); again != plain {
		t.Error("a second delivery has a stamp of its own")
	}
}
