package remote

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// sharedBytes is large enough to spread the cost of a transfer thin, and
	// small enough that an envelope holds up its connection only briefly.
	sharedBytes = 256 << 10
	// headroom is kept free in an envelope for its own properties.
	headroom   = 2 << 10
	maxFlights = 256
)

var errLinkClosed = errors.New("the link was closed")

// Link sends envelopes to one entity, or parks them for it.
type Link struct {
	conn    *Conn
	session *amqp.Session
	sender  *amqp.Sender
	parkFor string
	stamps  bool

	mu    sync.Mutex
	queue []transfer
	err   error
	wake  chan struct{}
}

type transfer struct {
	envelope   *stream.Envelope
	properties map[string]any
	done       func(error)

	receipt *amqp.SendReceipt // nil if err is the answer already
	err     error
}

// OpenLink attaches to the entity at address. If that is a transfer queue,
// parkFor names the destination of the envelopes; otherwise it is "".
func (c *Conn) OpenLink(ctx context.Context, address, parkFor string) (*Link, error) {
	return call(ctx, c, "attach to "+address, func() (*Link, error) {
		session, err := c.amqp.NewSession(c.life, nil)
		if err != nil {
			return nil, err
		}
		properties := map[string]any{stream.LinkStamps: true}
		if parkFor != "" {
			properties[stream.PropertyPath] = parkFor
		}
		sender, err := session.NewSender(c.life, address, &amqp.SenderOptions{
			SettlementMode:              amqp.SenderSettleModeMixed.Ptr(),
			RequestedReceiverSettleMode: amqp.ReceiverSettleModeFirst.Ptr(),
			Properties:                  properties,
		})
		if err != nil {
			c.EndSession(session)
			return nil, err
		}
		l := &Link{conn: c, session: session, sender: sender, parkFor: parkFor, wake: make(chan struct{}, 1)}
		l.stamps, _ = sender.Properties()[stream.LinkStamps].(bool)
		written := make(chan transfer, maxFlights)
		c.tasks.Go(func() { l.write(written) }) // the calling task keeps Close waiting
		c.tasks.Go(func() { l.await(written) })
		return l, nil
	}, (*Link).Close)
}

// KeepsStamps reports whether the broker drops repeated sends and enforces order.
func (l *Link) KeepsStamps() bool { return l.stamps }

// MaxSend is the limit, in bytes, on one message or atomic batch.
func (l *Link) MaxSend() int {
	for _, name := range []string{stream.LinkMaxSend, "com.microsoft:max-message-batch-size"} {
		if size, _ := codec.Integer(l.sender.Properties()[name]); size > 0 {
			return int(min(size, math.MaxInt32))
		}
	}
	return l.maxTransfer()
}

func (l *Link) maxTransfer() int {
	if size := l.sender.MaxMessageSize(); size > 0 {
		return int(min(size, math.MaxInt32))
	}
	return math.MaxInt32
}

// Limits are for the [stream.Window] that feeds the link.
func (l *Link) Limits() stream.Limits {
	limits := stream.Limits{Bytes: min(sharedBytes, l.maxTransfer()-headroom), Sends: 4096, Flights: maxFlights}
	if !l.stamps && l.parkFor == "" {
		limits.Sends = 1 // such a broker routes a whole batch by its first message's keys
	}
	return limits
}

// Send queues an envelope and returns at once; the caller's window bounds the
// queue. properties, which may be nil, join the envelope's own.
//
// done is called once, and must not block. It gets nil only if the broker
// accepted the envelope. Calls come in order from a goroutine of the link's,
// except that a link which has ended calls done before Send returns. Once done
// has had [fault.Detached], the link is of no more use.
func (l *Link) Send(envelope *stream.Envelope, properties map[string]any, done func(error)) {
	l.mu.Lock()
	err := l.err
	if err == nil {
		l.queue = append(l.queue, transfer{envelope: envelope, properties: properties, done: done})
	}
	l.mu.Unlock()
	if err != nil {
		done(notSent(err))
		return
	}
	l.signal()
}

// Close fails whatever is unanswered, and detaches. It does not wait.
func (l *Link) Close() {
	if l.fail(lost(errLinkClosed)) {
		l.conn.EndSession(l.session)
	}
}

func (l *Link) fail(err error) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if first = l.err == nil; first {
		l.err = err
	}
	l.signal()
	return first
}

func (l *Link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// write is the only caller of SendWithReceipt, which blocks while the link has
// no credit or the socket is full.
func (l *Link) write(written chan<- transfer) {
	defer close(written)
	for {
		select {
		case <-l.wake:
		case <-l.conn.Done():
			l.fail(l.conn.Err())
		}
		l.mu.Lock()
		queue, ended := l.queue, l.err
		l.queue = nil
		l.mu.Unlock()
		for _, t := range queue {
			if ended != nil {
				t.err = notSent(ended)
			} else {
				t.receipt, t.err = l.transmit(t)
			}
			t.envelope = nil
			written <- t
		}
		if ended != nil {
			return
		}
	}
}

func (l *Link) transmit(t transfer) (*amqp.SendReceipt, error) {
	m, err := l.wrap(t.envelope, t.properties)
	if m == nil {
		return nil, err
	}
	if err := l.detached(); err != nil {
		return nil, notSent(l.broken(err))
	}
	receipt, err := l.sender.SendWithReceipt(context.Background(), m, nil)
	if isLocalRefusal(err) {
		return nil, fault.TooLarge.Errorf("the send takes %d bytes, limit %d; split it or raise the entity's limit", t.envelope.Size(), l.MaxSend())
	}
	if err != nil {
		return nil, l.broken(err)
	}
	return &receipt, nil
}

// overlongTag makes go-amqp refuse a message before it writes anything.
var overlongTag = &amqp.Message{DeliveryTag: make([]byte, 33)}

// detached reports whether the broker has detached the link. go-amqp tells only
// a sender, and a real send that failed would have to be counted as in doubt.
func (l *Link) detached() error {
	if _, err := l.sender.SendWithReceipt(context.Background(), overlongTag, nil); !isLocalRefusal(err) {
		return err
	}
	return nil
}

func isLocalRefusal(err error) bool {
	refusal, ok := err.(*amqp.Error) //nolint:errorlint // one that is wrapped came from the broker, with a detach
	return ok && refusal.Condition == amqp.ErrCondMessageSizeExceeded
}

func (l *Link) await(written <-chan transfer) {
	for t := range written {
		if t.receipt != nil {
			t.err = l.outcome(t.receipt)
		}
		t.done(t.err)
	}
}

func (l *Link) outcome(receipt *amqp.SendReceipt) error {
	state, err := receipt.Wait(context.Background())
	if err != nil {
		return l.broken(err)
	}
	switch state := state.(type) {
	case *amqp.StateAccepted:
		return nil
	case *amqp.StateRejected:
		if state.Error != nil {
			return Translate(state.Error)
		}
	}
	return fault.Internal.Errorf("the broker neither accepted the envelope nor said why: %v", state)
}

// broken ends the link. The condition of a detach is no verdict on any send, so
// it survives only as text.
func (l *Link) broken(cause error) error {
	err := l.conn.explain(cause)
	if fault.Of(err) != fault.Detached {
		err = fault.Detached.Errorf("the broker detached the link: %v", err)
	}
	if l.fail(err) {
		l.conn.EndSession(l.session)
	}
	return err
}

func notSent(err error) error { return fmt.Errorf("%w: %w", stream.ErrNotSent, err) }
