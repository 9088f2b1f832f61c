package amqp

import (
	"context"
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Session is an AMQP session. Its fields are under the connection's lock.
type Session struct {
	conn    *Conn
	channel uint16
	// begun is closed when the peer answers our begin, or the session ends first.
	begun chan struct{}
	err   error

	handles   numbers
	links     map[uint32]*Link // by the peer's handle
	attaching map[linkKey]*Link

	// These count transfer frames, in serial arithmetic.
	nextIn, nextOut uint32
	advertisedAt    uint32 // nextIn when we last opened our window
	peerLimit       uint32 // the first that the peer has no room for

	nextDelivery uint32
	// awaited holds the deliveries whose settlement is the peer's to give, by our role.
	awaited [2]map[uint32]awaited
	run     run
	// What ended links left unsettled was sent before forgotBefore, if hasForgotten.
	forgotBefore uint32
	hasForgotten bool
}

func (c *Conn) newSession() (*Session, *Error) {
	channel, ok := c.channels.take()
	if !ok || len(c.sessions) >= c.config.MaxLinks {
		return nil, Errorf(ResourceLimit, "the connection has %d sessions, and room for no more", len(c.sessions))
	}
	return &Session{conn: c, channel: uint16(channel), links: map[uint32]*Link{}}, nil
}

// Begin starts a session, and waits for the peer to agree.
func (c *Conn) Begin(ctx context.Context) (*Session, error) {
	s, begun, err := c.begin()
	if err != nil {
		return nil, err
	}
	select {
	case <-begun:
	case <-ctx.Done():
		s.End(nil)
		return nil, context.Cause(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return s, s.err
}

func (c *Conn) begin() (*Session, <-chan struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return nil, nil, c.err
	}
	s, full := c.newSession()
	if full != nil {
		return nil, nil, full
	}
	s.begun = make(chan struct{})
	c.beginning[s.channel] = s
	s.writeBegin(nil)
	return s, s.begun, nil
}

func (s *Session) writeBegin(peerChannel any) {
	s.conn.write(s.channel, beginCode, peerChannel, s.nextOut, s.conn.config.SessionWindow, uint32(math.MaxInt32))
}

func (c *Conn) onBegin(peerChannel uint16, f *fields) *Error {
	ours, isAnswer := f.number(math.MaxUint16)
	nextIn, window, _, handleMax := f.mandatory(), f.mandatory(), f.mandatory(), f.uintOr(math.MaxUint32)
	if err := f.check(); err != nil {
		return err
	}
	var s *Session
	if isAnswer {
		if s = c.beginning[uint16(ours)]; s == nil {
			return Errorf(IllegalState, "a begin frame answers channel %d, on which none was sent", ours)
		}
		delete(c.beginning, s.channel)
		s.signalBegun()
	} else {
		var full *Error
		if s, full = c.newSession(); full != nil {
			return full
		}
		s.writeBegin(peerChannel)
	}
	s.nextIn, s.advertisedAt, s.handles.max = nextIn, nextIn, handleMax
	s.setPeerWindow(0, window)
	c.sessions[peerChannel] = s
	return nil
}

func (s *Session) signalBegun() {
	if s.begun != nil {
		close(s.begun)
		s.begun = nil
	}
}

// End ends the session and its links, giving the peer the reason if there is one.
func (s *Session) End(reason *Error) { s.conn.locked(func() { s.end(reason) }) }

func (s *Session) end(reason *Error) {
	if s.err == nil {
		s.stop(reason.cause())
		s.writeEnd(reason)
	}
}

func (s *Session) writeEnd(reason *Error) {
	s.writeRun()
	d := s.conn.draft(s.channel, endCode)
	d.b = s.conn.appendError(d.b, reason)
	s.conn.commit(d, 1)
}

func (s *Session) onEnd(peerChannel uint16, f *fields) *Error {
	unanswered := s.err == nil
	s.remove(peerChannel, f.error().cause())
	if unanswered {
		s.writeEnd(nil)
	}
	s.conn.channels.put(uint32(s.channel))
	return f.check()
}

func (s *Session) stop(cause error) {
	if s.err != nil {
		return
	}
	s.err = cause
	s.signalBegun()
	s.awaited = [2]map[uint32]awaited{}
	for _, l := range s.links {
		l.stop(cause)
	}
	for _, l := range s.attaching {
		l.stop(cause)
	}
}

func (s *Session) remove(peerChannel uint16, cause error) {
	s.stop(cause)
	for _, l := range s.links {
		l.remove()
	}
	for _, l := range s.attaching {
		l.remove()
	}
	delete(s.conn.sessions, peerChannel)
}

// window is how many more transfer frames the peer has room for.
func (s *Session) window() int { return max(int(int32(s.peerLimit-s.nextOut)), 0) }

func (s *Session) setPeerWindow(nextIncoming, window uint32) {
	// The cap keeps serial arithmetic sound, and is as good as endless.
	s.peerLimit = nextIncoming + min(window, math.MaxInt32)
}

// draftFlow begins a flow frame with its four session fields, which open our window afresh.
func (s *Session) draftFlow() draft {
	s.advertisedAt = s.nextIn
	d := s.conn.draft(s.channel, flowCode)
	for _, n := range [...]uint32{s.nextIn, s.conn.config.SessionWindow, s.nextOut, math.MaxInt32} {
		d.b = codec.AppendUint(d.b, n)
	}
	return d
}

func (s *Session) writeFlow() { s.conn.commit(s.draftFlow(), 4) }

func (s *Session) onFlow(f *fields) *Error {
	nextIncoming, window, _, _ := f.uintOr(0), f.mandatory(), f.mandatory(), f.mandatory()
	handle, forLink := f.optional()
	count, credit, _, drain, echo := f.uintOr(0), f.uintOr(0), f.uintOr(0), f.flag(), f.flag()
	if err := f.check(); err != nil {
		return err
	}
	wasShut := s.window() == 0
	if s.setPeerWindow(nextIncoming, window); wasShut {
		s.conn.unblock()
	}
	if !forLink {
		if echo {
			s.writeFlow()
		}
		return nil
	}
	l := s.link(handle)
	if l == nil || l.err != nil {
		return nil
	}
	if l.role == Sender {
		l.onCredit(count, credit, drain)
	} else {
		l.onSenderFlow(count, drain)
	}
	if echo && l.open() {
		l.writeFlow(false)
	}
	return nil
}

// link finds the link with the peer's handle, and ends the session if there is none.
func (s *Session) link(handle uint32) *Link {
	l := s.links[handle]
	if l == nil {
		s.end(Errorf(UnattachedHandle, "no link has handle %d", handle))
	}
	return l
}
