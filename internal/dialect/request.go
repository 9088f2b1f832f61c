package dialect

import (
	"bytes"
	"context"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
)

const (
	maxTokenRequest = 64 << 10
	// maxManagementRequest has room to schedule the largest message.
	maxManagementRequest = 101 << 20

	requestWindow = 1024
	// A connection's unanswered requests, past which it is told to try later.
	maxPending      = 4096
	maxPendingBytes = 256 << 20
	// maxStrangerPending applies instead until the connection has shown a credential.
	maxStrangerPending = 16
	// maxRunning bounds the management answers in memory at once; other requests wait their turn.
	maxRunning = 128
)

// Request is a message to $cbs or $management.
type Request struct {
	message.Message
	Node entity.Address
	// Transaction is the id of the one that the request is part of, or "".
	Transaction string

	replyTo *replyLink
}

// Context ends when the link that would carry the answer does.
func (r *Request) Context() context.Context { return r.replyTo.link.Context() }

// Property is an application property that holds text, or "".
func (r *Request) Property(name string) string {
	text, _ := r.Application.Get(name).Text()
	return string(text)
}

// Operation names what the request asks for.
func (r *Request) Operation() string { return r.Property("operation") }

// Token reads a request to $cbs.
func (r *Request) Token() (audience string, token sas.Secret, err error) {
	if r.Operation() != OpPutToken {
		return "", "", fault.NotImplemented.Errorf("%s has no operation %q", CBS, r.Operation())
	}
	text, isText := r.Value().Text()
	if !isText {
		return "", "", fault.BadArgument.Errorf("the body of %s must be the token, as a string", OpPutToken)
	}
	return r.Property("name"), sas.Secret(text), nil
}

// Arguments reads a request to $management.
func (r *Request) Arguments() (*Arguments, error) {
	body, isMap := r.Value().Map()
	if !isMap && !r.Value().IsNull() {
		return nil, fault.BadArgument.Errorf("the body of %s must be a map", r.Operation())
	}
	return &Arguments{Items: body}, nil
}

// Service looks at a request on the connection's reading goroutine, and
// returns the work of answering it, which gets a goroutine of its own.
type Service func(*Request) func() Response

// attachRequests accepts any such link: rights are checked for each request.
func (c *Conn) attachRequests(link *amqp.Link, node entity.Address, maxSize uint64, serve Service) {
	answer := link.Peer().Answer()
	answer.MaxMessageSize = maxSize
	_ = link.Accept(answer, amqp.Handler{ // a link that has gone leaves nothing to undo
		Window: requestWindow,
		OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) {
			r, err := c.readRequest(link, node, payload)
			if err != nil {
				c.handler.Doom(d.Transaction(), err)
				c.server.Settle(d, err)
				return
			}
			r.Transaction = d.Transaction()
			work, size := serve(r), len(payload)
			accepted := make(chan struct{})
			c.Spawn(func() {
				defer c.endRequest(size)
				<-accepted // some SDKs must see the request settled before they see its answer
				c.answer(r, work)
			})
			c.server.Settle(d, nil)
			close(accepted)
		},
	})
}

func (c *Conn) readRequest(link *amqp.Link, node entity.Address, payload []byte) (*Request, error) {
	m, err := message.Parse(bytes.Clone(payload))
	if err != nil {
		return nil, err
	}
	replyTo, _ := m.Text(message.ReplyTo)
	r := &Request{Message: m, Node: node, replyTo: c.findReplyLink(link.Session(), node, string(replyTo))}
	if r.replyTo == nil {
		return nil, fault.NotAllowed.Errorf("there is no link to answer on; attach a receiver to %s first", node)
	}
	return r, c.beginRequest(len(payload))
}

func (c *Conn) answer(r *Request, work func() Response) {
	if r.Node.Management {
		c.running <- struct{}{}
		defer func() { <-c.running }()
	}
	r.replyTo.send(r.Field(message.ID), work())
}

type backlog struct{ requests, bytes int }

func (c *Conn) beginRequest(size int) error {
	limit := maxPending
	if !c.handler.Authenticated() {
		limit = maxStrangerPending
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	next := backlog{c.pending.requests + 1, c.pending.bytes + size}
	if next.requests > limit || next.bytes > maxPendingBytes {
		return fault.Busy.Errorf("the connection has too many unanswered requests (limits: %d, and %d bytes)", limit, maxPendingBytes)
	}
	c.pending = next
	return nil
}

func (c *Conn) endRequest(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = backlog{c.pending.requests - 1, c.pending.bytes - size}
}
