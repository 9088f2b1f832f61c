package amqpfront_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/message"
)

// client is the engine's client end, with which tests imitate SDKs that cannot run here.
type client struct {
	b       *broker
	conn    *amqp.Conn
	session *amqp.Session
	links   atomic.Int32
}

func (b *broker) raw(credentials amqp.Credentials) *client {
	conn := must(amqp.Connect(b.ctx, b.dial(), amqp.Config{Credentials: credentials}))
	b.Cleanup(func() {
		conn.Close(nil)
		<-conn.Done()
	})
	return &client{b: b, conn: conn, session: must(conn.Begin(b.ctx))}
}

func (b *broker) anonymous(mechanism string) *client {
	return b.raw(amqp.Credentials{Mechanism: mechanism})
}

func (b *broker) root() *client { return b.raw(amqp.Plain("root", "root"+secretSuffix)) }

type link struct {
	*amqp.Link
	b        *broker
	messages chan arrival
	outcomes chan amqp.State
	drained  chan struct{}
}

type arrival struct {
	amqp.Delivery
	message.Message
}

func (c *client) attach(a amqp.Attach) (l *link, err error) {
	l = &link{b: c.b, messages: make(chan arrival, 1<<10), outcomes: make(chan amqp.State, 1<<10), drained: make(chan struct{}, 1)}
	if a.Name == "" {
		a.Name = fmt.Sprint("link-", c.links.Add(1))
	}
	l.Link, err = c.session.Attach(c.b.ctx, a, amqp.Handler{
		OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) {
			l.messages <- arrival{d, must(message.Parse(bytes.Clone(payload)))}
		},
		OnOutcome: func(d amqp.Delivery, state amqp.State) { d.Settle(state); l.outcomes <- state },
		OnDrained: func() { l.drained <- struct{}{} },
		OnEnd:     func() { close(l.outcomes) },
	})
	return l, err
}

func (c *client) sender(address string, properties ...codec.Pair) *link {
	return must(c.attach(amqp.Attach{SendMode: amqp.SendMixed, Target: &amqp.Terminus{Address: address}, Properties: properties}))
}

func (c *client) receiver(address string) *link {
	return must(c.attach(amqp.Attach{Role: amqp.Receiver, SettleSecond: true, Source: &amqp.Terminus{Address: address}}))
}

const sessionFilter = "com.microsoft:session-filter"

func sessionAttach(address string, id any, properties ...codec.Pair) amqp.Attach {
	return amqp.Attach{Role: amqp.Receiver, SettleSecond: true, Properties: properties, Source: &amqp.Terminus{
		Address: address, Filter: codec.Map{{Key: codec.Symbol(sessionFilter), Value: id}},
	}}
}

func (l *link) ended() error {
	select {
	case <-l.Context().Done():
		return context.Cause(l.Context())
	case <-l.b.ctx.Done():
		return nil
	}
}

// verdict waits for the broker's next outcome: nil if accepted.
func (l *link) verdict() error {
	switch state := <-l.outcomes; {
	case state.Error != nil:
		return state.Error
	case state.Outcome != amqp.Accepted:
		return fmt.Errorf("the outcome is %+v, and the link: %w", state, context.Cause(l.Context()))
	}
	return nil
}

func (l *link) send(format uint32, payload []byte) error {
	l.b.ok(l.Send(&amqp.Message{Format: format, Body: payload}))
	return l.verdict()
}

func (l *link) next() arrival {
	l.Grant(1, false)
	select {
	case m := <-l.messages:
		return m
	case <-l.b.ctx.Done():
		panic("no message came")
	}
}

func encode(body string) []byte { return message.DataBody([]byte(body)) }

func items(values ...any) (b []byte) {
	for _, v := range values {
		b = codec.Append(b, v)
	}
	return b
}

func pairs(values ...any) (m codec.Map) {
	for ; len(values) > 0; values = values[2:] {
		m = append(m, codec.Pair{Key: values[0], Value: values[1]})
	}
	return m
}

// node is a pair of links to $cbs or $management.
type node struct {
	requests, replies *link
	replyTo           any
	nextID            uint64
}

// node pairs the links as pyamqp does: the receiver first, and no reply-to.
func (c *client) node(address string) *node {
	replies := c.receiver(address)
	return &node{requests: c.sender(address), replies: replies}
}

type answer struct {
	status     any
	properties codec.Items
	body       codec.Map
}

func (n *node) ask(properties []any, body any) {
	n.nextID++
	m := message.Message{Properties: items(n.nextID, nil, nil, nil, n.replyTo), Application: items(properties...), Body: message.ValueBody(body)}
	n.requests.b.ok(n.requests.send(0, m.Append(nil)))
}

func (n *node) answer() answer {
	reply := n.replies.next()
	reply.Settle(amqp.State{Outcome: amqp.Accepted})
	if id := reply.Field(message.CorrelationID).Decode(); id != n.nextID {
		n.replies.b.Fatalf("the answer to request %d is marked %#v", n.nextID, id)
	}
	body, _ := reply.Value().Decode().(codec.Map)
	return answer{reply.Application.Get("statusCode").Decode(), reply.Application, body}
}

// call takes the request's keys and values in turn.
func (n *node) call(operation string, arguments ...any) answer {
	if !strings.Contains(operation, ":") {
		operation = "com.microsoft:" + operation
	}
	n.ask([]any{"operation", operation}, pairs(arguments...))
	return n.answer()
}

func (n *node) putToken(path string, life time.Duration) answer {
	n.ask([]any{"operation", "put-token", "type", "servicebus.windows.net:sastoken", "name", "sb://shop.test/" + path}, token(path, life))
	a := n.answer()
	if status := a.properties.Get("status-code").Decode(); status != int32(202) {
		n.replies.b.Fatalf("put-token: %#v", status)
	}
	return a
}

func (c *client) putToken(path string, life time.Duration) {
	cbs := c.node("$cbs")
	cbs.putToken(path, life)
	cbs.requests.Detach(nil)
}
