package wal

import (
	"bufio"
	"encoding/binary"
	"fmt"

	"github.com/twinbus/twinbus/internal/blob"
)

// A segment is a run of records, each a header and its data. The header is,
// in little-endian order:
//
//	salt    8  the segment's random mark, which no sender can know or imitate
//	crc     4  CRC-32C of the rest of the header and the data
//	kind    1
//	length  4  of the data
//	start   4  where the write that held this record began
//	index   8
//	term    8
const (
	headerSize  = 37
	checkedFrom = 12
)

const (
	kindHardState = iota + 1 // index is the commit index, and the data is the vote
	kindTable                // a sealed segment's extents
	kindEntry                // plus the Raft entry type
)

type header struct {
	salt        uint64
	crc         uint32
	kind        uint8
	length      uint32
	start       uint32
	index, term uint64
}

var little = binary.LittleEndian

func parseHeader(b []byte) header {
	return header{
		salt: little.Uint64(b), crc: little.Uint32(b[8:]), kind: b[12], length: little.Uint32(b[13:]),
		start: little.Uint32(b[17:]), index: little.Uint64(b[21:]), term: little.Uint64(b[29:]),
	}
}

// parseRecord reads the record at the start of b, if it is whole and intact.
func parseRecord(b []byte, salt uint64) (h header, data []byte, intact bool) {
	if len(b) < headerSize {
		return h, nil, false
	}
	h = parseHeader(b)
	if h.salt != salt || int64(h.length) > int64(len(b)-headerSize) {
		return h, nil, false
	}
	record := b[:headerSize+int(h.length)]
	return h, record[headerSize:], blob.Checksum(0, record[checkedFrom:]) == h.crc
}

// recordWriter lays out one write. Its errors show when out is flushed.
type recordWriter struct {
	out        *bufio.Writer
	salt       uint64
	start, end int64
}

// write adds a record, and returns the position of its data.
func (w *recordWriter) write(h header, data []byte) (position int64) {
	b := little.AppendUint64(w.out.AvailableBuffer(), w.salt)
	b = append(little.AppendUint32(b, 0), h.kind)
	b = little.AppendUint32(little.AppendUint32(b, uint32(len(data))), uint32(w.start))
	b = little.AppendUint64(little.AppendUint64(b, h.index), h.term)
	little.PutUint32(b[8:], blob.Checksum(blob.Checksum(0, b[checkedFrom:]), data))
	_, _ = w.out.Write(b)
	_, _ = w.out.Write(data)
	position = w.end + headerSize
	w.end = position + int64(len(data))
	return position
}

func (w *recordWriter) writeHardState(state hardState) {
	w.write(header{kind: kindHardState, index: state.Commit, term: state.Term}, little.AppendUint64(nil, state.Vote))
}

// DamageError says where a file does not hold what was written to it.
type DamageError struct {
	File   string
	Offset int64
	Cause  string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at offset %d: %s", e.File, e.Offset, e.Cause)
}
