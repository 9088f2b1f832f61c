package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

const replyCredit = 256

// Reply is a successful answer from a management node.
type Reply struct {
	Status     int
	Properties map[string]any
	Body       map[string]any
}

// Request runs an operation on the management node of the entity at path, or
// on the namespace's for "". It waits as long as ctx lasts, and gives the
// broker nine tenths of that time, so that a long poll ends with an answer.
func (c *Conn) Request(ctx context.Context, path, operation string, body map[string]any) (Reply, error) {
	return c.RequestFor(ctx, "", path, operation, body)
}

// RequestFor is [Conn.Request] on behalf of the named link, whose session the
// operation then applies to.
func (c *Conn) RequestFor(ctx context.Context, link, path, operation string, body map[string]any) (Reply, error) {
	properties := map[string]any{"operation": operation}
	if link != "" {
		properties["associated-link-name"] = link
	}
	if deadline, ok := ctx.Deadline(); ok {
		timeout := min(max(time.Until(deadline), 0), time.Hour) * 9 / 10
		properties["com.microsoft:server-timeout"] = uint32(timeout.Milliseconds())
	}
	return c.exchange(ctx, managementAddress(path), &amqp.Message{ApplicationProperties: properties, Value: body})
}

func managementAddress(path string) string {
	return entity.Address{Path: path, Management: true}.String()
}

// node is the pair of links that carries requests to one address.
type node struct {
	session  *amqp.Session
	requests *amqp.Sender
	replyTo  string
	failed   chan struct{}
	err      error // set before failed is closed
	waiting  sync.Map
}

func (c *Conn) exchange(ctx context.Context, address string, request *amqp.Message) (Reply, error) {
	id, replies := rand.Text(), make(chan *amqp.Message, 1)
	n, err := call(ctx, c, "attach to "+address, func() (*node, error) { return c.node(address) }, nil)
	if err != nil {
		return Reply{}, err
	}
	n.waiting.Store(id, replies)
	defer n.waiting.Delete(id)
	request.Properties = &amqp.MessageProperties{MessageID: id, ReplyTo: &n.replyTo}
	refused := make(chan error, 1)
	c.spawn(func() {
		if err := n.requests.Send(c.life, request, nil); err != nil {
			refused <- c.explain(err)
		}
	})
	select {
	case reply := <-replies:
		return readReply(reply)
	case err := <-refused:
		if fault.Of(err) == fault.Detached {
			c.EndSession(n.session)
		}
		return Reply{}, err
	case <-n.failed:
		return Reply{}, n.err
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	}
}

// node returns the links to address, attaching them on first use.
func (c *Conn) node(address string) (*node, error) {
	attached, err, _ := c.attaching.Do(address, func() (any, error) {
		c.mu.Lock()
		n := c.nodes[address]
		c.mu.Unlock()
		if n != nil {
			return n, nil
		}
		return c.attachNode(address)
	})
	n, _ := attached.(*node)
	return n, err
}

func (c *Conn) attachNode(address string) (*node, error) {
	session, err := c.amqp.NewSession(c.life, nil)
	if err != nil {
		return nil, err
	}
	n := &node{session: session, replyTo: rand.Text(), failed: make(chan struct{})}
	var replies *amqp.Receiver
	if n.requests, err = session.NewSender(c.life, address, nil); err == nil {
		replies, err = session.NewReceiver(c.life, address, &amqp.ReceiverOptions{
			TargetAddress:             n.replyTo,
			Credit:                    replyCredit,
			RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr(),
		})
	}
	if err != nil {
		c.EndSession(session)
		return nil, err
	}
	c.mu.Lock()
	c.nodes[address] = n
	c.mu.Unlock()
	c.tasks.Go(func() { // the calling task keeps Close waiting
		n.err = c.explain(n.dispatch(c.life, replies))
		c.mu.Lock()
		delete(c.nodes, address)
		c.mu.Unlock()
		close(n.failed)
		c.EndSession(session)
	})
	return n, nil
}

func (n *node) dispatch(ctx context.Context, replies *amqp.Receiver) error {
	for {
		reply, err := replies.Receive(ctx, nil)
		if err != nil {
			return err
		}
		if reply.Properties == nil {
			continue
		}
		id, _ := reply.Properties.CorrelationID.(string)
		waiter, _ := n.waiting.LoadAndDelete(id)
		if replies, ok := waiter.(chan *amqp.Message); ok {
			replies <- reply
		}
	}
}

// conditions stands in where an answer has only a status, as on $cbs.
var conditions = map[int64]fault.Condition{
	http.StatusBadRequest:         fault.BadArgument,
	http.StatusUnauthorized:       fault.Unauthorized,
	http.StatusForbidden:          fault.QuotaExceeded,
	http.StatusNotFound:           fault.NotFound,
	http.StatusRequestTimeout:     fault.Timeout,
	http.StatusNotImplemented:     fault.NotImplemented,
	http.StatusServiceUnavailable: fault.Busy,
}

func readReply(m *amqp.Message) (Reply, error) {
	// $management spells these keys one way and $cbs another.
	field := func(camel, hyphenated string) any {
		if value, ok := m.ApplicationProperties[camel]; ok {
			return value
		}
		return m.ApplicationProperties[hyphenated]
	}
	status, _ := codec.Integer(field("statusCode", "status-code"))
	if status >= http.StatusOK && status < http.StatusMultipleChoices {
		body, _ := m.Value.(map[string]any)
		return Reply{int(status), m.ApplicationProperties, body}, nil
	}
	condition, _ := field("errorCondition", "error-condition").(string)
	text, _ := field("statusDescription", "status-description").(string)
	return Reply{}, &fault.Error{
		Condition: cmp.Or(fault.Condition(condition), conditions[status], fault.Internal),
		Text:      cmp.Or(text, fmt.Sprintf("the broker answered with status %d", status)),
	}
}
