package codec

import (
	"bytes"
	"encoding/hex"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// encodings has every format code, worked out from the standard.
var encodings = map[string]any{
	"40": nil, "41": true, "42": false, "56 01": true, "56 00": false,
	"50 ff": uint8(255), "60 0100": uint16(256), "43": uint32(0), "52 ff": uint32(255), "70 ffffffff": uint32(math.MaxUint32),
	"44": uint64(0), "53 ff": uint64(255), "80 ffffffffffffffff": uint64(math.MaxUint64),
	"51 ff": int8(-1), "61 fffe": int16(-2), "54 fd": int32(-3), "71 fffffffc": int32(-4), "55 fb": int64(-5), "81 fffffffffffffffa": int64(-6),
	"72 3fc00000": float32(1.5), "82 3ff8000000000000": 1.5, "83 00000000000003e8": time.Unix(1, 0).UTC(),
	"73 00000041": Raw{0x73, 0, 0, 0, 0x41}, "74 00000001": Raw{0x74, 0, 0, 0, 1}, "84 0000000000000000": append(Raw{0x84}, make([]byte, 8)...),
	"94 00000000000000000000000000000000": append(Raw{0x94}, make([]byte, 16)...), "98 01000000000000000000000000000000": UUID{1},
	"a0 01 07": []byte{7}, "b0 00000000": []byte{}, "a1 02 c3a9": "é", "b1 00000001 61": "a", "a3 01 61": Symbol("a"), "b3 00000000": Symbol(""),
	"45": []any{}, "c0 03 02 41 40": []any{true, nil}, "d0 00000005 00000001 45": []any{[]any{}},
	"c1 03 02 41 42": Map{{true, false}}, "d1 00000004 00000000": Map{},
	"e0 04 02 54 01 02": Array{int32(1), int32(2)}, "f0 00000007 00000001 a3 01 61": Array{Symbol("a")},
	"e0 01 00": Array{}, "e0 02 02 41": Array{true, true}, "e0 06 01 00 53 01 50 07": Array{uint8(7)},
	"00 53 70 45": Described{uint64(0x70), []any{}}, "00 a3 01 61 00 44 40": Described{Symbol("a"), Described{uint64(0), nil}},
}

func TestEveryEncodingIsRead(t *testing.T) {
	for text, want := range encodings {
		encoded := unhex(t, text)
		raw, rest, err := Split(append(encoded, 0xff))
		if err != nil || len(rest) != 1 {
			t.Fatalf("%s: %v, with %x left", text, err, rest)
		}
		if got := raw.Decode(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, want %#v", text, got, want)
		}
		for n := range encoded {
			if _, _, err := Split(encoded[:n]); err == nil {
				t.Errorf("%s: its first %d bytes were accepted", text, n)
			}
		}
		checkValue(t, raw)
	}
}

func TestMalformedValuesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"57 00":                   "0x57 is not an AMQP type code",
		"c0 02 01 ff":             "0xff is not an AMQP type code",
		"b0 ffffffff 00":          "cut short",
		"c0 00":                   "cut short",
		"d0 00000004 ffffffff":    "cut short",
		"c0 03 01 40 40":          "longer than its elements",
		"e0 04 01 50 01 02":       "longer than its elements",
		"c1 02 01 40":             "a key with no value",
		"f0 00000005 ffffffff 40": "claims 4294967295 elements",
		strings.Repeat("00", 1e5): "nested more than 64 deep",
		strings.Repeat("00 44 ", MaxDepth) + "40": "nested more than 64 deep",
	} {
		if _, _, err := Split(unhex(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", text, err, want)
		}
	}
}

func TestNestingLimit(t *testing.T) {
	var value any
	for depth := 1; depth <= MaxDepth+1; depth++ {
		if _, _, err := Split(Append(nil, value)); (err == nil) != (depth <= MaxDepth) {
			t.Errorf("at depth %d: %v", depth, err)
		}
		value = []any{value}
	}
}

func TestMapLookup(t *testing.T) {
	pairs := Map{{uint64(1), "number"}, {Symbol("a"), "symbol"}, {"b", nil}}
	items, _ := Raw(Append(nil, pairs)).Map()
	if got := items.Get("a").Decode(); got != "symbol" || pairs.Get("a") != got {
		t.Errorf("a is %v, and %v once decoded", got, pairs.Get("a"))
	}
	_, hasNull := pairs.Lookup("b")
	if _, hasOther := pairs.Lookup("c"); !hasNull || hasOther || items.Get("c") != nil {
		t.Error("a null value and a missing key are confused")
	}
}

