package pack

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

type record struct {
	Unsigned uint64
	Signed   int64
	Flag     bool
	Fixed    [4]byte
	Text     string
	Bytes    []byte
}

func (v record) write() Writer {
	var w Writer
	w.Uint(v.Unsigned)
	w.Int(v.Signed)
	w.Bool(v.Flag)
	w.Fixed(v.Fixed[:])
	w.Text(v.Text)
	w.Bytes(v.Bytes)
	return w
}

func readRecord(r *Reader) record {
	return record{r.Uint(), r.Int(), r.Bool(), [4]byte(r.Fixed(4)), r.Text(), r.Bytes()}
}

func TestOnlyAWholeRecordIsRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Make[record]().Draw(t, "record")
		written := want.write()
		r := NewReader(written)
		if got := readRecord(r); r.Err() != nil || r.Len() > 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, r.Err())
		}
		for n := range written {
			r := NewReader(written[:n])
			if readRecord(r); !errors.Is(r.Err(), ErrMalformed) {
				t.Fatalf("%d of its %d bytes were accepted", n, len(written))
			}
		}
	})
}

func TestAFaultMakesEveryReadZero(t *testing.T) {
	for name, b := range map[string][]byte{
		"a count beyond the record": {9, 1, 1, 1},
		"a number beyond 64 bits":   append(bytes.Repeat([]byte{0xff}, 10), 1, 1, 1),
	} {
		r := NewReader(b)
		if count, next := r.Count(), r.Uint(); count != 0 || next != 0 || r.Err() == nil {
			t.Errorf("%s: read %d, then %d, with error %v", name, count, next, r.Err())
		}
	}
}

func TestAppendingToAResultLeavesTheRecordAlone(t *testing.T) {
	r := NewReader([]byte{1, 'a', 7})
	if grown, next := append(r.Bytes(), 'b'), r.Uint(); string(grown) != "ab" || next != 7 {
		t.Errorf("got %q, then %d", grown, next)
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte(record{1 << 40, -1, true, [4]byte{1}, "text", []byte{2}}.write()))
	f.Fuzz(func(t *testing.T, b []byte) {
		r := NewReader(b)
		if v := readRecord(r); r.Err() == nil && !reflect.DeepEqual(readRecord(NewReader(v.write())), v) {
			t.Fatalf("%+v changed when written back", v)
		}
	})
}
