package amqpfront

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
)

// Only PLAIN grants rights; after the others, a client puts tokens to $cbs.
var mechanisms = []string{"MSSBCBS", "PLAIN", "ANONYMOUS", "EXTERNAL"}

// connection is one client's. Its lock may be held while calling the engine or
// the namespace, neither of which calls back under a lock of its own.
type connection struct {
	server *Server
	wire   *amqp.Conn
	caller *namespace.Caller
	cbs    *amqp.Link // belongs to the reading goroutine

	workers sync.WaitGroup
	running chan struct{} // a slot for each management request being served

	mu           sync.Mutex
	closing      bool
	guarded      map[*amqp.Link]func() error // entity links, each with the check of its right to go on
	sessions     map[string]*receiver        // session receivers, by link name
	replies      map[*amqp.Session][]*replyLink
	pending      backlog
	transactions map[string]*transaction // nil until there is one

	trusted  bool // it has shown a credential
	review   *time.Timer
	reviewAt time.Time
	lapsed   time.Time // since when it has had no credential that works
}

func newConnection(s *Server, socket net.Conn) *connection {
	c := &connection{
		server: s, caller: s.namespace.NewCaller(), running: make(chan struct{}, maxRunning),
		guarded: map[*amqp.Link]func() error{}, sessions: map[string]*receiver{}, replies: map[*amqp.Session][]*replyLink{},
	}
	c.wire = amqp.NewServer(socket, amqp.Config{
		Mechanisms: mechanisms, Authenticate: c.authenticate, OnAttach: c.attach,
		OnRefused: func(transaction string, reason *amqp.Error) { c.doom(transaction, reason) },
	})
	return c
}

func (c *connection) serve() error {
	defer c.finish()
	return c.wire.Serve()
}

// finish waits for the connection's goroutines, and lets no more start.
func (c *connection) finish() {
	c.mu.Lock()
	c.closing = true
	c.setReview(time.Time{})
	c.mu.Unlock()
	c.workers.Wait()
}

// spawn runs work on a goroutine that the connection waits for, unless it is closing.
func (c *connection) spawn(work func()) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing {
		c.workers.Go(work)
	}
	return !c.closing
}

func (c *connection) shutdown(grace context.Context) {
	hangUp := func() { c.wire.Close(amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")) }
	defer context.AfterFunc(grace, hangUp)()
	select {
	case <-c.wire.Quiesce():
	case <-c.wire.Done():
	}
	c.finish()
	hangUp()
}

// longWait bounds a wait that a shutdown should cut short rather than sit out.
func (c *connection) longWait(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(parent, timeout)
	stop := context.AfterFunc(c.server.stopping, cancel)
	return ctx, func() { stop(); cancel() }
}

func (c *connection) attach(link *amqp.Link) {
	if err := c.route(link); err != nil {
		link.Detach(c.server.refusal(err))
	}
}

func (c *connection) route(link *amqp.Link) error {
	node, clientSends := link.Peer().Node(), link.Peer().Role == amqp.Sender
	switch {
	case node != nil && node.Coordinator && clientSends:
		c.attachCoordinator(link)
		return nil
	case node == nil || node.Address == "":
		return fault.NotAllowed.Errorf("the link has no address; attach it to a queue, topic or subscription")
	}
	address := entity.ParseAddress(node.Address)
	isCBS := strings.EqualFold(address.String(), cbsAddress)
	switch {
	case (isCBS || address.Management) && !clientSends:
		c.attachReplies(link, address)
	case isCBS:
		return c.attachCBS(link, address)
	case address.Management:
		c.attachRequests(link, address, maxManagementRequest, c.manage)
	case clientSends:
		return c.attachSender(link, address)
	default:
		return c.attachReceiver(link, address)
	}
	return nil
}
