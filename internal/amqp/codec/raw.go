package codec

import (
	"encoding/binary"
	"iter"
)

// Raw is one encoded value that [Split] has checked. An empty Raw reads as
// null. Each accessor reports whether the value has its type, and what it
// returns shares the Raw's memory.
type Raw []byte

func (r Raw) code() byte {
	if len(r) == 0 {
		return codeNull
	}
	return r[0]
}

func (r Raw) content() []byte {
	content, _, _ := cut(r[0], r[1:])
	return content
}

// IsNull reports whether the value is null or absent.
func (r Raw) IsNull() bool { return r.code() == codeNull }

// Bool reads a boolean.
func (r Raw) Bool() (value, ok bool) {
	switch r.code() {
	case codeTrue:
		return true, true
	case codeFalse:
		return false, true
	case codeBool:
		return r[1] != 0, true
	}
	return false, false
}

// Uint reads an unsigned integer of any width.
func (r Raw) Uint() (uint64, bool) {
	switch r.code() {
	case codeUint0, codeUlong0:
		return 0, true
	case codeUbyte, codeSmallUint, codeSmallUlong:
		return uint64(r[1]), true
	case codeUshort:
		return uint64(binary.BigEndian.Uint16(r[1:])), true
	case codeUint:
		return uint64(binary.BigEndian.Uint32(r[1:])), true
	case codeUlong:
		return binary.BigEndian.Uint64(r[1:]), true
	}
	return 0, false
}

// Int reads a signed integer of any width.
func (r Raw) Int() (int64, bool) {
	switch r.code() {
	case codeByte, codeSmallInt, codeSmallLong:
		return int64(int8(r[1])), true
	case codeShort:
		return int64(int16(binary.BigEndian.Uint16(r[1:]))), true
	case codeInt:
		return int64(int32(binary.BigEndian.Uint32(r[1:]))), true
	case codeLong:
		return int64(binary.BigEndian.Uint64(r[1:])), true
	}
	return 0, false
}

// Timestamp reads a timestamp as Unix milliseconds.
func (r Raw) Timestamp() (int64, bool) {
	if r.code() != codeTimestamp {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64(r[1:])), true
}

// Binary reads a binary value.
func (r Raw) Binary() ([]byte, bool) {
	if r.code()&^wide != codeBinary8 {
		return nil, false
	}
	return r.content(), true
}

// IsString reports whether the value is a string, and so not a symbol.
func (r Raw) IsString() bool { return r.code()&^wide == codeString8 }

// Text reads a string or a symbol.
func (r Raw) Text() ([]byte, bool) {
	if !r.IsString() && r.code()&^wide != codeSymbol8 {
		return nil, false
	}
	return r.content(), true
}

// Described reads a described value.
func (r Raw) Described() (descriptor, value Raw, ok bool) {
	if r.code() != codeDescribed {
		return nil, nil, false
	}
	descriptor, rest := Next(r[1:])
	return descriptor, Raw(rest), true
}

// List reads a list.
func (r Raw) List() (Items, bool) {
	if r.code() == codeList0 {
		return nil, true
	}
	return r.items(codeList8)
}

// Map reads a map, whose items are keys and values in turn.
func (r Raw) Map() (Items, bool) { return r.items(codeMap8) }

func (r Raw) items(code byte) (Items, bool) {
	if r.code()&^wide != code {
		return nil, false
	}
	_, items, _ := cutNumber(r[0], r.content())
	return items, true
}

// Items is the unread part of a list or a map.
type Items []byte

// Next takes the next item. Past the end it returns null, which is what a
// performative's missing trailing fields mean.
func (it *Items) Next() Raw {
	item, rest := Next(*it)
	*it = rest
	return item
}

// Pairs yields a map's keys and values.
func (it Items) Pairs() iter.Seq2[Raw, Raw] {
	return func(yield func(key, value Raw) bool) {
		for rest := it; len(rest) > 0; {
			if key := rest.Next(); !yield(key, rest.Next()) {
				return
			}
		}
	}
}

// Get returns a map's value for a string or symbol key, or null.
func (it Items) Get(name string) Raw {
	for key, value := range it.Pairs() {
		if text, ok := key.Text(); ok && string(text) == name {
			return value
		}
	}
	return nil
}
