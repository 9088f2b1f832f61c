package verbatim

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	sessionFilter = "com.microsoft:session-filter"
	sessionWait   = 50 * time.Second
	// Locks are renewed when a third of their time has run, within these bounds,
	// which keep a clock that is wrong from losing them.
	soonestRenewal, latestRenewal = 300 * time.Millisecond, 5 * time.Second
	tokensAtOnce                  = 1000
)

// Locked is a message that stays locked until it is settled or its receiver closes.
type Locked struct {
	Encoded  []byte
	delivery amqp.Delivery
	place    int // in the order of arrival
	age      int // renewals that it has been held through
}

// Receiver is a peek-lock link. Only one goroutine may use it.
type Receiver struct {
	// Origin is the same for two receivers exactly if they read the same entity,
	// and so if equal sequence numbers mean the same message.
	Origin string

	conn    *Conn
	link    *amqp.Link
	name    string
	session *string
	ready   chan struct{}
	renewer sync.WaitGroup

	mu      sync.Mutex
	held    map[*Locked]struct{}
	arrived []*Locked
	count   int
	drained bool
	closed  bool
}

// Open attaches to the entity. If that has sessions, the error is [fault.NotAllowed].
func (c *Conn) Open(ctx context.Context) (*Receiver, error) { return c.attach(ctx, false) }

// Accept locks the next session that has messages. If none comes in a while,
// the error is [fault.Timeout].
func (c *Conn) Accept(ctx context.Context) (*Receiver, error) { return c.attach(ctx, true) }

