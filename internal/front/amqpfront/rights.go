package amqpfront

import (
	"net/http"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

func (c *connection) signIn(name string, secret sas.Secret) error {
	if err := c.caller.AddKey(name, secret); err != nil {
		return err
	}
	c.trust(time.Time{})
	return nil
}

// putToken takes effect before the next frame is read, as a client may attach
// without waiting for the answer.
func (c *connection) putToken(r *dialect.Request) func() dialect.Response {
	answer, err := c.addToken(r)
	if err != nil {
		answer = c.server.Failure(err)
	}
	return func() dialect.Response { return answer }
}

func (c *connection) addToken(r *dialect.Request) (dialect.Response, error) {
	audience, token, err := r.Token()
	if err != nil {
		return dialect.Response{}, err
	}
	c.server.metrics.requests.WithLabelValues(dialect.OpPutToken).Inc()
	add := c.caller.AddToken
	if parking, _ := r.Application.Get(stream.TokenParking).Bool(); parking {
		add = c.caller.AddParkingToken
	}
	info, err := add(audience, token)
	if err != nil {
		return dialect.Response{}, err
	}
	c.trust(info.Expires)
	answer := dialect.Response{Status: http.StatusAccepted}
	if info.Namespace == "" {
		return answer, nil
	}
	// Service Bus reports a missing entity this early. A token that may park names a partner's.
	if path := entity.ParseAddress(audience).Path; path != "" && len(info.Partners) == 0 {
		if _, err := c.server.namespace.Operator().Describe(path); err != nil {
			answer = c.server.Failure(err)
		}
	}
	answer.Properties = append(answer.Properties,
		codec.Pair{Key: stream.TokenNamespace, Value: info.Namespace},
		codec.Pair{Key: stream.TokenCredentials, Value: info.Credentials.String()},
		codec.Pair{Key: stream.TokenPartners, Value: strings.Join(info.Partners, ",")},
		codec.Pair{Key: stream.TokenTransferQueues, Value: int32(info.TransferQueues)})
	return answer, nil
}

// trust follows each credential that is accepted. A key has no expiry.
func (c *connection) trust(expires time.Time) {
	c.Wire.Trust()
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
		if next = c.lapsed.Add(dialect.LapseGrace); !time.Now().Before(next) {
			c.CloseLapsed()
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
		link.Detach(c.server.Eviction(err))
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
