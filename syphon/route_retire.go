package syphon

import (
	"context"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/stream"
	"github.com/twinbus/twinbus/internal/verbatim"
)

// occupiedAtOnce is how many blocks that still have messages one round looks into.
const occupiedAtOnce = 8

// usedBlocks are those whose stamps the route has put at the destination. Left
// alone, they would take memory there for a week.
type usedBlocks struct {
	mu  sync.Mutex
	set map[usedBlock]struct{}
}

type usedBlock struct {
	origin string
	block
}

func (u *usedBlocks) add(b usedBlock) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.set[b] = struct{}{}
}

func (u *usedBlocks) remove(b usedBlock) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.set, b)
}

// passed lists, in no fixed order, those in which the source will number no more messages.
func (u *usedBlocks) passed() (blocks []usedBlock) {
	type series struct {
		origin    string
		partition uint64
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	latest := map[series]block{}
	for b := range u.set {
		s := series{b.origin, b.partition()}
		latest[s] = max(latest[s], b.block)
	}
	for b := range u.set {
		if b.block < latest[series{b.origin, b.partition()}] {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// retire closes the streams of blocks that have wholly left the source, and so
// cannot come again. The error is the source's.
func (r *Route) retire(ctx context.Context, source *verbatim.Conn) error {
	occupied := 0
	for _, b := range r.used.passed() {
		_, link := r.outlet.state()
		if link == nil || !link.KeepsStamps() || occupied == occupiedAtOnce {
			break
		}
		next, err := source.Peek(ctx, b.first(), 1)
		if err != nil {
			return err
		}
		if len(next) > 0 {
			if sequence, _ := next[0].Sequence(); block(uint64(sequence)/blockSize) <= b.block {
				occupied++
				continue
			}
		}
		answer := make(chan error, 1)
		closing := stream.Stamps{Stream: b.stream(r.config.Secret, b.origin), Close: true}
		link.Send(&stream.Envelope{Stamps: closing}, nil, func(err error) { answer <- err })
		select {
		case err = <-answer:
		case <-time.After(time.Second):
			err = context.DeadlineExceeded
		}
		if err != nil {
			break // the movers report the destination's troubles, and the next round tries again
		}
		r.used.remove(b)
		r.logger.Debug("retired a block of stamps", "first", b.first())
	}
	return nil
}
