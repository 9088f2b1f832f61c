package amqpfront

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"net/http"
	"slices"
	"sync"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

const (
	requestWindow = 1024
	// A connection's unanswered requests, past which it is told to try later.
	maxPending      = 4096
	maxPendingBytes = 256 << 20
	// maxRunning bounds the management answers in memory at once; other requests wait their turn.
	maxRunning = 128
)

// request is a message to $cbs or $management.
type request struct {
	message.Message
	node    entity.Address
	replyTo *replyLink
}

func (r *request) property(name string) string {
	text, _ := r.Application.Get(name).Text()
	return string(text)
}

func (r *request) operation() string { return r.property("operation") }

// service looks at a request on the connection's reading goroutine, and
// returns the work of answering it, which gets a goroutine of its own.
type service func(*request) func() response

type response struct {
	status      int
	description string
	properties  codec.Map
	body        codec.Map
}

func (s *Server) failure(err error) response {
	condition := s.condition(err)
	return response{status: condition.Status(), description: err.Error(), properties: codec.Map{
		{Key: "errorCondition", Value: codec.Symbol(condition)}, {Key: "error-condition", Value: codec.Symbol(condition)},
	}}
}

// encode spells the status both ways, as SDKs differ on which node uses which.
func (a response) encode(requestID codec.Raw) (head, body []byte) {
	var m message.Message
	for range message.CorrelationID {
		m.Properties = codec.AppendNull(m.Properties)
	}
	m.Properties = codec.AppendRaw(m.Properties, requestID)
	description := cmp.Or(a.description, http.StatusText(a.status))
	for _, p := range append(codec.Map{
		{Key: "statusCode", Value: int32(a.status)}, {Key: "statusDescription", Value: description},
		{Key: "status-code", Value: int32(a.status)}, {Key: "status-description", Value: description},
	}, a.properties...) {
		m.Application = codec.Append(codec.Append(m.Application, p.Key), p.Value)
	}
	if a.body == nil {
		return m.Append(nil), message.ValueBody(nil)
	}
	return m.Append(nil), message.ValueBody(a.body)
}

// replyLink is a link on which the client receives answers.
type replyLink struct {
	link *amqp.Link
	node string

	mu   sync.Mutex // one answer at a time
	sent uint64
}

func (c *connection) attachReplies(link *amqp.Link, node entity.Address) {
	r, session := &replyLink{link: link, node: entity.Fold(node.String())}, link.Session()
	c.mu.Lock()
	defer c.mu.Unlock()
	if link.Accept(link.Peer().Answer(), amqp.Handler{OnEnd: func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.replies[session] = slices.DeleteFunc(c.replies[session], func(other *replyLink) bool { return other == r })
		if len(c.replies[session]) == 0 {
			delete(c.replies, session)
		}
	}}) == nil {
		c.replies[session] = slices.Insert(c.replies[session], 0, r)
	}
}

func (r *replyLink) send(requestID codec.Raw, answer response) {
	var m amqp.Message
	m.Head, m.Body = answer.encode(requestID)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent++
	binary.BigEndian.PutUint64(m.Tag[:], r.sent)
	_ = r.link.Send(&m) // if the link has gone, nobody is left to tell
}

// findReplyLink takes reply-to as a target address or a link name. Failing
// that, the answer goes to the same node's newest link on the same session.
func (c *connection) findReplyLink(session *amqp.Session, node entity.Address, replyTo string) *replyLink {
	named := func(r *replyLink) bool {
		peer := r.link.Peer()
		return replyTo != "" && (peer.Name == replyTo || peer.Target != nil && peer.Target.Address == replyTo)
	}
	sameNode := func(r *replyLink) bool { return r.node == entity.Fold(node.String()) }
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, matches := range [...]func(*replyLink) bool{named, sameNode} {
		if i := slices.IndexFunc(c.replies[session], matches); i >= 0 {
			return c.replies[session][i]
		}
	}
	for _, links := range c.replies {
		if i := slices.IndexFunc(links, named); i >= 0 {
			return links[i]
		}
	}
	return nil
}

// attachRequests accepts any such link: rights are checked for each request.
func (c *connection) attachRequests(link *amqp.Link, node entity.Address, maxSize uint64, serve service) {
	answer := link.Peer().Answer()
	answer.MaxMessageSize = maxSize
	_ = link.Accept(answer, amqp.Handler{ // a link that has gone leaves nothing to undo
		Window: requestWindow,
		OnMessage: func(d amqp.Delivery, _ uint32, payload []byte) {
			r, err := c.readRequest(link, node, payload)
			if err != nil {
				c.server.settle(d, err)
				return
			}
			work, size := serve(r), len(payload)
			accepted := make(chan struct{})
			c.spawn(func() {
				defer c.addPending(-1, -size)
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
	if !c.addPending(1, len(payload)) {
		return nil, fault.Busy.Errorf("the connection has too many unanswered requests (limits: %d, and %d bytes)", maxPending, maxPendingBytes)
	}
	return r, nil
}

func (c *connection) answer(r *request, work func() response) {
	if r.node.Management {
		c.running <- struct{}{}
		defer func() { <-c.running }()
	}
	r.replyTo.send(r.Field(message.ID), work())
}

type backlog struct{ requests, bytes int }

func (c *connection) addPending(requests, size int) (fits bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := backlog{c.pending.requests + requests, c.pending.bytes + size}
	if next.requests > maxPending || next.bytes > maxPendingBytes {
		return false
	}
	c.pending = next
	return true
}
