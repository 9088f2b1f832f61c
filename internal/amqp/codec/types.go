// Package codec reads and writes the AMQP 1.0 type system.
//
// Reading is lazy and lossless: [Split] checks one value and returns its bytes
// as a [Raw], whose accessors allocate nothing. Writing appends to a byte
// slice. [Raw.Decode] and [Append] convert to and from Go values for the paths
// where convenience matters more than speed.
package codec

// Format codes. The high nibble of each gives the width of what follows it.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBool       = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeBinary32   = 0xb0
	codeString32   = 0xb1
	codeSymbol32   = 0xb3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeList32     = 0xd0
	codeMap32      = 0xd1
	codeArray8     = 0xe0
	codeArray32    = 0xf0

	// wide turns a code with a one-byte size into its twin with a four-byte size.
	wide = 0x10
)

// Symbol is an AMQP symbol, which peers tell apart from a string.
type Symbol string

// UUID is an AMQP uuid, in network byte order.
type UUID [16]byte

// Described is a value with a descriptor, which is a uint64 or a [Symbol].
type Described struct {
	Descriptor any
	Value      any
}

// Array is an AMQP array: its elements all have one primitive type. A plain
// []any is a list.
type Array []any

// Map is an AMQP map, in wire order.
type Map []Pair

// Pair is one entry of a [Map].
type Pair struct {
	Key   any
	Value any
}

// Lookup finds the value whose key is name, as a string or as a symbol.
func (m Map) Lookup(name string) (value any, found bool) {
	for _, p := range m {
		if key, ok := Text(p.Key); ok && key == name {
			return p.Value, true
		}
	}
	return nil, false
}

// Get is [Map.Lookup] for callers to whom a missing key is the same as null.
func (m Map) Get(name string) any {
	value, _ := m.Lookup(name)
	return value
}

// Text reads a decoded string or symbol.
func Text(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case Symbol:
		return string(v), true
	}
	return "", false
}

// Integer reads a decoded integer of any width that fits an int64.
func Integer(v any) (int64, bool) {
	switch v := v.(type) {
	case int8:
		return int64(v), true
	case int16:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	case uint8:
		return int64(v), true
	case uint16:
		return int64(v), true
	case uint32:
		return int64(v), true
	case uint64:
		return int64(v), int64(v) >= 0
	}
	return 0, false
}

// Elements reads a decoded list or array.
func Elements(v any) ([]any, bool) {
	switch v := v.(type) {
	case []any:
		return v, true
	case Array:
		return v, true
	}
	return nil, false
}
