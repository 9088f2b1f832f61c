package amqpfront

import (
	"context"
	"net/http"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/stream"
)

const longestRequest = time.Minute

// noContent is an operation's way to answer 204, which is how SDKs learn that a listing is empty.
var noContent = codec.Map{}

// An operation returns the body of its answer: nil if it needs none, or [noContent].
type operation func(ctx context.Context, c *call) (codec.Map, error)

var operations = map[string]operation{
	"com.microsoft:renew-lock":                 renewLocks,
	"com.microsoft:peek-message":               peek,
	dialect.OpSchedule:                         schedule,
	dialect.OpCancel:                           cancelScheduled,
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

// transactional holds the operations that use [call.change]. Within a transaction they never wait.
var transactional = map[string]bool{
	dialect.OpSchedule: true, dialect.OpCancel: true, "com.microsoft:update-disposition": true, "com.microsoft:set-session-state": true,
}

// call is one management request being served.
type call struct {
	*dialect.Arguments
	conn    *connection
	request *dialect.Request
	node    namespace.Node
}

func (c *connection) manage(r *dialect.Request) func() dialect.Response {
	work := func() dialect.Response {
		switch body, err := c.perform(r); {
		case err != nil:
			c.doom(r.Transaction, err)
			return c.server.Failure(err)
		case body != nil && len(body) == 0:
			return dialect.Response{Status: http.StatusNoContent}
		default:
			return dialect.Response{Status: http.StatusOK, Body: body}
		}
	}
	if r.Transaction == "" || !transactional[r.Operation()] {
		return work
	}
	answer := work() // before the next frame is read, as that may be the commit
	return func() dialect.Response { return answer }
}

func (c *connection) perform(r *dialect.Request) (codec.Map, error) {
	name := r.Operation()
	perform, known := operations[name]
	if !known {
		return nil, fault.NotImplemented.Errorf("there is no management operation %q", name)
	}
	c.server.metrics.requests.WithLabelValues(name).Inc()
	if !c.caller.Authenticated() { // before any work is spent on the body
		return nil, fault.Unauthorized.Errorf("the connection has no valid credential; put a token to %s first", dialect.CBS)
	}
	arguments, err := r.Arguments()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout(r))
	defer cancel()
	return perform(ctx, &call{Arguments: arguments, conn: c, request: r, node: c.caller.Node(r.Node)})
}

// change makes a change at once, or adds it to the request's transaction. Other
// operations, receiving and renewing among them, are never part of one.
func (c *call) change(alone func() error, within func(*transaction) error) error {
	if c.request.Transaction == "" {
		return alone()
	}
	return c.conn.within(c.request.Transaction, within)
}

func requestTimeout(r *dialect.Request) time.Duration {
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
