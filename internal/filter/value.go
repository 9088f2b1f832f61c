package filter

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

type valueKind uint8

const (
	null valueKind = iota // also a missing property, and SQL's unknown
	boolean
	integer
	huge // an integer above the largest int64
	double
	moment // Unix milliseconds
	span   // milliseconds
	text
	uuid
	blob
	opaque // a list, a map or the like: it exists, and that is all a rule can tell
)

func (k valueKind) String() string {
	return [...]string{
		"null", "a boolean", "a number", "a number", "a number", "a time", "a time span",
		"a string", "a uuid", "a binary value", "a compound value",
	}[k]
}

func (k valueKind) numeric() bool { return k == integer || k == huge || k == double }

// value is an operand. It may share a message's memory.
type value struct {
	kind valueKind
	n    int64
	// bytes is the content of a text, uuid or blob. For any other kind it is
	// the encoding that the value was read from, if any, so that an action
	// copies a property with its exact type.
	bytes []byte
}

func booleanValue(b bool) value {
	if b {
		return value{kind: boolean, n: 1}
	}
	return value{kind: boolean}
}

func unsignedValue(n uint64) value {
	if n > math.MaxInt64 {
		return value{kind: huge, n: int64(n)}
	}
	return value{kind: integer, n: int64(n)}
}

func doubleValue(f float64) value { return value{kind: double, n: int64(math.Float64bits(f))} }

func textValue(s string) value { return value{kind: text, bytes: []byte(s)} }

// float converts a number.
func (v *value) float() float64 {
	switch v.kind {
	case double:
		return math.Float64frombits(uint64(v.n))
	case huge:
		return float64(uint64(v.n))
	default:
		return float64(v.n)
	}
}

// amqp converts the value to a type that [codec.Append] takes.
func (v *value) amqp() any {
	switch {
	case v.kind == null:
		return nil
	case v.kind == text:
		return string(v.bytes)
	case v.kind == uuid:
		return codec.UUID(v.bytes)
	case v.kind == blob:
		return v.bytes
	case v.bytes != nil:
		return codec.Raw(v.bytes)
	case v.kind == boolean:
		return v.n != 0
	case v.kind == huge:
		return uint64(v.n)
	case v.kind == double:
		return v.float()
	case v.kind == moment:
		return time.UnixMilli(v.n)
	case v.kind == span:
		return codec.Described{Descriptor: spanDescriptor, Value: min(max(v.n, -maxSpan), maxSpan) * ticksPerMilli}
	}
	return v.n
}

// The AMQP format codes that [codec.Raw] has no accessor for.
const (
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeDouble     = 0x82
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
)

const (
	ticksPerMilli = int64(time.Millisecond / tick)
	maxSpan       = math.MaxInt64 / ticksPerMilli
	// dotNetEpoch is the year 1, from which .NET counts, in Unix milliseconds.
	dotNetEpoch = -62135596800000
)

// read converts an encoded value.
func read(raw codec.Raw) value {
	if raw.IsNull() {
		return value{}
	}
	if content, ok := raw.Text(); ok {
		return value{kind: text, bytes: content}
	}
	if content, ok := raw.Binary(); ok {
		return value{kind: blob, bytes: content}
	}
	switch raw[0] {
	case codeUUID:
		return value{kind: uuid, bytes: raw[1:]}
	case codeChar:
		return value{kind: text, bytes: utf8.AppendRune(nil, rune(binary.BigEndian.Uint32(raw[1:])))}
	}
	v := readFixed(raw)
	if v.kind != text {
		v.bytes = raw
	}
	return v
}

func readFixed(raw codec.Raw) value {
	if n, ok := raw.Int(); ok {
		return value{kind: integer, n: n}
	}
	if n, ok := raw.Uint(); ok {
		return unsignedValue(n)
	}
	if b, ok := raw.Bool(); ok {
		return booleanValue(b)
	}
	if ms, ok := raw.Timestamp(); ok {
		return value{kind: moment, n: ms}
	}
	switch raw[0] {
	case codeFloat:
		return doubleValue(float64(math.Float32frombits(binary.BigEndian.Uint32(raw[1:]))))
	case codeDouble:
		return doubleValue(math.Float64frombits(binary.BigEndian.Uint64(raw[1:])))
	case codeDecimal32:
		return doubleValue(readDecimal(raw[1:], 8, 101))
	case codeDecimal64:
		return doubleValue(readDecimal(raw[1:], 10, 398))
	case codeDecimal128:
		return doubleValue(readDecimal(raw[1:], 14, 6176))
	}
	return readDescribed(raw)
}

func readDescribed(raw codec.Raw) value {
	descriptor, inner, _ := raw.Described()
	name, _ := descriptor.Text()
	ticks, counted := inner.Int()
	content, written := inner.Text()
	switch {
	case string(name) == string(spanDescriptor) && counted:
		return value{kind: span, n: ticks / ticksPerMilli}
	case string(name) == string(offsetDescriptor) && counted:
		return value{kind: moment, n: ticks/ticksPerMilli + dotNetEpoch}
	case string(name) == string(uriDescriptor) && written:
		return value{kind: text, bytes: content}
	}
	return value{kind: opaque}
}

// readDecimal finds the double nearest to an IEEE 754 decimal with a binary
// coefficient: a sign bit, the exponent, then the coefficient. If the two bits
// after the sign are both set, the exponent follows them, and the coefficient
// gains the prefix 100.
func readDecimal(b []byte, exponentBits, bias int) float64 {
	sign := 1 - 2*int(b[0]>>7)
	switch b[0] >> 2 & 0b11111 {
	case 0b11110:
		return math.Inf(sign)
	case 0b11111:
		return math.NaN()
	}
	width, prefix := 8*len(b)-1-exponentBits, uint(0)
	if b[0]>>5&0b11 == 0b11 {
		width, prefix = width-2, 1
	}
	high, coefficient := new(big.Int).DivMod(new(big.Int).SetBytes(b), new(big.Int).Lsh(big.NewInt(1), uint(width)), new(big.Int))
	coefficient.SetBit(coefficient, width+2, prefix)
	exponent := int(high.Int64())&(1<<exponentBits-1) - bias
	f, _ := strconv.ParseFloat(fmt.Sprintf("%ve%d", coefficient, exponent), 64) // infinite if out of range
	return float64(sign) * f
}
