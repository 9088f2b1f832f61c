package remote

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	tokenLife = time.Hour
	// A token is renewed when half its remaining life has passed, within these bounds.
	soonestRenewal = 250 * time.Millisecond
	latestRenewal  = 15 * time.Minute
	// renewalRetry follows a failed renewal of a token that has run out.
	renewalRetry = 10 * time.Second
)

// Token is a shared access signature or a JWT.
type Token struct {
	Text    sas.Secret
	Expires time.Time
}

// TokenSource fetches a token that covers an audience, which is a URI.
type TokenSource func(ctx context.Context, audience string) (Token, error)

// Facts are what a Twinbus broker says of itself when it accepts a token. From
// any other broker they are empty.
type Facts struct {
	Namespace string
	// Partners are the namespaces for which the token may park messages.
	Partners       []string
	TransferQueues int
	Credentials    stream.Credentials
}

// Expect refuses a primary that says it serves a namespace other than the one
// given, if one is. Where namespaces share a key, it would take the sends.
func (f Facts) Expect(namespace string) error {
	if namespace == "" || f.Namespace == "" || strings.EqualFold(f.Namespace, namespace) {
		return nil
	}
	return fault.NotAllowed.Errorf("the namespace is given as %q, but its primary serves %q", namespace, f.Namespace)
}

// Authorize puts a token for path ("" is the whole namespace), and keeps
// renewing it until [Conn.Forget].
func (c *Conn) Authorize(ctx context.Context, path string) (Facts, error) {
	facts, expires, err := c.putToken(ctx, path)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.planRenewal(path, expires)
	}
	return facts, err
}

// Forget stops renewing the token for path, and detaches from its management node.
func (c *Conn) Forget(path string) {
	c.mu.Lock()
	if renewal := c.renewals[path]; renewal != nil {
		renewal.Stop()
		delete(c.renewals, path)
	}
	n := c.nodes[managementAddress(path)]
	c.mu.Unlock()
	if n != nil {
		c.EndSession(n.session)
	}
}

// planRenewal needs c.mu.
func (c *Conn) planRenewal(path string, expires time.Time) {
	if earlier := c.renewals[path]; earlier != nil {
		earlier.Stop()
	}
	if c.life.Err() != nil {
		return
	}
	wait := renewalRetry
	if left := time.Until(expires); left > 0 {
		wait = min(max(left/2, soonestRenewal), latestRenewal)
	}
	c.renewals[path] = time.AfterFunc(wait, func() { c.spawn(func() { c.renew(path, expires) }) })
}

// renew reports no failure: the broker detaches the links once the old token
// runs out, and their owners then meet the cause when they authorize again.
func (c *Conn) renew(path string, expires time.Time) {
	if _, later, err := c.putToken(c.life, path); err == nil {
		expires = later
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.renewals[path] != nil {
		c.planRenewal(path, expires)
	}
}

func (c *Conn) putToken(ctx context.Context, path string) (Facts, time.Time, error) {
	token, err := c.fetchToken(ctx, path)
	if err != nil {
		return Facts{}, time.Time{}, fmt.Errorf("get a token for %s: %w", c.config.Connection.Audience(path), err)
	}
	kind := "jwt"
	if strings.HasPrefix(string(token.Text), "SharedAccessSignature ") {
		kind = "servicebus.windows.net:sastoken"
	}
	defer c.watchdog("put-token").Stop()
	reply, err := c.exchange(ctx, "$cbs", &amqp.Message{
		ApplicationProperties: map[string]any{
			"operation": "put-token", "type": kind, "name": c.config.Connection.Audience(path), "expiration": token.Expires,
			stream.TokenParking: c.config.Parking,
		},
		Value: string(token.Text),
	})
	if err != nil {
		return Facts{}, time.Time{}, err
	}
	var facts Facts
	facts.Namespace, _ = reply.Properties[stream.TokenNamespace].(string)
	if partners, _ := reply.Properties[stream.TokenPartners].(string); partners != "" {
		facts.Partners = strings.Split(partners, ",")
	}
	credentials, _ := reply.Properties[stream.TokenCredentials].(string)
	facts.Credentials = stream.ParseCredentials(credentials)
	queues, _ := codec.Integer(reply.Properties[stream.TokenTransferQueues])
	facts.TransferQueues = int(max(queues, 0))
	return facts, token.Expires, nil
}

func (c *Conn) fetchToken(ctx context.Context, path string) (Token, error) {
	if c.config.Tokens == nil {
		expires := time.Now().Add(tokenLife)
		return Token{c.config.Connection.Token(path, expires), expires}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(c.config.Timeout, defaultTimeout))
	defer cancel()
	return c.config.Tokens(ctx, c.config.Connection.Audience(path))
}
