// Package blob frames the bytes that stay in the log and are read back alone:
// message bodies and session states. Each has its own checksum, so that reading
// one does not mean reading the entry around it.
package blob

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
)

// Overhead is the length of the checksum before a blob's content.
const Overhead = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Ref names a blob by its place in the Raft log, which is the same on every
// replica and survives compaction. The zero Ref names nothing.
type Ref struct {
	Index  uint64 // of the log entry
	Offset uint32 // of the checksum, within the entry's data
	Size   uint32 // of the content
}

// Compare orders blobs as the log does.
func (a Ref) Compare(b Ref) int {
	if a.Index != b.Index {
		return cmp.Compare(a.Index, b.Index)
	}
	return cmp.Compare(a.Offset, b.Offset)
}

// Framed is the blob's length with its checksum.
func (a Ref) Framed() int64 { return int64(a.Size) + Overhead }

// Checksum continues a CRC-32C, which starts at 0.
func Checksum(crc uint32, b []byte) uint32 { return crc32.Update(crc, castagnoli, b) }

// Append appends content with its checksum.
func Append(b, content []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(b, Checksum(0, content)), content...)
}

// Open returns the content of what [Append] wrote, if it is intact.
func Open(framed []byte) (content []byte, intact bool) {
	if len(framed) < Overhead {
		return nil, false
	}
	content = framed[Overhead:len(framed):len(framed)]
	return content, binary.LittleEndian.Uint32(framed) == Checksum(0, content)
}
