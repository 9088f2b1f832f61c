package amqpfront

import (
	"context"
	"net/http"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// maxManagementRequest has room to schedule the largest message.
	maxManagementRequest = 101 << 20
	longestRequest       = time.Minute
)

// noContent is an operation's way to answer 204, which is how SDKs learn that a listing is empty.
var noContent = codec.Map{}

// An operation returns the body of its answer: nil if it needs none, or [noContent].
type operation func(ctx context.Context, c *call) (codec.Map, error)

var operations = map[string]operation{
	"com.microsoft:renew-lock":                 renewLocks,
	"com.microsoft:peek-message":               peek,
	"com.microsoft:schedule-message":           schedule,
	"com.microsoft:cancel-scheduled-message":   cancelScheduled,
	"com.microsoft:receive-by-sequence-number": receiveDeferred,
	"com.microsoft:update-disposition":         updateDisposition,
	"com.microsoft:batch-delete-messages":      deleteBatch,
	"com.microsoft:renew-session-lock":         renewSession,
	"com.microsoft:get-session-state":          getSessionState,
	"com.microsoft:set-session-state":          setSessionState,
	"com.microsoft:get-message-sessions":       listSessions,
	"com.microsoft:add-rule":                   addRule,
	"com.microsoft:remove-rule":                removeRule,
	"com.microsoft:enumerate-rules":            listRules,
	stream.OpResolveHandles:                    resolveHandles,
	stream.OpBacklog:                           describeBacklog,
	stream.OpSyncCatalog:                       syncCatalog,
}

// call is one management request being served.
type call struct {
	*arguments
	conn    *connection
	request *request
	node    namespace.Node
}

func (c *connection) manage(r *request) func() response {
	return func() response {
		switch body, err := c.perform(r); {
		case err != nil:
			c.doom(r.transaction, err)
			return c.server.failure(err)
		case body != nil && len(body) == 0:
			return response{status: http.StatusNoContent}
		default:
			return response{status: http.StatusOK, body: body}
		}
	}
}

func (c *connection) perform(r *request) (codec.Map, error) {
	name := r.operation()
	perform, known := operations[name]
	if !known {
		return nil, fault.NotImplemented.Errorf("there is no management operation %q", name)
	}
	c.server.metrics.requests.WithLabelValues(name).Inc()
	if !c.caller.Authenticated() { // before any work is spent on the body
		return nil, fault.Unauthorized.Errorf("the connection has no valid credential; put a token to %s first", cbsAddress)
	}
	body, isMap := r.Value().Map()
	if !isMap && !r.Value().IsNull() {
		return nil, fault.BadArgument.Errorf("the body of %s must be a map", name)
	}
	ctx, cancel := context.WithTimeout(r.replyTo.link.Context(), r.timeout())
	defer cancel()
	return perform(ctx, &call{arguments: &arguments{items: body}, conn: c, request: r, node: c.caller.Node(r.node)})
}

// change makes a change at once, or adds it to the request's transaction. Other
// operations, receiving and renewing among them, are never part of one.
func (c *call) change(alone func() error, within func(*transaction) error) error {
	if c.request.transaction == "" {
		return alone()
	}
	return c.conn.within(c.request.transaction, within)
}

func (r *request) timeout() time.Duration {
	value := r.Application.Get("com.microsoft:server-timeout")
	if value.IsNull() {
		value = r.Application.Get("server-timeout")
	}
	return timeoutOf(value.Decode(), longestRequest)
}

func single(key string, value any) codec.Map { return codec.Map{{Key: key, Value: value}} }

// listing answers with a list, which the Go SDK tells apart from an array.
func listing[T any](key string, values []T, describe func(*T) codec.Map) codec.Map {
	list := make([]any, len(values))
	for i := range values {
		list[i] = describe(&values[i])
	}
	return single(key, list)
}

func arrayOf[T any](values []T) codec.Array {
	array := make(codec.Array, len(values))
	for i, v := range values {
		array[i] = v
	}
	return array
}
