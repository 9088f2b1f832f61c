package failover

import "time"

// backlog tracks the sends that the secondary has acknowledged and the primary
// is not yet known to have.
//
// It also tells a long backlog that is draining from one that is stuck, which
// the sender can learn only by asking whether the primary has seen this or that
// number. It asks about one a stride ahead of the furthest seen. The stride
// halves with each no, to notice the smallest step, and then starts over, to
// get past a number that was refused or dead-lettered.
type backlog struct {
	last, home uint64
	movedAt    time.Time

	seen, stride uint64
	turn         bool
}

func (b *backlog) empty() bool { return b.last <= b.home }

func (b *backlog) add(now time.Time, number uint64) {
	if b.empty() {
		b.seen, b.movedAt = number-1, now
	}
	b.last = max(b.last, number)
}

func (b *backlog) homeThrough(now time.Time, number uint64) {
	if number > b.home {
		b.home, b.seen, b.movedAt = number, max(b.seen, number), now
	}
}

// sampleNext gives every other ping to sampling.
func (b *backlog) sampleNext() bool {
	b.turn = !b.turn
	return b.turn && b.seen+1 < b.last
}

func (b *backlog) sample() uint64 {
	if gap := b.last - b.seen; b.stride == 0 || b.stride >= gap {
		b.stride = gap / 2
	}
	return b.seen + b.stride
}

func (b *backlog) sampled(now time.Time, number uint64, seen bool) {
	if !seen {
		b.stride /= 2
	} else if number > b.seen {
		b.seen, b.movedAt = number, now
	}
}
