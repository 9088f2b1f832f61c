// Package sorted is an ordered map built for queues: keys mostly arrive at the
// end and leave from the front, and both take constant time.
//
// Entries lie in dense pages with no per-entry pointer, so a million of them
// cost their own size and nothing to the garbage collector. A B-tree filled in
// key order leaves each node half empty.
package sorted

import (
	"cmp"
	"iter"
	"slices"
	"sort"
)

const pageSize = 256

// Key is a type that can order itself, as [cmp.Compare] does.
type Key[K any] interface {
	Compare(other K) int
}

// Int is an integer key.
type Int int64

// Compare implements [Key].
func (a Int) Compare(b Int) int { return cmp.Compare(a, b) }

// String is a string key.
type String string

// Compare implements [Key].
func (a String) Compare(b String) int { return cmp.Compare(a, b) }

// Map is an ordered map; the zero Map is empty. A pointer to a value, like an
// iteration, is good only until the next Put or Delete.
type Map[K Key[K], V any] struct {
	pages [][]entry[K, V] // none is empty
	size  int
}

// Set is a [Map] with no values.
type Set[K Key[K]] = Map[K, struct{}]

// The value comes first because Go pads a struct that ends in an empty field.
type entry[K, V any] struct {
	value V
	key   K
}

// Len is the number of entries.
func (m *Map[K, V]) Len() int { return m.size }

// search finds the first entry at or after key. Past the end, p is len(m.pages).
func (m *Map[K, V]) search(key K) (p, i int, found bool) {
	endsBefore := func(p int) bool { return m.pages[p][len(m.pages[p])-1].key.Compare(key) < 0 }
	switch last := len(m.pages) - 1; {
	case last < 0 || endsBefore(last):
		return last + 1, 0, false
	case endsBefore(0):
		p = sort.Search(last, func(p int) bool { return !endsBefore(p) })
	}
	page := m.pages[p]
	if page[0].key.Compare(key) < 0 {
		i = sort.Search(len(page), func(i int) bool { return page[i].key.Compare(key) >= 0 })
	}
	return p, i, page[i].key.Compare(key) == 0
}

// Get returns key's value, or nil.
func (m *Map[K, V]) Get(key K) *V {
	if p, i, found := m.search(key); found {
		return &m.pages[p][i].value
	}
	return nil
}

// Put sets key's value.
func (m *Map[K, V]) Put(key K, value V) *V {
	p, i, found := m.search(key)
	if !found {
		p, i = m.makeRoom(p, i)
		m.pages[p] = slices.Insert(m.pages[p], i, entry[K, V]{key: key})
		m.size++
	}
	m.pages[p][i].value = value
	return &m.pages[p][i].value
}

// Add puts key with the zero value.
func (m *Map[K, V]) Add(key K) {
	var zero V
	m.Put(key, zero)
}

// makeRoom moves a position for insertion into a page that is not full.
func (m *Map[K, V]) makeRoom(p, i int) (int, int) {
	switch {
	case i == 0 && p > 0 && len(m.pages[p-1]) < pageSize:
		return p - 1, len(m.pages[p-1])
	case p == 0 && len(m.pages) == 0:
		m.pages = append(m.pages, nil)
	case p == len(m.pages):
		m.pages = append(m.pages, make([]entry[K, V], 0, pageSize))
	case len(m.pages[p]) == pageSize:
		const half = pageSize / 2
		m.pages = slices.Insert(m.pages, p+1, slices.Clone(m.pages[p][half:]))
		m.pages[p] = slices.Delete(m.pages[p], half, pageSize)
		if i > half {
			return p + 1, i - half
		}
	}
	return p, i
}

// Delete removes key, and reports whether it was there.
func (m *Map[K, V]) Delete(key K) bool {
	p, i, found := m.search(key)
	if !found {
		return false
	}
	m.size--
	m.pages[p] = without(m.pages[p], i)
	switch page := m.pages[p]; {
	case m.size == 0:
		m.pages = nil
	case len(page) == 0:
		m.pages = without(m.pages, p)
	case p > 0 && len(m.pages[p-1])+len(page) <= pageSize/2:
		// Stragglers share a page, so that each does not pin a whole one.
		m.pages[p-1] = append(m.pages[p-1], page...)
		m.pages = without(m.pages, p)
	}
	return true
}

// without removes s[i] by moving the shorter side.
func without[T any](s []T, i int) []T {
	if i > len(s)/2 {
		return slices.Delete(s, i, i+1)
	}
	copy(s[1:], s[:i])
	clear(s[:1])
	return s[1:]
}

// First returns the lowest key and its value, which is nil if the map is empty.
func (m *Map[K, V]) First() (key K, value *V) {
	if m.size == 0 {
		return key, nil
	}
	return m.pages[0][0].key, &m.pages[0][0].value
}

// All yields every entry in order.
func (m *Map[K, V]) All() iter.Seq2[K, *V] { return m.from(0, 0) }

// From yields the entries at and after key.
func (m *Map[K, V]) From(key K) iter.Seq2[K, *V] {
	p, i, _ := m.search(key)
	return m.from(p, i)
}

// Skip yields all but the first n entries.
func (m *Map[K, V]) Skip(n int) iter.Seq2[K, *V] {
	p := 0
	for ; p < len(m.pages) && n >= len(m.pages[p]); p++ {
		n -= len(m.pages[p])
	}
	return m.from(p, max(n, 0))
}

func (m *Map[K, V]) from(p, i int) iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		for p, i := p, i; p < len(m.pages); p, i = p+1, 0 {
			for page := m.pages[p]; i < len(page); i++ {
				if !yield(page[i].key, &page[i].value) {
					return
				}
			}
		}
	}
}

// DeleteFunc removes the entries whose values doomed picks.
func (m *Map[K, V]) DeleteFunc(doomed func(*V) bool) {
	var keys []K
	for key, value := range m.All() {
		if doomed(value) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		m.Delete(key)
	}
}

// Values yields a copy of each value, in order.
func (m *Map[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, value := range m.All() {
			if !yield(*value) {
				return
			}
		}
	}
}

// Value returns a copy of key's value, or the zero value.
func (m *Map[K, V]) Value(key K) (value V) {
	if found := m.Get(key); found != nil {
		return *found
	}
	return value
}

// Page returns up to top values, after the first skip.
func (m *Map[K, V]) Page(skip, top int) (values []V) {
	for _, value := range m.Skip(skip) {
		if len(values) >= top {
			break
		}
		values = append(values, *value)
	}
	return values
}
