// Package verbatim receives messages from a remote broker as the bytes that it
// wrote. go-amqp cannot: it decodes every message, forgets some types, and ends
// the link at one that it does not know.
package verbatim

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// silence ends a connection, or the attempt at one.
	silence   = 30 * time.Second
	tokenLife = time.Hour
	// maxHeld stops the reading, should messages be far larger than the credit allowed for.
	maxHeld = 256 << 20
)

// Conn is an authorized connection to one queue or subscription. It is safe for concurrent use.
type Conn struct {
	connection sas.Connection
	tls        *tls.Config
	path       string
	wire       *amqp.Conn
	session    *amqp.Session
	cbs, node  *node
	namespace  string // as a Twinbus broker gives it
	tasks      sync.WaitGroup

	describing  sync.Mutex
	describedAt time.Time // when the request that gave createdAt began
	createdAt   time.Time
}

// Dial connects to the entity at path, for which the key needs Listen.
func Dial(ctx context.Context, connection sas.Connection, config *tls.Config, path string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	socket, err := remote.Config{Connection: connection, TLS: config}.Socket(ctx)
	if err != nil {
		return nil, translate(err)
	}
	c := &Conn{connection: connection, tls: config, path: path}
	c.wire, err = amqp.Connect(ctx, socket, amqp.Config{
		Hostname: connection.Host, Credentials: amqp.Credentials{Mechanism: "ANONYMOUS"}, IdleTimeout: silence, MaxHeld: maxHeld,
	})
	if err != nil {
		return nil, translate(err)
	}
	if err := c.setUp(ctx); err != nil {
		c.Close()
		return nil, translate(err)
	}
	c.tasks.Go(c.renewToken)
	return c, nil
}

func (c *Conn) setUp(ctx context.Context) (err error) {
	if c.session, err = c.wire.Begin(ctx); err != nil {
		return err
	}
	if c.cbs, err = c.attachNode(ctx, "$cbs"); err != nil {
		return err
	}
	reply, err := c.putToken(ctx)
	if err != nil {
		return err
	}
	name, _ := reply.Application.Get(stream.TokenNamespace).Text()
	c.namespace = string(name)
	c.node, err = c.attachNode(ctx, c.path+"/$management")
	return err
}

func (c *Conn) putToken(ctx context.Context) (message.Message, error) {
	token := c.connection.Token(c.path, time.Now().Add(tokenLife))
	return c.cbs.request(ctx, "put-token", string(token), codec.Map{
		{Key: "type", Value: "servicebus.windows.net:sastoken"}, {Key: "name", Value: c.connection.Audience(c.path)},
	})
}

// renewToken reports no failure: the broker ends the links when the last token runs out.
func (c *Conn) renewToken() {
	for {
		select {
		case <-c.wire.Done():
			return
		case <-time.After(tokenLife / 6):
			_, _ = c.putToken(context.Background())
		}
	}
}

// Close writes out the settlements made so far, and ends the connection.
func (c *Conn) Close() {
	c.wire.Close(nil)
	<-c.wire.Done()
	c.tasks.Wait()
}

// Peek reads the heads of up to count messages from a sequence number on, and locks none.
func (c *Conn) Peek(ctx context.Context, from int64, count int) (messages []message.Message, err error) {
	reply, err := c.node.request(ctx, "com.microsoft:peek-message", codec.Map{
		{Key: "from-sequence-number", Value: from}, {Key: "message-count", Value: int32(count)}, {Key: "omit-message-body", Value: true},
	}, nil)
	if errors.Is(err, fault.MessageNotFound) {
		return nil, nil
	}
	body, _ := reply.Value().Map()
	for entries, _ := body.Get("messages").List(); len(entries) > 0; {
		entry, _ := entries.Next().Map()
		encoded, _ := entry.Get("message").Binary()
		m, err := message.Parse(encoded)
		if err != nil {
			return nil, fmt.Errorf("a peeked message: %w", err)
		}
		messages = append(messages, m)
	}
	return messages, err
}

// node is the pair of links that carries requests to one address.
type node struct {
	requests, replies *amqp.Link
	replyTo           string
	sending           sync.Mutex
	waiting           sync.Map
}

func (c *Conn) attachNode(ctx context.Context, address string) (n *node, err error) {
	n = &node{replyTo: rand.Text()}
	far, near := &amqp.Terminus{Address: address}, &amqp.Terminus{Address: n.replyTo}
	n.requests, err = c.session.Attach(ctx, amqp.Attach{Name: rand.Text(), Role: amqp.Sender, SendMode: amqp.SendSettled, Source: near, Target: far}, amqp.Handler{})
	if err == nil {
		n.replies, err = c.session.Attach(ctx, amqp.Attach{Name: rand.Text(), Role: amqp.Receiver, SendMode: amqp.SendSettled, Source: far, Target: near},
			amqp.Handler{Window: 256, OnMessage: n.onReply})
	}
	return n, err
}

func (n *node) onReply(d amqp.Delivery, _ uint32, payload []byte) {
	defer d.Settle(amqp.State{Outcome: amqp.Accepted})
	if reply, err := message.Parse(append([]byte(nil), payload...)); err == nil {
		id, _ := reply.Text(message.CorrelationID)
		if waiter, ok := n.waiting.LoadAndDelete(string(id)); ok {
			waiter.(chan message.Message) <- reply
		}
	}
}

func (n *node) request(ctx context.Context, operation string, body any, properties codec.Map) (message.Message, error) {
	id, replies := rand.Text(), make(chan message.Message, 1)
	n.waiting.Store(id, replies)
	defer n.waiting.Delete(id)
	request := message.Message{Body: message.ValueBody(body)}
	request = request.Edited(message.Edits("").SetField(message.ID, id).SetField(message.ReplyTo, n.replyTo).
		SetProperty("operation", operation).SetProperties(properties))
	// Send waits for credit, which only the end of the link interrupts.
	giveUp := time.AfterFunc(silence, func() { n.requests.Detach(nil) })
	n.sending.Lock()
	err := n.requests.Send(&amqp.Message{Body: request.Append(nil)})
	n.sending.Unlock()
	if giveUp.Stop(); err != nil {
		return message.Message{}, translate(err)
	}
	select {
	case reply := <-replies:
		return reply, refusalIn(reply.Application)
	case <-n.replies.Context().Done():
		return message.Message{}, translate(context.Cause(n.replies.Context()))
	case <-ctx.Done():
		return message.Message{}, ctx.Err()
	}
}

func refusalIn(properties codec.Items) error {
	// $management spells these keys one way and $cbs another.
	field := func(camel, hyphenated string) any {
		if value := properties.Get(camel); value != nil {
			return value.Decode()
		}
		return properties.Get(hyphenated).Decode()
	}
	status, _ := codec.Integer(field("statusCode", "status-code"))
	if status >= http.StatusOK && status < http.StatusMultipleChoices {
		return nil
	}
	condition, _ := codec.Text(field("errorCondition", "error-condition"))
	text, _ := codec.Text(field("statusDescription", "status-description"))
	return cmp.Or(fault.Condition(condition), fault.Internal).Errorf("the broker answered %d: %s", status, text)
}

// translate keeps a broker's own condition. Anything else is [fault.Detached].
func translate(err error) error {
	if _, translated := errors.AsType[fault.Condition](err); translated {
		return err
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok {
		return &fault.Error{Condition: fault.Condition(refusal.Condition), Text: cmp.Or(refusal.Description, refusal.Condition)}
	}
	return fault.Detached.Errorf("%v", err)
}
