package amqp

import (
	"encoding/binary"
	"io"
	"sync"
	"sync/atomic"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

const (
	headerSize = 8
	// The frame types.
	amqpFrame = 0
	saslFrame = 1

	smallBuffer = 4 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([MaxFrameSize]byte) }}

// frame is valid until the next is read. A heartbeat has no performative.
type frame struct {
	channel      uint16
	performative codec.Raw
	payload      []byte
}

// reader cuts a stream into frames. A quiet connection waits on a small buffer
// of its own, and a busy one borrows a large one.
type reader struct {
	source io.Reader
	// total counts the bytes read, which is how the idle timer sees life.
	total atomic.Int64

	unread []byte
	busy   bool
	large  *[MaxFrameSize]byte
	small  [smallBuffer]byte
}

// frame reads the next frame, which must be of the given type. An [*Error]
// means that the peer broke the protocol.
func (r *reader) frame(kind byte, limit uint32) (frame, error) {
	if err := r.fill(headerSize); err != nil {
		return frame{}, err
	}
	size, offset := binary.BigEndian.Uint32(r.unread), 4*uint32(r.unread[4])
	switch {
	case size > limit:
		return frame{}, Errorf(FramingError, "a frame of %d bytes is over the limit of %d", size, limit)
	case offset < headerSize || offset > size:
		return frame{}, Errorf(FramingError, "a frame of %d bytes puts its body at byte %d", size, offset)
	case r.unread[5] != kind:
		return frame{}, Errorf(FramingError, "a frame has type %d where type %d was due", r.unread[5], kind)
	}
	whole, err := r.take(int(size))
	if err != nil || offset == size {
		return frame{}, err
	}
	f := frame{channel: binary.BigEndian.Uint16(whole[6:])}
	if f.performative, f.payload, err = codec.Split(whole[offset:]); err != nil {
		return frame{}, Errorf(DecodeError, "a frame is malformed: %v", err)
	}
	return f, nil
}

func (r *reader) take(n int) ([]byte, error) {
	if err := r.fill(n); err != nil {
		return nil, err
	}
	taken := r.unread[:n:n]
	r.unread = r.unread[n:]
	return taken, nil
}

// fill reads until n bytes are unread.
func (r *reader) fill(n int) error {
	if len(r.unread) >= n {
		return nil
	}
	buffer := r.small[:]
	if r.busy || n > smallBuffer {
		if r.large == nil {
			r.large, _ = largeBuffers.Get().(*[MaxFrameSize]byte)
		}
		buffer = r.large[:]
	}
	have := copy(buffer, r.unread)
	if len(buffer) == smallBuffer {
		r.release()
	}
	for have < n {
		count, err := r.source.Read(buffer[have:])
		r.total.Add(int64(count))
		if have += count; err != nil && have < n {
			r.unread = nil
			return err
		}
	}
	r.unread, r.busy = buffer[:have], have >= smallBuffer
	return nil
}

func (r *reader) release() {
	if r.large != nil {
		largeBuffers.Put(r.large)
		r.large, r.unread = nil, nil
	}
}
