package amqpfront

import (
	"net/http"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	cbsAddress      = "$cbs"
	opPutToken      = "put-token"
	maxTokenRequest = 64 << 10
	// lapseGrace is how long a connection outlives its last credential.
	lapseGrace = 20 * time.Second
)

func (c *connection) authenticate(credentials amqp.Credentials) error {
	name, secret, isPlain := credentials.Plain()
	if !isPlain {
		return nil
	}
	if err := c.caller.AddKey(name, sas.Secret(secret)); err != nil {
		c.server.metrics.refusals.WithLabelValues(string(fault.Of(err))).Inc()
		return err
	}
	c.trust(time.Time{})
	return nil
}

// attachCBS allows one link for tokens at a time, as Service Bus does. SDKs take
// the refusal to mean that they have lost track of a link, and reconnect.
func (c *connection) attachCBS(link *amqp.Link, address entity.Address) error {
	if c.cbs != nil && c.cbs.Context().Err() == nil {
		return fault.NotAllowed.Errorf("the connection has a link to %s already", cbsAddress)
	}
	c.cbs = link
	c.attachRequests(link, address, maxTokenRequest, c.putToken)
	return nil
}

// putToken takes effect before the next frame is read, as a client may attach
// without waiting for the answer.
func (c *connection) putToken(r *request) func() response {
	answer, err := c.addToken(r)
	if err != nil {
		answer = c.server.failure(err)
	}
	return func() response { return answer }
}

func (c *connection) addToken(r *request) (response, error) {
	if r.operation() != opPutToken {
		return response{}, fault.NotImplemented.Errorf("%s has no operation %q", cbsAddress, r.operation())
	}
	c.server.metrics.requests.WithLabelValues(opPutToken).Inc()
	token, isText := r.Value().Text()
	if !isText {
		return response{}, fault.BadArgument.Errorf("the body of %s must be the token, as a string", opPutToken)
	}
	audience := r.property("name")
	add := c.caller.AddToken
	if parking, _ := r.Application.Get(stream.TokenParking).Bool(); parking {
		add = c.caller.AddParkingToken
	}
	info, err := add(audience, sas.Secret(token))
	if err != nil {
		return response{}, err
	}
	c.trust(info.Expires)
	answer := response{status: http.StatusAccepted}
	if info.Namespace == "" {
		return answer, nil
	}
	// Service Bus reports a missing entity this early. A token that may park names a partner's.
	if path := entity.ParseAddress(audience).Path; path != "" && len(info.Partners) == 0 {
		if _, err := c.server.namespace.Operator().Describe(path); err != nil {
			answer = c.server.failure(err)
		}
	}
	answer.properties = append(answer.properties,
		codec.Pair{Key: stream.TokenNamespace, Value: info.Namespace},
		codec.Pair{Key: stream.TokenPartners, Value: strings.Join(info.Partners, ",")},
		codec.Pair{Key: stream.TokenTransferQueues, Value: int32(info.TransferQueues)})
	return answer, nil
}

// trust follows each credential that is accepted. A key has no expiry.
func (c *connection) trust(expires time.Time) {
	c.wire.Trust()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trusted, c.lapsed = true, time.Time{}
	if !expires.IsZero() && (c.reviewAt.IsZero() || expires.Before(c.reviewAt)) {
		c.setReview(expires)
	}
}

func (c *connection) setReview(at time.Time) {
	if c.review != nil {
		c.review.Stop()
	}
	if c.reviewAt = at; !at.IsZero() && !c.closing {
		c.review = time.AfterFunc(time.Until(at), c.recheck)
	}
}

// scheduleReview sets the timer for the next token's expiry, and closes a
// connection that has gone too long with no credential that works.
func (c *connection) scheduleReview() {
	next := c.caller.NextExpiry()
	if c.caller.Credited() {
		c.lapsed = time.Time{}
	} else {
		if c.lapsed.IsZero() {
			c.lapsed = time.Now()
		}
		if next = c.lapsed.Add(lapseGrace); !time.Now().Before(next) {
			c.wire.Close(amqp.Errorf(amqp.ConnectionForced, "the connection's last credential expired or was revoked %v ago", lapseGrace))
			return
		}
	}
	c.setReview(next)
}

// recheck ends each link whose right, or whose entity, has gone.
func (c *connection) recheck() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trusted {
		c.scheduleReview() // first, so that a token which expires during the pass brings another
	}
	for link, check := range c.guarded {
		c.enforce(link, check)
	}
}

func (c *connection) enforce(link *amqp.Link, check func() error) {
	if link.Context().Err() != nil {
		return
	}
	if err := check(); err != nil {
		link.Detach(c.server.eviction(err))
	}
}

// guard keeps a link under review until [connection.unguard].
func (c *connection) guard(link *amqp.Link, check func() error) {
	c.server.metrics.links.Inc()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.guarded[link] = check
	c.enforce(link, check) // the right may have gone since the link was opened
}

func (c *connection) unguard(link *amqp.Link) {
	c.server.metrics.links.Dec()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.guarded, link)
}
