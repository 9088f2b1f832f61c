package amqp

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// The functions here need the connection's lock, except for writeOut.

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// draft is a frame being appended to the connection's unwritten bytes. Until it
// is committed, it is no part of them.
type draft struct {
	b     []byte
	start int
	list  codec.Mark
}

func (c *Conn) unwritten() []byte {
	if c.out == nil {
		c.out, _ = writeBuffers.Get().(*[]byte)
	}
	return *c.out
}

func (c *Conn) backlog() int {
	if c.out == nil {
		return 0
	}
	return len(*c.out)
}

// draft begins a frame. The caller appends the fields to its b.
func (c *Conn) draft(channel uint16, code uint64) draft {
	b, kind := c.unwritten(), byte(amqpFrame)
	if code >= mechanismsCode {
		kind = saslFrame
	}
	d := draft{start: len(b)}
	b = append(b, 0, 0, 0, 0, headerSize/4, kind, byte(channel>>8), byte(channel))
	d.b, d.list = codec.BeginList(codec.AppendDescriptor(b, code))
	return d
}

// commit ends a frame of count fields.
func (c *Conn) commit(d draft, count int, payload ...[]byte) {
	b := codec.End(d.b, d.list, count)
	for _, part := range payload {
		b = append(b, part...)
	}
	size := len(b) - d.start
	if size > c.peerFrameSize {
		c.close(Errorf(FrameSizeTooSmall, "a frame needs %d bytes, and the peer takes at most %d", size, c.peerFrameSize))
		return
	}
	binary.BigEndian.PutUint32(b[d.start:], uint32(size))
	c.setUnwritten(b)
}

// write writes a frame whose cost does not matter.
func (c *Conn) write(channel uint16, code uint64, values ...any) {
	d := c.draft(channel, code)
	for _, v := range values {
		d.b = codec.Append(d.b, v)
	}
	c.commit(d, len(values))
}

func (c *Conn) writeBytes(text string) { c.setUnwritten(append(c.unwritten(), text...)) }

func (c *Conn) setUnwritten(b []byte) {
	if c.err == nil {
		*c.out = b
		c.startWriter()
	}
}

func (c *Conn) startWriter() {
	if !c.writing {
		c.writing = true
		go c.writeOut()
	}
}

// writeOut writes until nothing is left. The reader waits for it before it
// closes the socket.
func (c *Conn) writeOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.writeRuns(); c.backlog() > 0; c.writeRuns() {
		buffer := c.out
		c.out = nil
		c.unblock()
		c.mu.Unlock()
		_, err := c.socket.Write(*buffer)
		if cap(*buffer) <= readBacklog {
			*buffer = (*buffer)[:0]
			writeBuffers.Put(buffer)
		}
		c.mu.Lock()
		if err != nil {
			c.fail(fmt.Errorf("write to the connection: %w", err))
			c.out = nil
		}
	}
	c.writing = false
	c.progress.Broadcast()
}

// unblock wakes whatever waits for room in the buffer or in a session's window.
func (c *Conn) unblock() {
	c.progress.Broadcast()
	for l := range c.blocked {
		l.wakeSender()
	}
	clear(c.blocked)
}
