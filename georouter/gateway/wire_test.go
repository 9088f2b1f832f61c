package gateway_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/message"
)

// peer is a client that writes its own frames, for what the Go SDK cannot do.
type peer struct {
	*world
	session *amqp.Session
	nodes   map[string][2]*link
}

type link struct {
	*amqp.Link
	w        *world
	outcomes chan amqp.State
	arrivals chan arrival
	drained  chan struct{}
}

type arrival struct {
	amqp.Delivery
	message.Message
}

func (w *world) dial(credentials amqp.Credentials) (*peer, error) {
	conn, err := amqp.Connect(w.ctx, must(new(net.Dialer).DialContext(w.ctx, "tcp", w.gateway.Addr())), amqp.Config{Credentials: credentials})
	if err != nil {
		return nil, err
	}
	w.Cleanup(func() {
		conn.Close(nil)
		<-conn.Done()
	})
	return &peer{w, must(conn.Begin(w.ctx)), map[string][2]*link{}}, nil
}

func (w *world) stranger() *peer { return must(w.dial(amqp.Credentials{})) }

func (w *world) signedIn(key string) *peer { return must(w.dial(amqp.Plain(key, secretOf(key)))) }

func (p *peer) attach(a amqp.Attach) (l *link, err error) {
	l = &link{w: p.world, outcomes: make(chan amqp.State, 256), arrivals: make(chan arrival, 256), drained: make(chan struct{}, 16)}
	a.Name = rand.Text()
	l.Link, err = p.session.Attach(p.ctx, a, amqp.Handler{
		OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) {
			l.arrivals <- arrival{d, message.View(append([]byte(nil), payload...))}
		},
		OnOutcome: func(d amqp.Delivery, state amqp.State) {
			d.Settle(amqp.State{})
			l.outcomes <- state
		},
		OnDrained: func() { l.drained <- struct{}{} },
	})
	return l, err
}

func (p *peer) sender(path string, properties ...codec.Pair) (*link, error) {
	return p.attach(amqp.Attach{Source: &amqp.Terminus{}, Target: &amqp.Terminus{Address: path}, Properties: properties})
}

func (p *peer) receiver(path string, settleSecond bool) (*link, error) {
	return p.attach(amqp.Attach{Role: amqp.Receiver, SettleSecond: settleSecond, Source: &amqp.Terminus{Address: path}, Target: &amqp.Terminus{}})
}

func next[T any](l *link, from <-chan T) T {
	l.w.Helper()
	select {
	case value := <-from:
		return value
	case <-l.w.ctx.Done():
		l.w.Fatalf("nothing came on the link (its state: %v)", context.Cause(l.Context()))
		panic("unreachable")
	}
}

func (l *link) verdict() error {
	l.w.Helper()
	if state := next(l, l.outcomes); state.Error != nil {
		return state.Error
	}
	return nil
}

func (l *link) post(transaction, body string) {
	l.w.ok(l.Send(&amqp.Message{Transaction: transaction, Body: message.DataBody([]byte(body))}))
}

func (l *link) send(transaction, body string) error {
	l.post(transaction, body)
	return l.verdict()
}

func (l *link) receive() arrival {
	l.Grant(1, false)
	return next(l, l.arrivals)
}

// ended waits for the link to end, and says why it did.
func (l *link) ended() error {
	next(l, l.Context().Done())
	return context.Cause(l.Context())
}

func (p *peer) ask(address, transaction string, properties codec.Map, body any) (replies *link) {
	if _, attached := p.nodes[address]; !attached {
		p.nodes[address] = [2]*link{must(p.sender(address)), must(p.receiver(address, false))}
	}
	m := message.Message{Body: message.ValueBody(body)}
	m = m.Edited(message.Edits("").SetField(message.ID, uint64(7)).SetProperties(properties))
	p.ok(p.nodes[address][0].Send(&amqp.Message{Transaction: transaction, Body: m.Append(nil)}))
	return p.nodes[address][1]
}

func (l *link) reply() (codec.Items, error) {
	m := l.receive()
	m.Settle(amqp.State{Outcome: amqp.Accepted})
	l.w.equal("the correlation id", m.Field(message.CorrelationID).Decode(), 7)
	if status, _ := codec.Integer(m.Application.Get("statusCode").Decode()); status >= 300 {
		return nil, fmt.Errorf("status %d: %v", status, m.Application.Get("statusDescription").Decode())
	}
	body, _ := m.Value().Map()
	return body, nil
}

func (p *peer) offer(audience, token string) (replies *link) {
	return p.ask("$cbs", "", codec.Map{{Key: "operation", Value: "put-token"}, {Key: "name", Value: "sb://anywhere/" + audience}}, token)
}

func (p *peer) put(audience, token string) error { return second(p.offer(audience, token).reply()) }

func (p *peer) manage(path, transaction, operation string, arguments codec.Map) (replies *link) {
	return p.ask(path+"/$management", transaction, codec.Map{{Key: "operation", Value: "com.microsoft:" + operation}}, arguments)
}
