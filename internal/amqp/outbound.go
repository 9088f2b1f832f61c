package amqp

import (
	"context"
	"errors"
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// transferOverhead is room enough for a frame's header and transfer performative.
const transferOverhead = 64

// ErrStopped is the error of a wait that its caller, or [Conn.Quiesce], called off.
var ErrStopped = errors.New("amqp: stopped waiting")

// outbound is the state of a link on which we send. One goroutine at a time
// may be in [Link.AwaitDemand] or [Link.Send].
type outbound struct {
	presettled bool
	draining   bool
	midMessage bool
	wake       chan struct{}
	demand     context.Context // kept so that steady demand allocates nothing
	endDemand  context.CancelFunc
}

// Demand is the receiver's wish for messages.
type Demand struct {
	// Count is how many can be sent now.
	Count int
	// Drain means: send what is ready, then call [Link.Drained].
	Drain bool
	// Context ends when waiting for messages to meet this demand must stop: the
	// receiver has asked for a drain or taken credit back, or the link is ending.
	Context context.Context
}

// Message is an encoded message to send.
type Message struct {
	Tag    Tag
	Format uint32
	// Transaction, if set, is the one that the message is sent in.
	Transaction string
	// Head and Body go out one after the other, and are not kept.
	Head, Body []byte
}

// AwaitDemand waits until a message could be sent without delay, so that the
// caller takes none from its source before then. It gives up when stop is closed.
func (l *Link) AwaitDemand(stop <-chan struct{}) (Demand, error) {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	for {
		switch {
		case l.err != nil:
			return Demand{}, l.err
		case l.conn.quiet != nil:
			return Demand{}, ErrStopped
		case l.draining && l.session.window() == 0:
			l.answerDrain() // nothing can be sent, and the receiver is waiting to hear so
		case l.credit > 0 && l.hasRoom():
			return l.currentDemand(), nil
		case !l.wait(stop):
			return Demand{}, ErrStopped
		}
	}
}

func (l *Link) currentDemand() Demand {
	if l.demand == nil {
		l.demand, l.endDemand = context.WithCancel(context.Background())
	}
	d := Demand{Count: min(int(l.credit), l.session.window()), Drain: l.draining, Context: l.demand}
	if d.Drain {
		l.interrupt()
	}
	return d
}

// hasRoom reports whether a frame can be written, and if not arranges a wake-up.
func (l *Link) hasRoom() bool {
	if l.session.window() > 0 && l.conn.backlog() < sendBacklog {
		return true
	}
	l.conn.blocked[l] = struct{}{}
	return false
}

func (l *Link) wait(stop <-chan struct{}) (woken bool) {
	l.conn.unlocked(func() {
		select {
		case <-l.wake:
			woken = true
		case <-stop:
		}
	})
	return woken
}

func (l *Link) wakeSender() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// interrupt makes the sending goroutine look again, wherever it is waiting.
func (l *Link) interrupt() {
	if l.demand != nil {
		l.endDemand()
		l.demand = nil
	}
	l.wakeSender()
}

// Send waits for credit and room, and queues the message for writing. It must
// not be called from a callback. After an error the peer has not got the message.
func (l *Link) Send(m *Message) error {
	c := l.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if !l.presettled && c.unsettled >= c.config.MaxUnsettled {
		l.detach(Errorf(DetachForced, "the connection has left %d messages unsettled, which is its limit", c.unsettled))
	}
	for head, body := m.Head, m.Body; ; {
		for l.err == nil && (l.credit == 0 && !l.midMessage || !l.hasRoom()) {
			l.wait(nil)
		}
		if l.err != nil {
			return l.err
		}
		if head, body = l.writeTransfer(m, head, body); !l.midMessage {
			l.answerSpentDrain()
			return nil
		}
	}
}

// writeTransfer writes one frame of a message, and returns what is left.
func (l *Link) writeTransfer(m *Message, head, body []byte) (headLeft, bodyLeft []byte) {
	s := l.session
	if !l.midMessage {
		l.current = Delivery{link: l, id: s.nextDelivery, Tag: m.Tag}
		s.nextDelivery++
		l.count++
		l.moved++
		l.credit--
		if !l.presettled {
			l.current.await()
		}
	}
	room := l.conn.peerFrameSize - transferOverhead
	if m.Transaction != "" {
		room -= transferOverhead // the state, with its id, fits in as much again
	}
	ofHead := min(len(head), room)
	ofBody := min(len(body), room-ofHead)
	l.midMessage = len(head)+len(body) > room
	s.nextOut++

	d := l.conn.draft(s.channel, transferCode)
	d.b = codec.AppendUint(codec.AppendUint(d.b, l.handle), l.current.id)
	d.b = codec.AppendUint(codec.AppendBinary(d.b, m.Tag[:]), m.Format)
	d.b = codec.AppendBool(codec.AppendBool(d.b, l.presettled), l.midMessage)
	count := 6
	if m.Transaction != "" {
		d.b, count = l.conn.appendState(codec.AppendNull(d.b), State{Transaction: m.Transaction}), 8
	}
	l.conn.commit(d, count, head[:ofHead], body[:ofBody])
	return head[ofHead:], body[ofBody:]
}

// onCredit takes the receiver's flow state, which may predate deliveries still on their way.
func (l *Link) onCredit(count, credit uint32, drain bool) {
	before := l.credit
	credit = min(credit, math.MaxInt32)
	l.credit, l.draining = credit-min(l.count-count, credit), drain
	if drain || l.credit < before {
		l.interrupt()
	} else if before == 0 {
		l.wakeSender()
	}
	l.answerSpentDrain()
	l.reportCredit()
}

// Drained gives up the remaining credit, if the receiver still wants a drain.
func (l *Link) Drained() { l.conn.locked(l.answerDrain) }

func (l *Link) answerSpentDrain() {
	if l.credit == 0 && !l.midMessage {
		l.answerDrain()
	}
}

func (l *Link) answerDrain() {
	if l.draining && l.open() {
		l.count, l.credit, l.draining = l.count+l.credit, 0, false
		l.writeFlow(true)
	}
}
