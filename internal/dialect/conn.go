package dialect

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// Only PLAIN grants rights; after the others, a client puts tokens to $cbs.
var mechanisms = []string{"MSSBCBS", "PLAIN", "ANONYMOUS", "EXTERNAL"}

// Handler is what a server does for one connection. All but Recheck and Finish
// are called on its reading goroutine.
type Handler struct {
	// SignIn judges the key that SASL PLAIN presents.
	SignIn        func(name string, secret sas.Secret) error
	Authenticated func() bool
	// PutToken and Manage serve $cbs and $management.
	PutToken, Manage Service

	// These accept the link, now or later, or return why it is refused. A sender
	// is a link on which the client sends.
	AttachSender, AttachReceiver func(*amqp.Link, entity.Address) error
	AttachCoordinator            func(*amqp.Link)
	// Doom hears that something was refused which a transaction, if one is named,
	// must not commit without.
	Doom func(transaction string, cause error)

	// Recheck serves [Server.Recheck].
	Recheck func()
	// Finish is called, perhaps twice, once no more work will be spawned.
	Finish func()
}

// Conn is one client's connection.
type Conn struct {
	Wire *amqp.Conn

	server  *Server
	handler Handler
	cbs     *amqp.Link // belongs to the reading goroutine
	workers sync.WaitGroup
	running chan struct{} // a slot for each management request being served

	mu      sync.Mutex
	closing bool
	replies map[*amqp.Session][]*replyLink
	pending backlog
}

func newConn(s *Server, socket net.Conn) *Conn {
	c := &Conn{server: s, running: make(chan struct{}, maxRunning), replies: map[*amqp.Session][]*replyLink{}}
	c.Wire = amqp.NewServer(socket, amqp.Config{
		Mechanisms: mechanisms, Authenticate: c.authenticate, OnAttach: c.attach,
		OnRefused: func(transaction string, reason *amqp.Error) { c.handler.Doom(transaction, reason) },
	})
	c.handler = s.accept(c)
	return c
}

func (c *Conn) serve() error {
	defer c.finish()
	return c.Wire.Serve()
}

// finish waits for the connection's goroutines, and lets no more start.
func (c *Conn) finish() {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	c.handler.Finish()
	c.workers.Wait()
}

// Spawn runs work on a goroutine that the connection waits for, unless it is closing.
func (c *Conn) Spawn(work func()) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing {
		c.workers.Go(work)
	}
	return !c.closing
}

func (c *Conn) shutdown(grace context.Context) {
	hangUp := func() { c.Wire.Close(amqp.Errorf(amqp.ConnectionForced, "the %s is shutting down", c.server.name)) }
	defer context.AfterFunc(grace, hangUp)()
	select {
	case <-c.Wire.Quiesce():
	case <-c.Wire.Done():
	}
	c.finish()
	hangUp()
}

// LongWait bounds a wait that a shutdown should cut short rather than sit out.
func (c *Conn) LongWait(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(parent, timeout)
	stop := context.AfterFunc(c.server.Stopping, cancel)
	return ctx, func() { stop(); cancel() }
}

func (c *Conn) authenticate(credentials amqp.Credentials) error {
	name, secret, isPlain := credentials.Plain()
	if !isPlain {
		return nil
	}
	err := c.handler.SignIn(name, sas.Secret(secret))
	if err != nil {
		c.server.refusals.WithLabelValues(string(fault.Of(err))).Inc()
	}
	return err
}

func (c *Conn) attach(link *amqp.Link) {
	if err := c.route(link); err != nil {
		link.Detach(c.server.Refusal(err))
	}
}

func (c *Conn) route(link *amqp.Link) error {
	node, clientSends := link.Peer().Node(), link.Peer().Role == amqp.Sender
	switch {
	case node != nil && node.Coordinator && clientSends:
		c.handler.AttachCoordinator(link)
		return nil
	case node == nil || node.Address == "":
		return fault.NotAllowed.Errorf("the link has no address; attach it to a queue, topic or subscription")
	}
	address := entity.ParseAddress(node.Address)
	isCBS := strings.EqualFold(address.String(), CBS)
	switch {
	case (isCBS || address.Management) && !clientSends:
		c.attachReplies(link, address)
	case isCBS:
		return c.attachCBS(link, address)
	case address.Management:
		c.attachRequests(link, address, maxManagementRequest, c.handler.Manage)
	case clientSends:
		return c.handler.AttachSender(link, address)
	default:
		return c.handler.AttachReceiver(link, address)
	}
	return nil
}

// attachCBS allows one link for tokens at a time, as Service Bus does. SDKs take
// the refusal to mean that they have lost track of a link, and reconnect.
func (c *Conn) attachCBS(link *amqp.Link, address entity.Address) error {
	if c.cbs != nil && c.cbs.Context().Err() == nil {
		return fault.NotAllowed.Errorf("the connection has a link to %s already", CBS)
	}
	c.cbs = link
	c.attachRequests(link, address, maxTokenRequest, c.handler.PutToken)
	return nil
}
