package stream

import (
	"cmp"
	"slices"

	"github.com/twinbus/twinbus/internal/pack"
)

const (
	// MaxRanges caps a [Set]. Only a refused send leaves a gap, so a stream
	// reaches it after this many separate refusals.
	MaxRanges = 4096

	// maxNumber keeps the arithmetic on ranges clear of overflow.
	maxNumber = 1 << 62
)

// Set is the exact numbers that a destination has enqueued from one stream. A
// high-water mark would not do: it would drop a send that was refused once and
// then comes again. The zero Set is empty.
type Set struct {
	ranges []span // rising, and never touching
}

type span struct{ first, last uint64 }

// search finds the first range that ends at or after number.
func (s *Set) search(number uint64) int {
	i, _ := slices.BinarySearchFunc(s.ranges, number, func(r span, n uint64) int { return cmp.Compare(r.last, n) })
	return i
}

// Has reports whether number has been added.
func (s *Set) Has(number uint64) bool {
	i := s.search(number)
	return i < len(s.ranges) && s.ranges[i].first <= number
}

// InTurn reports whether an envelope may be accepted: its predecessor has been
// seen, or it brings only sends that have been.
func (s *Set) InTurn(stamps *Stamps) bool {
	if stamps.After == 0 || s.Has(stamps.After) {
		return true
	}
	return len(stamps.Sends) > 0 && s.HasAll(stamps.Sends)
}

// HasAll reports whether every one of sends has been added.
func (s *Set) HasAll(sends []Send) bool {
	return !slices.ContainsFunc(sends, func(send Send) bool { return !s.Has(send.Number) })
}

// Add records number. Past [MaxRanges] it forgets the oldest range, which can
// cause a duplicate but never a loss, and reports that it did.
func (s *Set) Add(number uint64) (evicted bool) {
	i := s.search(number - 1)
	switch {
	case i == len(s.ranges) || s.ranges[i].first > number+1:
		s.ranges = slices.Insert(s.ranges, i, span{number, number})
	case s.ranges[i].last >= number:
		s.ranges[i].first = min(s.ranges[i].first, number)
	case i+1 < len(s.ranges) && s.ranges[i+1].first == number+1:
		s.ranges[i].last = s.ranges[i+1].last
		s.ranges = slices.Delete(s.ranges, i+1, i+2)
	default:
		s.ranges[i].last = number
	}
	if evicted = len(s.ranges) > MaxRanges; evicted {
		s.ranges = slices.Delete(s.ranges, 0, 1)
	}
	return evicted
}

// Save writes the set to a checkpoint.
func (s *Set) Save(w *pack.Writer) {
	w.Count(len(s.ranges))
	for _, r := range s.ranges {
		w.Uint(r.first)
		w.Uint(r.last - r.first)
	}
}

// Load reads what [Set.Save] wrote.
func (s *Set) Load(r *pack.Reader) {
	s.ranges = make([]span, r.Count())
	for i := range s.ranges {
		first := r.Uint()
		s.ranges[i] = span{first, first + r.Uint()}
	}
}
