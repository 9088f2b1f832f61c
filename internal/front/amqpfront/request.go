package amqpfront

import (
	"bytes"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

const (
	requestWindow = 1024
	// A connection's unanswered requests, past which it is told to try later.
	maxPending      = 4096
	maxPendingBytes = 256 << 20
	// maxStrangerPending applies instead until the connection has shown a credential.
	maxStrangerPending = 16
	// maxRunning bounds the management answers in memory at once; other requests wait their turn.
	maxRunning = 128
)

// request is a message to $cbs or $management.
type request struct {
	message.Message
	node        entity.Address
	replyTo     *replyLink
	transaction string // its id, if the request is part of one
}

func (r *request) property(name string) string {
	text, _ := r.Application.Get(name).Text()
	return string(text)
}

func (r *request) operation() string { return r.property("operation") }

// service looks at a request on the connection's reading goroutine, and
// returns the work of answering it, which gets a goroutine of its own.
type service func(*request) func() response

// attachRequests accepts any such link: rights are checked for each request.
func (c *connection) attachRequests(link *amqp.Link, node entity.Address, maxSize uint64, serve service) {
	answer := link.Peer().Answer()
	answer.MaxMessageSize = maxSize
	_ = link.Accept(answer, amqp.Handler{ // a link that has gone leaves nothing to undo
		Window: requestWindow,
		OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) {
			r, err := c.readRequest(link, node, payload)
			if err != nil {
				c.doom(d.Transaction(), err)
				c.server.settle(d, err)
				return
			}
			r.transaction = d.Transaction()
			work, size := serve(r), len(payload)
			accepted := make(chan struct{})
			c.spawn(func() {
				defer c.endRequest(size)
				<-accepted // some SDKs must see the request settled before they see its answer
				c.answer(r, work)
			})
			c.server.settle(d, nil)
			close(accepted)
		},
	})
}

func (c *connection) readRequest(link *amqp.Link, node entity.Address, payload []byte) (*request, error) {
	m, err := message.Parse(bytes.Clone(payload))
	if err != nil {
		return nil, err
	}
	replyTo, _ := m.Text(message.ReplyTo)
	r := &request{Message: m, node: node, replyTo: c.findReplyLink(link.Session(), node, string(replyTo))}
	if r.replyTo == nil {
		return nil, fault.NotAllowed.Errorf("there is no link to answer on; attach a receiver to %s first", node)
	}
	return r, c.beginRequest(len(payload))
}

func (c *connection) answer(r *request, work func() response) {
	if r.node.Management {
		c.running <- struct{}{}
		defer func() { <-c.running }()
	}
	r.replyTo.send(r.Field(message.ID), work())
}

type backlog struct{ requests, bytes int }

func (c *connection) beginRequest(size int) error {
	limit := maxPending
	if !c.caller.Authenticated() {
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

func (c *connection) endRequest(size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = backlog{c.pending.requests - 1, c.pending.bytes - size}
}
