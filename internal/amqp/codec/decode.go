package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"
)

// Decode converts the value to the Go type that [Append] would write back, and
// shares no memory with it. Types that Go lacks (char and the decimals) stay
// [Raw], and the elements of an array lose their descriptor, if they have one.
func (r Raw) Decode() any {
	if len(r) == 0 {
		return nil
	}
	if descriptor, value, ok := r.Described(); ok {
		return Described{descriptor.Decode(), value.Decode()}
	}
	return decode(r[0], r.content())
}

func decode(code byte, content []byte) any {
	switch code {
	case codeNull:
		return nil
	case codeTrue, codeFalse:
		return code == codeTrue
	case codeBool:
		return content[0] != 0
	case codeUUID:
		return UUID(content)
	case codeBinary8, codeBinary32:
		return append([]byte{}, content...)
	case codeString8, codeString32:
		return string(content)
	case codeSymbol8, codeSymbol32:
		return Symbol(content)
	case codeList0:
		return []any{}
	case codeList8, codeList32:
		return decodeItems(code, content)
	case codeMap8, codeMap32:
		items := decodeItems(code, content)
		pairs := make(Map, len(items)/2)
		for i := range pairs {
			pairs[i] = Pair{items[2*i], items[2*i+1]}
		}
		return pairs
	case codeArray8, codeArray32:
		return decodeArray(code, content)
	case codeChar, codeDecimal32, codeDecimal64, codeDecimal128:
		return append(Raw{code}, content...)
	}
	return decodeNumber(code, content)
}

func decodeNumber(code byte, content []byte) any {
	var padded [8]byte
	copy(padded[len(padded)-len(content):], content)
	bits := binary.BigEndian.Uint64(padded[:])
	switch code {
	case codeUbyte:
		return uint8(bits)
	case codeUshort:
		return uint16(bits)
	case codeUint0, codeSmallUint, codeUint:
		return uint32(bits)
	case codeByte:
		return int8(bits)
	case codeShort:
		return int16(bits)
	case codeSmallInt:
		return int32(int8(bits))
	case codeInt:
		return int32(bits)
	case codeSmallLong:
		return int64(int8(bits))
	case codeLong:
		return int64(bits)
	case codeFloat:
		return math.Float32frombits(uint32(bits))
	case codeDouble:
		return math.Float64frombits(bits)
	case codeTimestamp:
		return time.UnixMilli(int64(bits)).UTC()
	}
	return bits // the three forms of ulong
}

func decodeItems(code byte, content []byte) []any {
	count, rest, _ := cutNumber(code, content)
	items := Items(rest)
	values := make([]any, count)
	for i := range values {
		values[i] = items.Next().Decode()
	}
	return values
}

// maxWeightless is the longest array that is decoded if its elements take no
// bytes, as null does. A longer one would fill far more memory than it came in.
const maxWeightless = 8

func decodeArray(code byte, content []byte) any {
	count, elements, _ := cutNumber(code, content)
	code, rest, _, _ := skipConstructor(elements, MaxDepth)
	if code < codeUbyte && count > maxWeightless {
		return Raw(appendWide(nil, codeArray32, append(counted(int(count)), elements...)))
	}
	values := make(Array, count)
	for i := range values {
		content, rest, _ = cut(code, rest)
		values[i] = decode(code, content)
	}
	return values
}

// Clone returns a copy that outlives the buffer which the value was read from.
func (r Raw) Clone() Raw { return bytes.Clone(r) }
