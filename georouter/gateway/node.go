package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"sync"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/message"
)

const replyWindow = 256

// node is the pair of links that carries requests to one address at home.
type node struct {
	requests, replies *amqp.Link
	replyTo           string

	sending sync.Mutex
	waiting sync.Map // of chan reply, by the request's tag, which is its id too
}

type reply struct {
	message message.Message
	err     error
}

// call makes one request, within a transaction unless that is "".
func (h *home) call(ctx context.Context, address, transaction string, request message.Message) (*message.Message, error) {
	n, err := h.node(ctx, address)
	if err != nil {
		return nil, fromHome(err)
	}
	m, replies := amqp.Message{Tag: newTag(), Transaction: transaction}, make(chan reply, 1)
	request = request.Edited(message.Edits("").SetField(message.ID, codec.UUID(m.Tag)).SetField(message.ReplyTo, n.replyTo))
	m.Body, request.Body = request.Body, nil
	m.Head = request.Append(nil)
	n.waiting.Store(m.Tag, replies)
	defer n.waiting.Delete(m.Tag)

	n.sending.Lock()
	err = n.requests.Send(&m)
	n.sending.Unlock()
	if err != nil {
		return nil, fromHome(err)
	}
	select {
	case r := <-replies:
		return &r.message, fromHome(r.err)
	case <-n.replies.Context().Done():
		return nil, fromHome(context.Cause(n.replies.Context()))
	case <-ctx.Done():
		return nil, fromHome(ctx.Err())
	}
}

func newTag() (tag amqp.Tag) {
	_, _ = rand.Read(tag[:]) // documented never to fail
	return tag
}

// node returns the links to address, attaching them on first use.
func (h *home) node(ctx context.Context, address string) (n *node, err error) {
	h.attaching.Lock()
	defer h.attaching.Unlock()
	if n = h.nodes[address]; n != nil {
		if n.requests.Context().Err() == nil && n.replies.Context().Err() == nil {
			return n, nil
		}
		n.requests.Detach(nil)
		n.replies.Detach(nil)
	}
	n = &node{replyTo: rand.Text()}
	there, here := &amqp.Terminus{Address: address}, &amqp.Terminus{Address: n.replyTo}
	n.replies, err = h.session.Attach(ctx,
		amqp.Attach{Name: n.replyTo, Role: amqp.Receiver, SendMode: amqp.SendSettled, Source: there, Target: here},
		amqp.Handler{Window: replyWindow, OnMessage: n.answered})
	if err != nil {
		return nil, err
	}
	n.requests, err = h.session.Attach(ctx,
		amqp.Attach{Name: rand.Text(), Role: amqp.Sender, SendMode: amqp.SendMixed, Source: here, Target: there},
		amqp.Handler{OnOutcome: n.settled})
	if err != nil {
		n.replies.Detach(nil)
		return nil, err
	}
	h.nodes[address] = n
	return n, nil
}

func (n *node) answered(d amqp.Delivery, _ uint32, payload []byte) {
	defer d.Settle(amqp.State{Outcome: amqp.Accepted})
	if m, err := message.Parse(bytes.Clone(payload)); err == nil {
		id, _ := m.Field(message.CorrelationID).Decode().(codec.UUID)
		n.finish(amqp.Tag(id), reply{message: m})
	}
}

func (n *node) settled(d amqp.Delivery, state amqp.State) {
	if d.Settle(amqp.State{}); state.Error != nil {
		n.finish(d.Tag, reply{err: state.Error})
	}
}

func (n *node) finish(tag amqp.Tag, r reply) {
	waiter, _ := n.waiting.LoadAndDelete(tag)
	if replies, ok := waiter.(chan reply); ok {
		replies <- r
	}
}
