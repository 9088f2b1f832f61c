package dialect

import (
	"cmp"
	"encoding/binary"
	"net/http"
	"slices"
	"sync"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
)

// Response is the answer to a [Request].
type Response struct {
	Status      int
	Description string
	Properties  codec.Map
	Body        codec.Map
	// Relayed, if set, is another server's answer, and stands in for the rest.
	Relayed *message.Message
}

// Failure is the answer that refuses a request.
func (s *Server) Failure(err error) Response {
	condition := s.condition(err)
	return Response{Status: condition.Status(), Description: err.Error(), Properties: codec.Map{
		{Key: "errorCondition", Value: codec.Symbol(condition)}, {Key: "error-condition", Value: codec.Symbol(condition)},
	}}
}

// encode spells the status both ways, as SDKs differ on which node uses which.
func (a Response) encode(requestID codec.Raw) (head, body []byte) {
	if a.Relayed != nil {
		m := a.Relayed.Edited(message.Edits("").SetField(message.CorrelationID, requestID))
		body, m.Body = m.Body, nil
		return m.Append(nil), body
	}
	var m message.Message
	for range message.CorrelationID {
		m.Properties = codec.AppendNull(m.Properties)
	}
	m.Properties = codec.AppendRaw(m.Properties, requestID)
	description := cmp.Or(a.Description, http.StatusText(a.Status))
	for _, p := range append(codec.Map{
		{Key: "statusCode", Value: int32(a.Status)}, {Key: "statusDescription", Value: description},
		{Key: "status-code", Value: int32(a.Status)}, {Key: "status-description", Value: description},
	}, a.Properties...) {
		m.Application = codec.Append(codec.Append(m.Application, p.Key), p.Value)
	}
	if a.Body == nil {
		return m.Append(nil), message.ValueBody(nil)
	}
	return m.Append(nil), message.ValueBody(a.Body)
}

// replyLink is a link on which the client receives answers.
type replyLink struct {
	link *amqp.Link
	node string

	mu   sync.Mutex // one answer at a time
	sent uint64
}

func (c *Conn) attachReplies(link *amqp.Link, node entity.Address) {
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

func (r *replyLink) send(requestID codec.Raw, answer Response) {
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
func (c *Conn) findReplyLink(session *amqp.Session, node entity.Address, replyTo string) *replyLink {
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
