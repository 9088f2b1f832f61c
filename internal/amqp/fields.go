package amqp

import (
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// The descriptors of the composite types.
const (
	openCode          = 0x10
	beginCode         = 0x11
	attachCode        = 0x12
	flowCode          = 0x13
	transferCode      = 0x14
	dispositionCode   = 0x15
	detachCode        = 0x16
	endCode           = 0x17
	closeCode         = 0x18
	errorCode         = 0x1d
	sourceCode        = 0x28
	targetCode        = 0x29
	coordinatorCode   = 0x30
	declareCode       = 0x31
	dischargeCode     = 0x32
	transactionalCode = 0x34
	mechanismsCode    = 0x40
	initCode          = 0x41
	outcomeCode       = 0x44
)

// typeNames gives the symbols by which a peer may name those types instead.
var typeNames = map[uint64]string{
	openCode: "open", beginCode: "begin", attachCode: "attach", flowCode: "flow", transferCode: "transfer",
	dispositionCode: "disposition", detachCode: "detach", endCode: "end", closeCode: "close", errorCode: "error",
	sourceCode: "source", targetCode: "target", coordinatorCode: "coordinator",
	declareCode: "declare", dischargeCode: "discharge", uint64(Declared): "declared", transactionalCode: "transactional-state",
	mechanismsCode: "sasl-mechanisms", initCode: "sasl-init", outcomeCode: "sasl-outcome",
	uint64(Accepted): "accepted", uint64(Rejected): "rejected", uint64(Released): "released", uint64(Modified): "modified",
}

// fields reads a composite value in order. A field of the wrong type, or a
// missing one that is mandatory, sets bad, so that callers check only once.
type fields struct {
	code  uint64
	items codec.Items
	bad   bool
}

func fieldsOf(value codec.Raw) fields {
	descriptor, list, _ := value.Described()
	items, isList := list.List()
	code, _ := descriptor.Uint()
	if symbol, ok := descriptor.Text(); ok {
		for known, name := range typeNames {
			if string(symbol) == "amqp:"+name+":list" {
				code = known
			}
		}
	}
	return fields{code: code, items: items, bad: !isList}
}

// check returns the error to close the connection with, if a field was bad.
func (f *fields) check() *Error {
	if !f.bad {
		return nil
	}
	return Errorf(DecodeError, "the %s frame lacks a mandatory field, or has one of the wrong type", typeNames[f.code])
}

func (f *fields) skip(n int) {
	for range n {
		f.items.Next()
	}
}

func (f *fields) expect(value codec.Raw, hasItsType bool) {
	f.bad = f.bad || !hasItsType && !value.IsNull()
}

func (f *fields) number(limit uint64) (n uint64, present bool) {
	value := f.items.Next()
	n, present = value.Uint()
	f.expect(value, present && n <= limit)
	return n, present
}

func (f *fields) optional() (n uint32, present bool) {
	wide, present := f.number(math.MaxUint32)
	return uint32(wide), present
}

func (f *fields) mandatory() uint32 {
	n, present := f.optional()
	f.bad = f.bad || !present
	return n
}

func (f *fields) uintOr(absent uint32) uint32 {
	if n, present := f.optional(); present {
		return n
	}
	return absent
}

func (f *fields) flag() bool {
	value := f.items.Next()
	set, ok := value.Bool()
	f.expect(value, ok)
	return set
}

func (f *fields) text() string {
	value := f.items.Next()
	text, ok := value.Text()
	f.expect(value, ok)
	return string(text)
}

// binary shares the frame's memory.
func (f *fields) binary() []byte {
	value := f.items.Next()
	content, ok := value.Binary()
	f.expect(value, ok)
	return content
}

func (f *fields) pairs() (pairs codec.Map) {
	value := f.items.Next()
	items, ok := value.Map()
	f.expect(value, ok)
	for k, v := range items.Pairs() {
		pairs = append(pairs, codec.Pair{Key: decodeShallow(k), Value: decodeShallow(v)})
	}
	return pairs
}

// decodeShallow leaves lists, maps and arrays as [codec.Raw]. Decoded, a few
// bytes from a stranger could take a thousand times their size.
func decodeShallow(value codec.Raw) any {
	const firstCompoundCode = 0xc0
	if descriptor, inner, ok := value.Described(); ok {
		return codec.Described{Descriptor: decodeShallow(descriptor), Value: decodeShallow(inner)}
	}
	if value[0] >= firstCompoundCode {
		return value.Clone()
	}
	return value.Decode()
}

func (f *fields) composite() (inner fields, present bool) {
	value := f.items.Next()
	if value.IsNull() {
		return fields{}, false
	}
	return fieldsOf(value), true
}

func described(code uint64, values ...any) codec.Described {
	return codec.Described{Descriptor: code, Value: values}
}

// orNull leaves out a field that is empty.
func orNull[T string | codec.Map](v T) any {
	if len(v) == 0 {
		return nil
	}
	return v
}
