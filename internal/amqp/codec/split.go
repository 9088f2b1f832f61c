package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// MaxDepth is how deeply lists, maps, arrays and described values may nest.
const MaxDepth = 64

var (
	errTruncated = errors.New("a value is cut short")
	errTooDeep   = fmt.Errorf("values are nested more than %d deep", MaxDepth)
	errSurplus   = errors.New("a list, map or array is longer than its elements")
	errOddMap    = errors.New("a map has a key with no value")
)

// Split checks the first value in b, to its full depth, and returns it and the
// bytes after it. Its time is linear in the value's length.
func Split(b []byte) (value Raw, rest []byte, err error) {
	rest, err = skipValue(b, MaxDepth)
	if err != nil {
		return nil, nil, err
	}
	return Raw(b[:len(b)-len(rest)]), rest, nil
}

// Next is [Split] for bytes that have been checked before: it reads only the
// first value's length.
func Next(b []byte) (value Raw, rest []byte) {
	rest = b
	for pending := 1; pending > 0 && len(rest) > 0; {
		if rest[0] == codeDescribed {
			rest = rest[1:]
			pending++
			continue
		}
		_, rest, _ = cut(rest[0], rest[1:])
		pending--
	}
	return Raw(b[:len(b)-len(rest)]), rest
}

func skipValue(b []byte, depth int) (rest []byte, err error) {
	code, b, depth, err := skipConstructor(b, depth)
	if err != nil {
		return nil, err
	}
	return skipContent(code, b, depth)
}

// skipConstructor passes any descriptors, each of which uses a level of depth.
func skipConstructor(b []byte, depth int) (code byte, rest []byte, depthLeft int, err error) {
	for ; depth > 0; depth-- {
		if len(b) == 0 {
			return 0, nil, 0, errTruncated
		}
		if b[0] != codeDescribed {
			if !known(b[0]) {
				return 0, nil, 0, fmt.Errorf("0x%02x is not an AMQP type code", b[0])
			}
			return b[0], b[1:], depth, nil
		}
		if b, err = skipValue(b[1:], depth-1); err != nil {
			return 0, nil, 0, err
		}
	}
	return 0, nil, 0, errTooDeep
}

func skipContent(code byte, b []byte, depth int) (rest []byte, err error) {
	content, rest, ok := cut(code, b)
	if !ok {
		return nil, errTruncated
	}
	if code < codeList8 {
		return rest, nil
	}
	count, items, ok := cutNumber(code, content)
	switch {
	case !ok:
		return nil, errTruncated
	case code >= codeArray8:
		items, err = skipElements(count, items, depth-1)
	case code&^wide == codeMap8 && count%2 == 1:
		return nil, errOddMap
	default:
		for ; count > 0 && err == nil; count-- {
			items, err = skipValue(items, depth-1)
		}
	}
	if err == nil && len(items) > 0 {
		err = errSurplus
	}
	return rest, err
}

func skipElements(count uint32, b []byte, depth int) (rest []byte, err error) {
	if count == 0 && len(b) == 0 {
		return nil, nil // some peers leave out an empty array's constructor
	}
	// Elements such as null take no bytes, so a short array could claim billions.
	if uint64(count) > uint64(max(len(b), math.MaxUint8)) {
		return nil, fmt.Errorf("an array of %d bytes claims %d elements", len(b), count)
	}
	code, b, depth, err := skipConstructor(b, depth)
	for ; count > 0 && err == nil; count-- {
		b, err = skipContent(code, b, depth)
	}
	return b, err
}

// cut separates what follows a format code into its content and the rest.
func cut(code byte, b []byte) (content, rest []byte, ok bool) {
	var size uint32
	switch {
	case code < codeUbyte:
	case code < codeBinary8:
		size = 1 << (code>>4 - codeUbyte>>4)
	default:
		if size, b, ok = cutNumber(code, b); !ok {
			return nil, nil, false
		}
	}
	if uint64(size) > uint64(len(b)) {
		return nil, nil, false
	}
	return b[:size], b[size:], true
}

// cutNumber reads a size or a count, whose width the format code gives.
func cutNumber(code byte, b []byte) (n uint32, rest []byte, ok bool) {
	switch {
	case code&wide == 0 && len(b) >= 1:
		return uint32(b[0]), b[1:], true
	case code&wide != 0 && len(b) >= 4:
		return binary.BigEndian.Uint32(b), b[4:], true
	}
	return 0, nil, false
}

func known(code byte) bool {
	switch code {
	case codeNull, codeTrue, codeFalse, codeUint0, codeUlong0, codeList0,
		codeUbyte, codeByte, codeSmallUint, codeSmallUlong, codeSmallInt, codeSmallLong, codeBool,
		codeUshort, codeShort, codeUint, codeInt, codeFloat, codeChar, codeDecimal32,
		codeUlong, codeLong, codeDouble, codeTimestamp, codeDecimal64, codeDecimal128, codeUUID,
		codeBinary8, codeString8, codeSymbol8, codeBinary32, codeString32, codeSymbol32,
		codeList8, codeMap8, codeList32, codeMap32, codeArray8, codeArray32:
		return true
	}
	return false
}
