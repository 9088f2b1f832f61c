package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// longestWait is a little more than a broker lets any link or request wait.
const longestWait = 70 * time.Second

// home is a connection to the primary for what cannot fail over. It serves one
// credential of one caller, and gets only that caller's tokens, so the broker
// enforces rights and expiry on it just as if the caller had come directly.
type home struct {
	namespace string

	opened  chan struct{} // closed once the next three are set
	err     error
	conn    *amqp.Conn
	session *amqp.Session

	attaching sync.Mutex
	nodes     map[string]*node

	proving sync.Mutex
	proved  map[string]sas.Secret // by audience
}

// homeFor returns a connection on which the caller's credential for path is in force.
func (c *connection) homeFor(ctx context.Context, path string) (*home, error) {
	candidates := c.candidates(path)
	switch {
	case c.key != nil:
		h := c.home("signed in", amqp.Plain(c.key.name, string(c.key.secret)))
		return h, h.await(ctx)
	case len(candidates) == 0:
		return nil, errNoToken
	}
	h := c.home(candidates[0].credential.Holder, anonymous)
	return h, h.prove(ctx, candidates[0])
}

func (c *connection) home(holder string, credentials amqp.Credentials) *home {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.homes[holder]; h != nil && !h.failed() {
		return h
	}
	h := &home{namespace: c.gateway.config.Namespace, opened: make(chan struct{}), nodes: map[string]*node{}, proved: map[string]sas.Secret{}}
	c.homes[holder] = h
	if !c.Spawn(func() { h.keep(c.life, c.gateway.regions, credentials) }) {
		h.err = amqp.ErrClosed
		close(h.opened)
	}
	return h
}

// keep opens the connection, and stays to close it.
func (h *home) keep(life context.Context, r *regions, credentials amqp.Credentials) {
	if h.conn, h.err = r.connect(life, failover.Primary, credentials); h.err != nil {
		close(h.opened)
		return
	}
	defer context.AfterFunc(life, func() { h.conn.Close(nil) })()
	h.session, h.err = h.conn.Begin(life)
	if close(h.opened); h.err != nil {
		h.conn.Close(nil)
	}
	<-h.conn.Done()
}

func (h *home) failed() bool {
	select {
	case <-h.opened:
		return h.err != nil || h.conn.Err() != nil
	default:
		return false
	}
}

func (h *home) await(ctx context.Context) error {
	select {
	case <-h.opened:
		return fromHome(h.err)
	case <-ctx.Done():
		return fromHome(ctx.Err())
	}
}

// prove puts a token, unless it has been put already.
func (h *home) prove(ctx context.Context, g *grant) error {
	if err := h.await(ctx); err != nil {
		return err
	}
	h.proving.Lock()
	defer h.proving.Unlock()
	if h.proved[g.path] == g.token {
		return nil
	}
	kind := "servicebus.windows.net:sastoken"
	if identity.IsJWT(g.token) {
		kind = "jwt"
	}
	request := message.Message{Body: message.ValueBody(string(g.token))}
	reply, err := h.call(ctx, dialect.CBS, "", request.Edited(message.Edits("").SetProperties(codec.Map{
		{Key: "operation", Value: dialect.OpPutToken}, {Key: "type", Value: kind}, {Key: "name", Value: "sb://gateway/" + g.path},
	})))
	if err != nil {
		return err
	}
	serves, _ := reply.Application.Get(stream.TokenNamespace).Text()
	if err := (remote.Facts{Namespace: string(serves)}).Expect(h.namespace); err != nil {
		return err
	}
	status, _ := codec.Integer(reply.Application.Get("status-code").Decode())
	description, _ := reply.Application.Get("status-description").Text()
	switch status {
	case http.StatusOK, http.StatusAccepted, http.StatusNotFound: // the link or request will meet the last itself
		h.proved[g.path] = g.token
		return nil
	case http.StatusUnauthorized:
		return fault.Unauthorized.Errorf("%s", description)
	}
	return fault.Busy.Errorf("the home region could not check the token: %s", description)
}
