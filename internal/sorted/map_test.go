package sorted

import (
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func keysOf(entries iter.Seq2[Int, *int]) (keys []Int) {
	for key := range entries {
		keys = append(keys, key)
	}
	return keys
}

func TestAgreesWithABuiltInMap(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		var got Map[Int, int]
		want := map[Int]int{}
		for step := range 30_000 {
			key := Int(random.IntN(3000))
			if seed%2 == 0 {
				key = Int(step/4 + random.IntN(600)) // drifts upwards, as a queue's keys do
			}
			if growing := step/5000%2 == 0; growing == (random.IntN(10) > 0) {
				got.Put(key, step)
				want[key] = step
			} else if _, had := want[key]; got.Delete(key) != had {
				t.Fatalf("seed %d: Delete(%d) did not return %v", seed, key, had)
			} else {
				delete(want, key)
			}
			if value, has := want[key]; has != (got.Get(key) != nil) || has && *got.Get(key) != value {
				t.Fatalf("seed %d, step %d: wrong value for %d", seed, step, key)
			}
			if step%500 == 0 {
				keys := slices.Sorted(maps.Keys(want))
				at, _ := slices.BinarySearch(keys, key)
				if got.Len() != len(keys) || !slices.Equal(keysOf(got.All()), keys) ||
					!slices.Equal(keysOf(got.From(key)), keys[at:]) || !slices.Equal(keysOf(got.Skip(at)), keys[at:]) {
					t.Fatalf("seed %d, step %d: wrong keys", seed, step)
				}
			}
		}
	}
}

func TestPagesStayDense(t *testing.T) {
	var m Map[Int, int]
	const n = 400 * pageSize
	for key := range Int(n) {
		m.Add(key)
	}
	if len(m.pages) != n/pageSize {
		t.Errorf("%d rising keys take %d pages, want %d", n, len(m.pages), n/pageSize)
	}
	for key := range Int(n) {
		if key%pageSize != 7 {
			m.Delete(key)
		}
	}
	if first, _ := m.First(); first != 7 || len(m.pages) > 8 {
		t.Errorf("400 stragglers start at %d and take %d pages", first, len(m.pages))
	}
}
