package stream

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOnlyWholeStampsAreRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := &Stamps{Stream: rapid.Make[ID]().Draw(t, "id"), After: rapid.Uint64().Draw(t, "after"), Close: rapid.Bool().Draw(t, "close"), Sends: []Send{}}
		var number uint64
		for _, gap := range rapid.SliceOfN(rapid.Uint64Range(1, 1<<50), 0, 10).Draw(t, "gaps") {
			number += gap
			want.Sends = append(want.Sends, Send{number, rapid.IntRange(0, 1000).Draw(t, "messages")})
		}
		written := want.Append(nil)
		if got, err := ParseStamps(written); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
		for n := range written {
			if _, err := ParseStamps(written[:n]); err == nil {
				t.Fatalf("%d of their %d bytes were accepted", n, len(written))
			}
		}
		if _, err := ParseStamps(append(written, 0)); err == nil {
			t.Fatal("an extra byte was accepted")
		}
	})
}

func TestImpossibleStampsAreRefused(t *testing.T) {
	for _, tc := range []struct {
		sends []Send
		want  string
	}{
		{[]Send{{0, 1}}, "rising order"},
		{[]Send{{2, 1}, {2, 1}}, "rising order"},
		{[]Send{{2, 1}, {1, 1}}, "rising order"},
		{[]Send{{maxNumber + 1, 1}}, "rising order"},
		{[]Send{{1, MaxMessages}, {2, 1}}, "more than 65535 messages"},
		{[]Send{{1, 1}, {2, -1}}, "more than 65535 messages"},
		{make([]Send, MaxMessages+1), "65536 sends, limit 65535"},
	} {
		if _, err := ParseStamps((&Stamps{Sends: tc.sends}).Append(nil)); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got %v, want %s", err, tc.want)
		}
	}
}

func TestAStreamsIDDoesNotPrint(t *testing.T) {
	if a, b := (Stamps{Stream: NewID()}), (Stamps{Stream: NewID()}); a.Stream == b.Stream || fmt.Sprintf("%+v", a) != fmt.Sprintf("%+v", b) {
		t.Errorf("got %+v and %+v", a, b)
	}
}

func FuzzParseStamps(f *testing.F) {
	f.Add((&Stamps{After: 3, Sends: []Send{{4, 2}, {300, 0}}, Close: true}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		stamps, err := ParseStamps(b)
		if err != nil {
			return
		}
		if again, err := ParseStamps(stamps.Append(nil)); err != nil || !reflect.DeepEqual(again, stamps) || stamps.Messages() > MaxMessages {
			t.Fatalf("%+v came back as %+v: %v", stamps, again, err)
		}
	})
}
