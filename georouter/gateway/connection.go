package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// maxGrants leaves room for a token on every entity and its management node.
const maxGrants = 4 * entity.MaxEntities

// connection is one caller's.
type connection struct {
	*dialect.Conn
	gateway *Gateway
	life    context.Context
	end     context.CancelFunc
	// key is what the caller signed in with, if anything. It is set before the first link.
	key          *key
	transactions transactions

	mu      sync.Mutex
	grants  map[string]*grant // by folded audience
	latest  *grant
	checked chan struct{} // closed once every token put so far has been judged
	senders map[*sender]struct{}
	homes   map[string]*home // by the holder of their credential
	lapse   *time.Timer
	lapseAt time.Time
}

type key struct {
	name   string
	secret sas.Secret
}

func (g *Gateway) accept(conn *dialect.Conn) dialect.Handler {
	c := &connection{
		Conn: conn, gateway: g, checked: make(chan struct{}),
		grants: map[string]*grant{}, senders: map[*sender]struct{}{}, homes: map[string]*home{},
	}
	close(c.checked)
	c.life, c.end = context.WithCancel(context.Background())
	c.transactions.inOrder.spawn = c.Spawn
	return dialect.Handler{
		SignIn: c.signIn, Authenticated: c.authenticated, PutToken: c.putToken, Manage: c.manage,
		AttachSender: c.attachSender, AttachReceiver: c.attachReceiver, AttachCoordinator: c.attachCoordinator,
		Doom: c.transactions.doom, Finish: c.finish,
	}
}

func (c *connection) finish() {
	c.end()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lapse != nil {
		c.lapse.Stop()
	}
}

// later answers a link off the reading goroutine, once the tokens that came
// before it have been judged: a client may attach without waiting for them.
func (c *connection) later(link *amqp.Link, attach func(context.Context) error) {
	checked := c.tokensChecked()
	c.Spawn(func() {
		<-checked
		ctx, cancel := c.LongWait(link.Context(), longestWait)
		defer cancel()
		if err := attach(ctx); err != nil && link.Context().Err() == nil {
			link.Detach(c.gateway.amqp.Refusal(err))
		}
	})
}

func (c *connection) tokensChecked() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checked
}

func (c *connection) signIn(name string, secret sas.Secret) error {
	if err := c.gateway.verifier.key(c.gateway.amqp.Stopping, amqp.Plain(name, string(secret))); err != nil {
		return err
	}
	c.key = &key{name, secret}
	c.Wire.Trust()
	return nil
}

func (c *connection) authenticated() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.key != nil || c.latest != nil
}

// putToken judges tokens side by side, and records them in the order they came.
func (c *connection) putToken(r *dialect.Request) func() dialect.Response {
	done := make(chan struct{})
	c.mu.Lock()
	earlier := c.checked
	c.checked = done
	c.mu.Unlock()
	return func() dialect.Response {
		g, err := c.verify(r)
		if <-earlier; err == nil {
			err = c.record(g)
		}
		if close(done); err != nil {
			return c.gateway.amqp.Failure(err)
		}
		c.passOn(g)
		return dialect.Response{Status: http.StatusAccepted}
	}
}

func (c *connection) verify(r *dialect.Request) (*grant, error) {
	audience, token, err := r.Token()
	if err != nil {
		return nil, err
	}
	return c.gateway.verifier.token(c.life, entity.PathOf(audience), token)
}

func (c *connection) record(g *grant) error {
	c.Wire.Trust()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.grants[g.path] == nil && len(c.grants) >= maxGrants {
		return fault.QuotaExceeded.Errorf("this connection has tokens for %d resources, which is the limit", maxGrants)
	}
	c.grants[g.path], c.latest = g, g
	if c.key == nil && c.life.Err() == nil && g.expires.After(c.lapseAt) {
		if c.lapse != nil {
			c.lapse.Stop()
		}
		c.lapse, c.lapseAt = time.AfterFunc(time.Until(g.expires.Add(dialect.LapseGrace)), c.CloseLapsed), g.expires
	}
	return nil
}

// passOn gives a renewed token to the links that live by its forerunner.
func (c *connection) passOn(g *grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s := range c.senders {
		if s.livesBy(g.path) {
			c.Spawn(s.renew)
		}
	}
	if h := c.homes[g.credential.Holder]; h != nil {
		// If this fails, the broker ends the links when the old token runs out.
		c.Spawn(func() { _ = h.prove(c.life, g) })
	}
}
