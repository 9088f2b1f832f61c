package machine

import (
	"encoding/binary"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/pack"
)

// A log entry is its time, then any number of commands. Each command is its
// code and then its fields, and is written and read in the file that applies it.

// EntryHeader is the length of the time at the start of an entry.
const EntryHeader = 8

var little = binary.LittleEndian

// SetTime stamps an entry with the Unix millisecond at which its commands happen.
func SetTime(entry []byte, now int64) { little.PutUint64(entry, uint64(now)) }

// Command is a request to change the state.
type Command interface {
	// Append appends the command to an entry.
	Append(entry []byte) []byte
}

// The codes are stored, so they are never reordered.
const (
	codeBarrier = iota
	codeEnqueue
	codeSettle
	codeSessionState
	codeCancel
	codeActivate
	codeForward
	codeAge
	codeCatalog
	codeTransaction
	codeVia // only within a transaction
)

// Barrier changes nothing. Once it is applied, so is everything proposed before it.
type Barrier struct{}

// Append implements [Command].
func (Barrier) Append(entry []byte) []byte { return append(entry, codeBarrier) }

func (m *Machine) applyNext(in *input) (result Result) {
	switch in.Uint() {
	case codeBarrier:
	case codeEnqueue:
		result = m.applyEnqueue(in)
	case codeSettle:
		result.Err = m.settle(readSettle(in))
	case codeSessionState:
		result.Err = m.prepareSessionState(in, nil).run()
	case codeCancel:
		result.Err = m.prepareCancel(in).run()
	case codeActivate:
		m.applyActivate()
	case codeForward:
		m.applyForward()
	case codeAge:
		m.applyAge(in)
	case codeCatalog:
		result.Err = m.applyCatalog(in)
	case codeTransaction:
		result.Err = m.applyTransaction(in)
	default:
		in.Fail()
	}
	return result
}

// input is an entry being read.
type input struct {
	*pack.Reader
	index uint64
	size  int
}

func writeBlob(w *pack.Writer, content []byte) {
	w.Count(len(content))
	*w = blob.Append(*w, content)
}

// blob reads what writeBlob wrote. The entry's own checksum has covered it.
func (in *input) blob() (blob.Ref, []byte) {
	size := in.Count()
	ref := blob.Ref{Index: in.index, Offset: uint32(in.size - in.Len()), Size: uint32(size)}
	return ref, in.Fixed(blob.Overhead + size)[blob.Overhead:]
}
