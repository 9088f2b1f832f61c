package amqpfront

import (
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/namespace"
)

// connection is one client's. Its lock may be held while calling the engine or
// the namespace, neither of which calls back under a lock of its own.
type connection struct {
	*dialect.Conn
	server *Server
	caller *namespace.Caller

	mu           sync.Mutex
	closing      bool
	guarded      map[*amqp.Link]func() error // entity links, each with the check of its right to go on
	sessions     map[string]*receiver        // session receivers, by link name
	transactions map[string]*transaction     // nil until there is one

	trusted  bool // it has shown a credential
	review   *time.Timer
	reviewAt time.Time
	lapsed   time.Time // since when it has had no credential that works
}

func (s *Server) accept(conn *dialect.Conn) dialect.Handler {
	c := &connection{
		Conn: conn, server: s, caller: s.namespace.NewCaller(),
		guarded: map[*amqp.Link]func() error{}, sessions: map[string]*receiver{},
	}
	return dialect.Handler{
		SignIn: c.signIn, Authenticated: c.caller.Authenticated, PutToken: c.putToken, Manage: c.manage,
		AttachSender: c.attachSender, AttachReceiver: c.attachReceiver, AttachCoordinator: c.attachCoordinator,
		Doom: c.doom, Recheck: c.recheck, Finish: c.finish,
	}
}

func (c *connection) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = true
	c.setReview(time.Time{})
}
