package adminfront

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// holds reports whether the token in a header grants a right on a path.
func (c *call) holds(header, path string, right sas.Rights) error {
	token := sas.Secret(c.r.Header.Get(header))
	if token == "" {
		return fault.Unauthorized.Errorf("the request has no %s header with a token", header)
	}
	caller := c.namespace.NewCaller()
	if header != "Authorization" {
		// For forwarding, the JavaScript SDK signs the bare name of the host.
		caller.Host = (&url.URL{Host: c.r.Host}).Hostname()
	}
	if _, err := caller.AddToken(path, token); err != nil {
		return err
	}
	return caller.Can(path, right)
}

func (c *call) callerHolds(right sas.Rights) bool {
	return c.holds("Authorization", c.path, right) == nil
}

func (c *call) authorize() error {
	err := c.holds("Authorization", c.path, sas.Manage)
	if err != nil && c.kind == ruleList && c.r.Method == http.MethodGet && c.callerHolds(sas.Listen) {
		return nil // as over AMQP
	}
	return err
}

// isMissingEntity reports whether a refused request only asks after a queue or
// topic that is not there. Its caller may learn that by attaching a link, so
// Service Bus tells it here too.
func (c *call) isMissingEntity() bool {
	if c.kind != queueOrTopic || c.r.Method != http.MethodGet || (!c.callerHolds(sas.Send) && !c.callerHolds(sas.Listen)) {
		return false
	}
	_, err := c.operator.Describe(c.entity)
	return errors.Is(err, fault.NotFound)
}

// authorizeForwarding stops the manager of one entity from sending to another
// by way of it.
func (c *call) authorizeForwarding(d *entity.Description) error {
	check := func(header, target string) error {
		if target == "" {
			return nil
		}
		path := entity.PathOf(target)
		err := c.holds(header, path, sas.Send)
		if err == nil || c.holds("Authorization", path, sas.Send) == nil {
			return nil
		}
		return fault.Unauthorized.Errorf("%s Forwarding to %.300q needs the Send right there: %v", mayNotWrite, path, err)
	}
	return cmp.Or(
		check("ServiceBusSupplementaryAuthorization", d.ForwardTo),
		check("ServiceBusDlqSupplementaryAuthorization", d.ForwardDeadLettersTo),
	)
}
