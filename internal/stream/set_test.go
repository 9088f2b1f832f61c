package stream

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/twinbus/twinbus/internal/pack"
)

func TestSetAgreesWithAMap(t *testing.T) {
	const largest = 40
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		model := map[uint64]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				number := rapid.Uint64Range(1, largest).Draw(t, "number")
				if model[number] = true; set.Add(number) {
					t.Fatal("a small set evicted a range")
				}
			},
			"restart": func(t *rapid.T) {
				var w pack.Writer
				set.Save(&w)
				r := pack.NewReader(w)
				set = Set{}
				if set.Load(r); r.Err() != nil || r.Len() > 0 {
					t.Fatalf("%v, with %d bytes left", r.Err(), r.Len())
				}
			},
			"": func(t *rapid.T) {
				runs := 0
				for number := range uint64(largest + 2) {
					if set.Has(number) != model[number] {
						t.Fatalf("%v is wrong about %d", set.ranges, number)
					}
					if model[number] && !model[number+1] {
						runs++
					}
				}
				if len(set.ranges) != runs {
					t.Fatalf("%v should be %d ranges", set.ranges, runs)
				}
			},
		})
	})
}

func TestAFullSetForgetsOnlyItsOldestRange(t *testing.T) {
	var set Set
	for i := uint64(1); i <= MaxRanges+1; i++ {
		if evicted := set.Add(2 * i); evicted != (i > MaxRanges) {
			t.Fatalf("range %d: evicted is %v", i, evicted)
		}
	}
	if got := []bool{set.Has(2), set.Has(3), set.Has(4), set.Has(2*MaxRanges + 2)}; !slices.Equal(got, []bool{false, false, true, true}) {
		t.Errorf("got %v", got)
	}
}

func TestInTurn(t *testing.T) {
	var set Set
	set.Add(1)
	set.Add(3)
	for _, tc := range []struct {
		name   string
		stamps Stamps
		want   bool
	}{
		{"follows nothing", Stamps{Sends: []Send{{9, 1}}}, true},
		{"follows a send that was seen", Stamps{After: 3, Sends: []Send{{4, 1}}}, true},
		{"follows a send that was not", Stamps{After: 2, Sends: []Send{{4, 1}}}, false},
		{"only repeats", Stamps{After: 2, Sends: []Send{{3, 1}}}, true},
		{"partly repeats", Stamps{After: 2, Sends: []Send{{3, 1}, {4, 1}}}, false},
		{"asks after a send that was seen", Stamps{After: 3}, true},
		{"asks after a send that was not", Stamps{After: 2}, false},
	} {
		if got := set.InTurn(&tc.stamps); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
	}
}
