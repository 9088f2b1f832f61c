package amqp

// heldOverhead is what an unsettled message is taken to cost beyond its bytes.
const heldOverhead = 256

// inbound is the state of a link on which we receive.
type inbound struct {
	maxSize uint64
	held    uint32 // messages that the application has yet to settle

	// The message that is arriving, if one is.
	arriving bool
	current  Delivery
	format   uint32
	size     uint64
	partial  []byte
	dropped  bool // it is too large to keep, so the rest is only counted
}

type transfer struct {
	handle, id, format     uint32
	hasID                  bool
	tag                    []byte
	transaction            string
	settled, more, aborted bool
}

func (s *Session) onTransfer(f *fields, payload []byte) *Error {
	t := transfer{handle: f.mandatory()}
	t.id, t.hasID = f.optional()
	t.tag, t.format, t.settled, t.more = f.binary(), f.uintOr(0), f.flag(), f.flag()
	f.skip(1)
	t.transaction = f.state().Transaction
	f.skip(1)
	t.aborted = f.flag()
	if err := f.check(); err != nil {
		return err
	}
	// The window holds nothing back: credit and the pace of our reading do that.
	if s.nextIn++; s.nextIn-s.advertisedAt >= s.conn.config.SessionWindow/2 {
		s.writeFlow()
	}
	l := s.link(t.handle)
	if l == nil {
		return nil
	}
	if l.err == nil {
		if violation := l.follow(&t); violation != nil {
			l.detach(violation)
		}
	}
	if l.err == nil {
		l.receive(&t, payload)
		return nil
	}
	if l.arriving { // only a message's first frame need name its transaction
		l.arriving = false
		s.conn.refuseWithin(l.current.transaction, errCrossed)
	}
	s.conn.refuseWithin(t.transaction, errCrossed)
	return nil
}

// follow checks that a transfer frame begins a delivery or continues the current one.
func (l *Link) follow(t *transfer) *Error {
	switch {
	case l.role != Receiver:
		return Errorf(IllegalState, "a message came from the link's receiving end")
	case l.arriving && t.hasID && t.id != l.current.id:
		return Errorf(IllegalState, "delivery %d began before delivery %d had ended", t.id, l.current.id)
	case l.arriving:
	case !t.hasID:
		return Errorf(InvalidField, "the first transfer frame of a message has no delivery-id")
	case l.credit == 0:
		return Errorf(TransferLimit, "a message came with no credit for it")
	default:
		l.count++
		l.moved++
		l.credit--
		l.current, l.format, l.size, l.dropped = Delivery{link: l, id: t.id, transaction: t.transaction}, t.format, 0, false
		copy(l.current.Tag[:], t.tag)
	}
	l.arriving = t.more && !t.aborted
	l.current.settled = l.current.settled || t.settled
	return nil
}

func (l *Link) receive(t *transfer, payload []byte) {
	c := l.conn
	l.size += uint64(len(payload))
	tooLarge := l.maxSize > 0 && l.size > l.maxSize
	if l.dropped = l.dropped || tooLarge || t.aborted; !l.dropped && (l.arriving || l.partial != nil) {
		l.dropped = !l.gather(payload)
		payload = l.partial
	}
	if l.dropped || !l.arriving {
		l.dropPartial()
	}
	switch d := l.current; {
	case l.arriving || c.quiet != nil:
	case t.aborted:
		l.topUp()
	case tooLarge:
		d.refuse(Errorf(MessageTooLarge, "the message has %d bytes, limit %d; split it or raise the limit", l.size, l.maxSize))
	case l.dropped:
		d.refuse(Errorf(ResourceLimit, "over %d bytes of messages were arriving at once; send fewer large ones together", c.config.MaxPartial))
	default:
		d.owe(len(payload))
		l.held++
		onMessage, format := l.handler.OnMessage, l.format
		c.unlocked(func() { onMessage(d, format, payload) })
	}
}

func (d Delivery) refuse(reason *Error) {
	d.link.conn.refuseWithin(d.transaction, reason)
	d.answer(State{Outcome: Rejected, Error: reason})
	d.link.topUp()
}

// gather keeps part of a message, unless the connection has no room for it.
func (l *Link) gather(part []byte) (kept bool) {
	if need := len(l.partial) + len(part); need > cap(l.partial) {
		room := 2 * need
		if l.maxSize > 0 {
			room = int(min(uint64(room), l.maxSize))
		}
		total := l.conn.partialBytes - cap(l.partial) + room
		if total > l.conn.config.MaxPartial {
			return false
		}
		l.conn.partialBytes, l.partial = total, append(make([]byte, 0, room), l.partial...)
	}
	l.partial = append(l.partial, part...)
	return true
}

func (l *Link) dropPartial() {
	l.conn.partialBytes -= cap(l.partial)
	l.partial = nil
}

// topUp grants credit once half of the link's window has come free.
func (l *Link) topUp() {
	window := l.handler.Window
	if window == 0 || l.role != Receiver || l.credit+l.held > window/2 || !l.open() {
		return
	}
	if l.conn.crowded() {
		l.conn.starved[l] = struct{}{}
		return
	}
	l.credit = window - l.held
	l.writeFlow(false)
}

func (c *Conn) crowded() bool { return c.heldBytes >= c.config.MaxHeld/2 }

// Grant adds to the sender's credit. With drain, the sender must use it at once
// or give it up, and [Handler.OnDrained] tells when it has.
func (l *Link) Grant(credit uint32, drain bool) {
	l.conn.locked(func() {
		if l.open() {
			l.credit += credit
			l.writeFlow(drain)
		}
	})
}

// onSenderFlow takes note of credit that the sender has given up.
func (l *Link) onSenderFlow(count uint32, drain bool) {
	if skipped := count - l.count; skipped <= l.credit {
		l.count, l.credit = count, l.credit-skipped
		l.topUp()
	}
	if onDrained := l.handler.OnDrained; drain && onDrained != nil {
		l.conn.unlocked(onDrained)
	}
}
