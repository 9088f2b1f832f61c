package amqp

import (
	"context"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Handler is how an application hears from a link. Its functions run on the
// connection's reading goroutine, so one that waits holds up every link.
type Handler struct {
	// OnMessage takes each message on a receiving link, and must see that it is
	// settled. The payload is valid only during the call.
	OnMessage func(d Delivery, format uint32, payload []byte)
	// Window is how many messages may be on their way or unsettled; the engine
	// grants credit to match. With 0, credit comes from [Link.Grant] alone.
	Window uint32
	// OnCredit, if set, reports on a sending link how many messages the receiver
	// has asked for since the link began, and whether it wants a drain.
	OnCredit func(total uint64, drain bool)
	// OnDrained, if set, reports that the sender has answered a drain.
	OnDrained func()
	// OnOutcome, if set, gives the peer's word on a message that we sent or an
	// outcome that we proposed. It must see that the delivery is settled.
	OnOutcome func(d Delivery, state State)
	// OnEnd, if set, is the last call for the link. If the peer detached, our
	// answer waits for it.
	OnEnd func()
}

type linkKey struct {
	name string
	role Role
}

// Link carries messages one way. Its changing fields are under the connection's lock.
type Link struct {
	linkKey
	conn    *Conn
	session *Session
	handle  uint32
	ctx     context.Context
	cancel  context.CancelCauseFunc

	peer      Attach
	agreed    chan struct{} // if we asked for the link: closed when the peer agrees
	announced bool          // our attach frame is written
	handler   Handler
	err       error

	count    uint32 // deliveries so far, in serial arithmetic
	moved    uint64 // deliveries so far, without the credit that drains gave up
	credit   uint32
	awaiting int // its entries in the session's awaited deliveries
	inbound
	outbound
}

func (s *Session) newLink(key linkKey) (*Link, *Error) {
	handle, ok := s.handles.take()
	if !ok {
		return nil, Errorf(ResourceLimit, "the session has %d links, and the peer allows no more", len(s.links))
	}
	l := &Link{linkKey: key, conn: s.conn, session: s, handle: handle}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.wake = make(chan struct{}, 1)
	s.conn.linkCount++
	return l, nil
}

// Attach asks the peer for a link, and waits for its answer. A refusal is an [*Error].
func (s *Session) Attach(ctx context.Context, a Attach, h Handler) (*Link, error) {
	l, err := s.ask(a, h)
	if err != nil {
		return nil, err
	}
	select {
	case <-l.agreed:
		return l, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	case <-ctx.Done():
		l.Detach(nil)
		return nil, context.Cause(ctx)
	}
}

func (s *Session) ask(a Attach, h Handler) (*Link, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	key := linkKey{a.Name, a.Role}
	if s.err != nil {
		return nil, s.err
	} else if s.attaching[key] != nil {
		return nil, Errorf(IllegalState, "a link named %q is being attached already", a.Name)
	}
	l, full := s.newLink(key)
	if full != nil {
		return nil, full
	}
	if s.attaching == nil {
		s.attaching = map[linkKey]*Link{}
	}
	s.attaching[key], l.agreed = l, make(chan struct{})
	l.announce(a, h)
	return l, nil
}

func (s *Session) onAttach(f *fields) *Error {
	c := s.conn
	a, handle := f.attach()
	if err := f.check(); err != nil {
		return err
	}
	if s.links[handle] != nil {
		s.end(Errorf(HandleInUse, "handle %d belongs to another link", handle))
		return nil
	}
	key := linkKey{a.Name, a.Role.opposite()}
	if l := s.attaching[key]; l != nil {
		delete(s.attaching, key)
		s.adopt(l, a, handle)
		if a.terminus(a.Role) != nil { // otherwise a detach frame follows, with the reason
			close(l.agreed)
			l.topUp()
		}
		return nil
	}
	// A refused link lasts until the peer detaches it too, so refusals need a bound of their own.
	if c.linkCount >= 2*c.config.MaxLinks {
		return Errorf(ResourceLimit, "the connection has not detached the links that were refused")
	}
	l, full := s.newLink(key)
	if full != nil {
		return full
	}
	switch s.adopt(l, a, handle); {
	case c.linkCount > c.config.MaxLinks:
		l.detach(Errorf(ResourceLimit, "the connection has its limit of %d links; close some, or open another", c.config.MaxLinks))
	case c.config.OnAttach == nil:
		l.detach(Errorf(NotImplemented, "this end takes no links"))
	default:
		c.unlocked(func() { c.config.OnAttach(l) })
	}
	return nil
}

func (s *Session) adopt(l *Link, peer Attach, handle uint32) {
	s.links[handle], l.peer = l, peer
	if l.role == Receiver {
		l.count = peer.initialCount
	}
}

// Peer returns the other end's description of the link, which must not be changed.
func (l *Link) Peer() *Attach { return &l.peer }

// Session returns the session that the link is on.
func (l *Link) Session() *Session { return l.session }

// Context ends when the link does, with the reason as its cause.
func (l *Link) Context() context.Context { return l.ctx }

// Accept agrees to a link that the peer asked for; start from [Attach.Answer].
// It fails if the link has ended meanwhile, and then the handler is never called.
func (l *Link) Accept(a Attach, h Handler) error {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	l.announce(a, h)
	l.topUp()
	l.answerSpentDrain()
	return nil
}

func (l *Link) announce(a Attach, h Handler) {
	l.handler, l.maxSize, l.presettled = h, a.MaxMessageSize, a.SendMode == SendSettled
	l.writeAttach(a)
}

func (l *Link) open() bool { return l.announced && l.err == nil }

// Detach closes the link, or refuses it if it has not been accepted, giving the
// peer the reason if there is one.
func (l *Link) Detach(reason *Error) { l.conn.locked(func() { l.detach(reason) }) }

func (l *Link) detach(reason *Error) {
	if l.err == nil {
		l.stop(reason.cause())
		l.writeDetach(true, reason)
	}
}

func (l *Link) writeDetach(closed bool, reason *Error) {
	if !l.announced {
		l.writeAttach(Attach{SendMode: l.peer.SendMode, SettleSecond: l.peer.SettleSecond})
	}
	l.session.writeRun()
	d := l.conn.draft(l.session.channel, detachCode)
	d.b = l.conn.appendError(codec.AppendBool(codec.AppendUint(d.b, l.handle), closed), reason)
	l.conn.commit(d, 3)
}

func (s *Session) onDetach(f *fields) *Error {
	handle, closed, reason := f.mandatory(), f.flag(), f.error()
	if err := f.check(); err != nil {
		return err
	}
	l := s.link(handle)
	if l == nil {
		return nil
	}
	unanswered := l.err == nil
	l.stop(reason.cause())
	delete(s.links, handle)
	if l.remove(); unanswered && s.err == nil {
		l.writeDetach(closed, nil)
	}
	s.handles.put(l.handle)
	return nil
}

// stop ends the link on our side: nothing more is written for it or taken from it.
func (l *Link) stop(cause error) {
	if l.err != nil {
		return
	}
	l.err = cause
	l.cancel(cause)
	l.interrupt()
	l.dropPartial()
	l.forgetAwaited()
	delete(l.conn.blocked, l)
	delete(l.conn.starved, l)
}

// remove makes the last callback of a link that has stopped.
func (l *Link) remove() {
	l.conn.linkCount--
	if onEnd := l.handler.OnEnd; onEnd != nil {
		l.conn.unlocked(onEnd)
	}
}

func (l *Link) writeFlow(drain bool) {
	d := l.session.draftFlow()
	d.b = codec.AppendUint(codec.AppendUint(codec.AppendUint(d.b, l.handle), l.count), l.credit)
	d.b = codec.AppendBool(codec.AppendNull(d.b), drain)
	l.conn.commit(d, 9)
}
