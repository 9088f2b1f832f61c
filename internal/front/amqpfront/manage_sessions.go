package amqpfront

import (
	"context"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
)

const (
	sessionState = "session-state"
	// everySession is the earliest time that is taken to mean "whenever updated":
	// SDKs send the end of the year 9999, each rounded its own way.
	everySession = 253402214400000
)

// sessionID returns the session that a request is about, if any. The Go SDK
// leaves it to be inferred from the link that the request names.
func (c *call) sessionID() *string {
	if id := c.OptionalText("session-id"); id != nil {
		return id
	}
	if r := c.findSession(nil); r != nil {
		id, _, _ := r.source.Session()
		return &id
	}
	return nil
}

func (c *call) findSession(id *string) *receiver {
	return c.conn.findSession(c.request.Node, c.request.Property("associated-link-name"), id)
}

// heldSession returns the receiver that holds the request's session, or sets the call's error.
func (c *call) heldSession() *namespace.Receiver {
	id := c.sessionID()
	if c.Require(id != nil, "session-id", "a string"); c.Err != nil {
		return nil
	}
	r := c.findSession(id)
	if r == nil {
		c.Err = fault.SessionLockLost.Errorf("this connection does not hold the lock on session %q; accept the session again", *id)
		return nil
	}
	c.Err = r.source.Check()
	return r.source
}

func renewSession(_ context.Context, c *call) (codec.Map, error) {
	session := c.heldSession()
	if c.Err != nil {
		return nil, c.Err
	}
	lockedUntil, err := session.RenewSession()
	return single("expiration", lockedUntil), err
}

func getSessionState(ctx context.Context, c *call) (codec.Map, error) {
	session := c.heldSession()
	if c.Err != nil {
		return nil, c.Err
	}
	state, err := session.SessionState(ctx)
	if state == nil {
		return single(sessionState, nil), err
	}
	return single(sessionState, state), err
}

func setSessionState(ctx context.Context, c *call) (codec.Map, error) {
	value := c.Items.Get(sessionState)
	state, isBinary := value.Binary()
	c.Require(isBinary || value.IsNull(), sessionState, "binary or null")
	session := c.heldSession()
	if c.Err != nil {
		return nil, c.Err
	}
	if len(state) == 0 {
		state = nil // the Go SDK can only clear the state by sending it empty
	}
	return nil, c.change(
		func() error { return session.SetSessionState(ctx, state) },
		func(t *transaction) error { return t.SetSessionState(session, state) })
}

func listSessions(_ context.Context, c *call) (codec.Map, error) {
	updatedAfter, skip, top := c.Time("last-updated-time"), c.Count("skip"), c.Count("top")
	if c.Err != nil {
		return nil, c.Err
	}
	if updatedAfter.UnixMilli() >= everySession {
		updatedAfter = time.Time{}
	}
	ids, err := c.node.Sessions(updatedAfter, skip, top)
	if len(ids) == 0 {
		return noContent, err
	}
	return codec.Map{{Key: "sessions-ids", Value: arrayOf(ids)}, {Key: "skip", Value: int32(skip + len(ids))}}, err
}
