package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

// Append appends a Go value: nil, a bool, a sized integer or float, a string,
// []byte, time.Time, []any (a list), or one of this package's types. Any other
// type is a programming error, and panics.
func Append(b []byte, v any) []byte {
	switch v := v.(type) {
	case Raw:
		return AppendRaw(b, v)
	case bool:
		return AppendBool(b, v)
	case uint32:
		return AppendUint(b, v)
	case uint64:
		return AppendUlong(b, v)
	case []byte:
		return AppendBinary(b, v)
	case string:
		return AppendString(b, v)
	case Symbol:
		return AppendSymbol(b, v)
	case Described:
		return Append(Append(append(b, codeDescribed), v.Descriptor), v.Value)
	case []any:
		b, list := BeginList(b)
		return End(appendAll(b, v), list, len(v))
	case Map:
		b, pairs := BeginMap(b)
		return End(appendPairs(b, v), pairs, 2*len(v))
	}
	return appendFull(b, v)
}

// appendFull writes the form whose format code depends on v's type alone, as
// the elements of an array need.
func appendFull(b []byte, v any) []byte {
	big := binary.BigEndian
	switch v := v.(type) {
	case nil:
		return AppendNull(b)
	case bool:
		if v {
			return append(b, codeBool, 1)
		}
		return append(b, codeBool, 0)
	case uint8:
		return AppendUbyte(b, v)
	case uint16:
		return AppendUshort(b, v)
	case uint32:
		return big.AppendUint32(append(b, codeUint), v)
	case uint64:
		return big.AppendUint64(append(b, codeUlong), v)
	case int8:
		return append(b, codeByte, byte(v))
	case int16:
		return big.AppendUint16(append(b, codeShort), uint16(v))
	case int32:
		return AppendInt(b, v)
	case int64:
		return AppendLong(b, v)
	case float32:
		return big.AppendUint32(append(b, codeFloat), math.Float32bits(v))
	case float64:
		return big.AppendUint64(append(b, codeDouble), math.Float64bits(v))
	case time.Time:
		return AppendTimestamp(b, v.UnixMilli())
	case UUID:
		return AppendUUID(b, v)
	case Raw:
		return AppendRaw(b, v)
	case []byte:
		return appendWide(b, codeBinary32, v)
	case string:
		return appendWide(b, codeString32, []byte(v))
	case Symbol:
		return appendWide(b, codeSymbol32, []byte(v))
	case []any:
		return appendWide(b, codeList32, appendAll(counted(len(v)), v))
	case Map:
		return appendWide(b, codeMap32, appendPairs(counted(2*len(v)), v))
	case Array:
		return appendWide(b, codeArray32, appendElements(counted(len(v)), v))
	}
	panic(fmt.Sprintf("codec: no AMQP type for %T", v))
}

func counted(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

func appendWide(b []byte, code byte, content []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(b, code), uint32(len(content))), content...)
}

func appendAll(b []byte, values []any) []byte {
	for _, v := range values {
		b = Append(b, v)
	}
	return b
}

func appendPairs(b []byte, pairs Map) []byte {
	for _, p := range pairs {
		b = Append(Append(b, p.Key), p.Value)
	}
	return b
}

// appendElements writes the format code once, then each element without it.
func appendElements(b []byte, values Array) []byte {
	if len(values) == 0 {
		return AppendNull(b)
	}
	b = appendFull(b, values[0])
	var element []byte
	for _, v := range values[1:] {
		element = appendFull(element[:0], v)
		b = append(b, element[1:]...)
	}
	return b
}
