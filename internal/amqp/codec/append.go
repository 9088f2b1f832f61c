package codec

import (
	"encoding/binary"
	"math"
)

// AppendNull appends null.
func AppendNull(b []byte) []byte { return append(b, codeNull) }

// AppendRaw appends an encoded value, or null for an empty one.
func AppendRaw(b []byte, r Raw) []byte {
	if len(r) == 0 {
		return AppendNull(b)
	}
	return append(b, r...)
}

// AppendBool appends a boolean.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, codeTrue)
	}
	return append(b, codeFalse)
}

// AppendUbyte appends a ubyte.
func AppendUbyte(b []byte, v uint8) []byte { return append(b, codeUbyte, v) }

// AppendUshort appends a ushort.
func AppendUshort(b []byte, v uint16) []byte {
	return binary.BigEndian.AppendUint16(append(b, codeUshort), v)
}

// AppendUint appends a uint.
func AppendUint(b []byte, v uint32) []byte {
	if v <= math.MaxUint8 {
		return append(b, codeSmallUint, byte(v))
	}
	return binary.BigEndian.AppendUint32(append(b, codeUint), v)
}

// AppendUlong appends a ulong.
func AppendUlong(b []byte, v uint64) []byte {
	if v <= math.MaxUint8 {
		return append(b, codeSmallUlong, byte(v))
	}
	return binary.BigEndian.AppendUint64(append(b, codeUlong), v)
}

// AppendInt appends an int.
func AppendInt(b []byte, v int32) []byte {
	return binary.BigEndian.AppendUint32(append(b, codeInt), uint32(v))
}

// AppendLong appends a long.
func AppendLong(b []byte, v int64) []byte {
	return binary.BigEndian.AppendUint64(append(b, codeLong), uint64(v))
}

// AppendTimestamp appends a timestamp given in Unix milliseconds.
func AppendTimestamp(b []byte, unixMilli int64) []byte {
	return binary.BigEndian.AppendUint64(append(b, codeTimestamp), uint64(unixMilli))
}

// AppendUUID appends a uuid.
func AppendUUID(b []byte, v UUID) []byte { return append(append(b, codeUUID), v[:]...) }

// AppendBinary appends a binary value.
func AppendBinary(b, v []byte) []byte { return appendSized(b, codeBinary8, v) }

// AppendString appends a string.
func AppendString[T ~string | ~[]byte](b []byte, v T) []byte { return appendSized(b, codeString8, v) }

// AppendSymbol appends a symbol.
func AppendSymbol[T ~string | ~[]byte](b []byte, v T) []byte { return appendSized(b, codeSymbol8, v) }

func appendSized[T ~string | ~[]byte](b []byte, code byte, v T) []byte {
	return append(appendSize(b, code, len(v)), v...)
}

func appendSize(b []byte, code byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(b, code, byte(size))
	}
	return binary.BigEndian.AppendUint32(append(b, code|wide), uint32(size))
}

// BeginBinary begins a binary value. Append exactly size bytes to end it.
func BeginBinary(b []byte, size int) []byte { return appendSize(b, codeBinary8, size) }

// AppendDescriptor begins a described value; the next value appended ends it.
func AppendDescriptor(b []byte, descriptor uint64) []byte {
	return AppendUlong(append(b, codeDescribed), descriptor)
}

// Mark remembers where an unfinished list or map began.
type Mark int

// wideHeader is the length of a format code, a four-byte size and a four-byte count.
const wideHeader = 9

// BeginList begins a list. Append its items, then call [End].
func BeginList(b []byte) ([]byte, Mark) { return begin(b, codeList32) }

// BeginMap begins a map. Append its keys and values in turn, then call [End].
func BeginMap(b []byte) ([]byte, Mark) { return begin(b, codeMap32) }

func begin(b []byte, code byte) ([]byte, Mark) {
	return append(b, code, 0, 0, 0, 0, 0, 0, 0, 0), Mark(len(b))
}

// End finishes a list or map of count items; a map's keys count too.
func End(b []byte, at Mark, count int) []byte {
	value := b[at:]
	items := value[wideHeader:]
	if len(items) < math.MaxUint8 && count <= math.MaxUint8 {
		value[0], value[1], value[2] = value[0]&^wide, byte(len(items)+1), byte(count)
		return append(b[:at+3], items...)
	}
	binary.BigEndian.PutUint32(value[1:], uint32(len(items)+4))
	binary.BigEndian.PutUint32(value[5:], uint32(count))
	return b
}