func (c *Conn) attach(ctx context.Context, bySession bool) (_ *Receiver, err error) {
	r := &Receiver{conn: c, name: rand.Text(), ready: make(chan struct{}, 1), held: map[*Locked]struct{}{}}
	attach := amqp.Attach{Name: r.name, Role: amqp.Receiver, Source: &amqp.Terminus{Address: c.path}, Target: &amqp.Terminus{Address: r.name}}
	attach.Properties = codec.Map{{Key: codec.Symbol(stream.LinkCreatedAt), Value: true}}
	if bySession {
		attach.Source.Filter = codec.Map{{Key: codec.Symbol(sessionFilter)}}
		attach.Properties = append(attach.Properties, codec.Pair{Key: codec.Symbol("com.microsoft:timeout"), Value: uint32(sessionWait.Milliseconds())})
	}
	if r.link, err = c.session.Attach(ctx, attach, amqp.Handler{OnMessage: r.onMessage, OnDrained: r.onDrained}); err != nil {
		return nil, translate(err)
	}
	r.renewer.Go(r.prepare(bySession))
	if bySession && r.session == nil {
		err = errors.New("the broker did not say which session it locked")
	} else {
		r.Origin, err = c.origin(ctx, r.link)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// prepare returns the job that keeps the receiver's locks.
func (r *Receiver) prepare(bySession bool) func() {
	renew := r.renewMessages
	if id, named := codec.Text(r.link.Peer().Source.Filter.Get(sessionFilter)); named && bySession {
		r.session, renew = &id, r.renewSession
	}
	return func() {
		for wait := soonestRenewal; ; {
			select {
			case <-r.Done():
				return
			case <-time.After(wait):
			}
			// A failure is not reported: the message comes again, or the link ends.
			wait = min(max(time.Until(renew())/3, soonestRenewal), latestRenewal)
		}
	}
}

func (r *Receiver) request(operation string, body codec.Pair) codec.Items {
	reply, _ := r.conn.node.request(r.link.Context(), "com.microsoft:"+operation, codec.Map{body}, codec.Map{{Key: "associated-link-name", Value: r.name}})
	answer, _ := reply.Value().Map()
	return answer
}

func (r *Receiver) renewSession() (until time.Time) {
	ms, _ := r.request("renew-session-lock", codec.Pair{Key: "session-id", Value: *r.session}).Get("expiration").Timestamp()
	return time.UnixMilli(ms)
}

// renewMessages leaves out those that came since the last time, which as a rule is all.
func (r *Receiver) renewMessages() (until time.Time) {
	var tokens codec.Array
	r.mu.Lock()
	for m := range r.held {
		if m.age++; m.age > 1 {
			// The tag is the token in .NET's byte order, whose first three groups are little-endian.
			token := codec.UUID(m.delivery.Tag)
			slices.Reverse(token[:4])
			slices.Reverse(token[4:6])
			slices.Reverse(token[6:8])
			tokens = append(tokens, token)
		}
	}
	r.mu.Unlock()
	for lot := range slices.Chunk(tokens, tokensAtOnce) {
		answer := r.request("renew-lock", codec.Pair{Key: "lock-tokens", Value: lot})
		if times, _ := codec.Elements(answer.Get("expirations").Decode()); len(times) > 0 && until.IsZero() {
			until, _ = times[0].(time.Time)
		}
	}
	return until
}

func (r *Receiver) onMessage(d amqp.Delivery, _ uint32, payload []byte) {
	m := &Locked{Encoded: bytes.Clone(payload), delivery: d}
	r.notify(func() {
		if r.closed {
			d.Settle(amqp.State{Outcome: amqp.Released})
			return
		}
		r.count++
		m.place = r.count
		r.held[m], r.arrived = struct{}{}, append(r.arrived, m)
	})
}

func (r *Receiver) onDrained() { r.notify(func() { r.drained = true }) }

func (r *Receiver) notify(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	select {
	case r.ready <- struct{}{}:
	default:
	}
}

// Grant lets the broker send n more messages. It sends none before the first grant.
func (r *Receiver) Grant(n int) { r.link.Grant(uint32(n), false) }

// Drain has the broker send what is ready, and give up the rest of its credit.
func (r *Receiver) Drain() { r.link.Grant(0, true) }

// Ready signals that [Receiver.Take] has news.
func (r *Receiver) Ready() <-chan struct{} { return r.ready }

// Take returns the messages that have arrived, and whether a drain has ended.
func (r *Receiver) Take() (arrived []*Locked, drained bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	arrived, drained, r.arrived, r.drained = r.arrived, r.drained, nil, false
	return arrived, drained
}

// Done is closed when the link has ended.
func (r *Receiver) Done() <-chan struct{} { return r.link.Context().Done() }

// Err says why the link ended.
func (r *Receiver) Err() error { return translate(context.Cause(r.link.Context())) }

// Complete removes a message. Nothing confirms that; if it fails, the message comes again.
func (r *Receiver) Complete(m *Locked) { r.settle(m, amqp.State{Outcome: amqp.Accepted}) }

// DeadLetter is like [Receiver.Complete], but moves the message to the dead-letter queue.
func (r *Receiver) DeadLetter(m *Locked, cause error) {
	r.settle(m, amqp.State{Outcome: amqp.Rejected, Error: &amqp.Error{Condition: "com.microsoft:dead-letter", Info: codec.Map{
		{Key: codec.Symbol(message.PropertyDeadLetterReason), Value: string(fault.Of(cause))},
		{Key: codec.Symbol(message.PropertyDeadLetterDescription), Value: cause.Error()},
	}}})
}

func (r *Receiver) settle(m *Locked, state amqp.State) {
	r.mu.Lock()
	delete(r.held, m)
	r.mu.Unlock()
	m.delivery.Settle(state)
}

// Close unlocks what is unsettled, and detaches. Outside sessions, drain first:
// a message that is on its way stays locked until its time runs out.
func (r *Receiver) Close() {
	r.mu.Lock()
	r.closed = true
	held := slices.SortedFunc(maps.Keys(r.held), func(a, b *Locked) int { return a.place - b.place })
	r.held = nil
	r.mu.Unlock()
	if r.session != nil {
		r.link.Detach(nil) // first, or the broker would send them again
	}
	for _, m := range held {
		m.delivery.Settle(amqp.State{Outcome: amqp.Released})
	}
	r.link.Detach(nil)
	r.renewer.Wait()
}
