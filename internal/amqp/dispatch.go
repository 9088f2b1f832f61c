package amqp

import (
	"errors"
	"fmt"
	"io"
)

// run is the reading goroutine, from the end of the handshake (whose error it
// is given) to the end of the connection.
func (c *Conn) run(err error) {
	defer close(c.done)
	var peerClosed bool
	for err == nil && !peerClosed {
		var next frame
		if next, err = c.in.frame(amqpFrame, c.config.FrameSize); err == nil {
			peerClosed, err = c.handle(next)
		}
	}
	c.in.release()

	c.mu.Lock()
	if violation, ok := errors.AsType[*Error](err); ok {
		c.close(violation)
	} else if err != nil {
		c.stop(fmt.Errorf("read from the connection: %w", err), linger)
	}
	c.removeSessions(c.err)
	c.mu.Unlock()

	if !peerClosed {
		// To close a socket with bytes unread resets it, and the peer might never learn why.
		_, _ = io.Copy(io.Discard, c.socket)
	}
	c.locked(func() {
		for c.writing {
			c.progress.Wait()
		}
	})
	_ = c.socket.Close()
}

// handle acts on one frame, then waits until there is room to act on another.
func (c *Conn) handle(next frame) (peerClosed bool, err error) {
	f := fieldsOf(next.performative)
	c.mu.Lock()
	defer c.mu.Unlock()
	var violation *Error
	switch {
	case f.code == closeCode:
		cause := f.error().cause()
		c.removeSessions(cause)
		c.writeClose(nil)
		c.stop(cause, linger)
		return true, nil
	case c.err != nil:
	case c.distrust != nil && c.in.total.Load()-int64(len(c.in.unread)) > MaxUntrusted:
		violation = Errorf(Unauthorized, "the connection sent over %d bytes without a valid credential", MaxUntrusted)
	case len(next.performative) > 0:
		violation = c.dispatch(next, &f)
	}
	if violation != nil {
		return false, violation
	}
	for c.err == nil && (c.backlog() >= readBacklog || c.heldBytes >= c.config.MaxHeld) {
		c.progress.Wait()
	}
	return false, c.err
}

// dispatch returns an error that ends the whole connection. Faults that touch
// one session or link are answered there.
func (c *Conn) dispatch(next frame, f *fields) *Error {
	s := c.sessions[next.channel]
	switch {
	case f.code < openCode || f.code > closeCode || f.bad:
		return Errorf(DecodeError, "a frame's body is not an AMQP performative")
	case f.code == openCode:
		return Errorf(IllegalState, "the connection is open already")
	case f.code == beginCode && s == nil:
		return c.onBegin(next.channel, f)
	case f.code == beginCode:
		return Errorf(IllegalState, "channel %d has a session already", next.channel)
	case s == nil:
		return Errorf(IllegalState, "a %s frame came on channel %d, which has no session", typeNames[f.code], next.channel)
	case f.code == endCode:
		return s.onEnd(next.channel, f)
	case s.err != nil:
		return nil // it crossed our end frame
	}
	switch f.code {
	case transferCode:
		return s.onTransfer(f, next.payload)
	case dispositionCode:
		return s.onDisposition(f)
	case flowCode:
		return s.onFlow(f)
	case attachCode:
		return s.onAttach(f)
	default:
		return s.onDetach(f)
	}
}

func (c *Conn) removeSessions(cause error) {
	for channel, s := range c.sessions {
		s.remove(channel, cause)
	}
}