// scalars each make values of one type that go-amqp has too.
var scalars = []*rapid.Generator[any]{
	rapid.Bool().AsAny(), rapid.Uint16().AsAny(), rapid.Uint32().AsAny(), rapid.Uint64().AsAny(),
	rapid.Int8().AsAny(), rapid.Int16().AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(),
	rapid.Float32().AsAny(), rapid.Float64().AsAny(), rapid.String().AsAny(),
	rapid.Map(rapid.IntRange(240, 270), func(n int) any { return strings.Repeat("x", n) }), // either side of the one-byte size
	rapid.Map(rapid.IntRange(1, 300), func(n int) any { return make([]byte, n) }),
	rapid.Map(rapid.Int64Range(0, 1<<42), func(ms int64) any { return time.UnixMilli(ms).UTC() }),
	rapid.Map(rapid.Byte(), func(b byte) any { return UUID{b, 15: ^b} }),
}

func drawValue(t *rapid.T, depth int) any {
	scalar := rapid.SampledFrom(scalars).Draw(t, "type")
	if depth == 0 {
		return scalar.Draw(t, "scalar")
	}
	inner := rapid.Custom(func(t *rapid.T) any { return drawValue(t, rapid.IntRange(0, depth-1).Draw(t, "depth")) })
	switch rapid.IntRange(0, 3).Draw(t, "shape") {
	case 0:
		return Array(rapid.SliceOfN(scalar, 1, 4).Draw(t, "elements"))
	case 1:
		var pairs Map
		for i, v := range rapid.SliceOfN(inner, 1, 4).Draw(t, "values") {
			pairs = append(pairs, Pair{string(rune('a' + i)), v})
		}
		return pairs
	}
	return append([]any{nil}, rapid.SliceOfN(inner, 0, 4).Draw(t, "items")...)
}

func TestValuesSurviveARoundTrip(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		want := Described{Symbol("d"), drawValue(rt, 3)}
		raw, rest, err := Split(Append([]byte{1, 2}, want)[2:])
		if err != nil || len(rest) > 0 || !reflect.DeepEqual(raw.Decode(), want) {
			rt.Fatalf("got %#v, %v", raw.Decode(), err)
		}
	})
}

// checkValue holds the lazy accessors, Decode and Append to one another.
func checkValue(t *testing.T, raw Raw) {
	t.Helper()
	if next, rest := Next(append(raw.Clone(), codeNull)); !bytes.Equal(next, raw) || len(rest) != 1 {
		t.Fatalf("%x: Next took %x", raw, next)
	}
	decoded := raw.Decode()
	signed, isSigned := raw.Int()
	unsigned, isUnsigned := raw.Uint()
	if n, ok := Integer(decoded); ok != (isSigned || (isUnsigned && unsigned <= math.MaxInt64)) || (ok && n != signed+int64(unsigned)) {
		t.Fatalf("%x: decoded as %v, read as %d and %d", raw, decoded, signed, unsigned)
	}
	text, isText := raw.Text()
	if s, ok := Text(decoded); ok != isText || s != string(text) {
		t.Fatalf("%x: decoded as %q, read as %q", raw, s, text)
	}
	if b, ok := raw.Bool(); ok != (decoded == any(b)) {
		t.Fatalf("%x: decoded as %v, read as %v", raw, decoded, b)
	}
	written := Append(nil, decoded)
	again, rest, err := Split(written)
	if err != nil || len(rest) > 0 || !bytes.Equal(Append(nil, again.Decode()), written) {
		t.Fatalf("%x was written back as %x: %v", raw, written, err)
	}
}

func FuzzSplit(f *testing.F) {
	for text := range encodings {
		f.Add(unhex(f, text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if raw, _, err := Split(b); err == nil {
			checkValue(t, raw)
		}
	})
}

func BenchmarkSplit(b *testing.B) {
	encoded := Append(nil, Described{uint64(0x74), Map{{"region", "eu"}, {"total", 99.5}, {"lines", []any{int64(1), int64(2)}}}})
	for b.Loop() {
		if _, _, err := Split(encoded); err != nil {
			b.Fatal(err)
		}
	}
}
