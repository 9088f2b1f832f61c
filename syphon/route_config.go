package syphon

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/trust"
)

const minSecret = 16

var routeName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// RouteConfig describes a [Route]. Its YAML form is an entry of "routes" in the
// file that "twinbus syphon --config" reads.
type RouteConfig struct {
	// Name is for logs and metrics.
	Name string `yaml:"name" config:"required,nonzero"`
	// From is a queue, or TOPIC/subscriptions/NAME. Its key needs Listen or, on
	// hosted Service Bus, Manage.
	From End `yaml:"from" config:"required"`
	// To is a queue or topic. Its key needs Send.
	To End `yaml:"to" config:"required"`
	// Secret keeps other senders from guessing the route's stamps, and so from
	// having its messages dropped as repeats. Every syphon that runs the route
	// must have the same one, for as long as the route lasts.
	Secret string `yaml:"secret" config:"required,nonzero"`
	// Rate is the most messages a second to send. 0 is no limit.
	Rate int `yaml:"rate"`
	// Patience is as in [Config], for the destination.
	Patience time.Duration `yaml:"patience" config:"nonzero"`
	Logger   *slog.Logger  `yaml:"-"`
}

// End is an entity at one end of a route.
type End struct {
	Connection string `yaml:"connection" config:"required,nonzero"`
	// Entity may be left to the connection string's EntityPath.
	Entity string `yaml:"entity"`
	// CA is a PEM file to trust in place of the system's roots, unless TLS is set.
	CA  string      `yaml:"ca" config:"path"`
	TLS *tls.Config `yaml:"-"`
}

// end is an [End] that has been checked.
type end struct {
	connection sas.Connection
	path       string
	tls        *tls.Config
}

func (e End) parse() (parsed end, err error) {
	if parsed.connection, err = sas.ParseConnection(e.Connection); err != nil {
		return end{}, config.At("connection", err)
	}
	if parsed.path = entity.PathOf(cmp.Or(e.Entity, parsed.connection.EntityPath)); parsed.path == "" {
		return end{}, config.At("entity", errors.New("must name the entity, as the connection string has no EntityPath"))
	}
	if parsed.tls = e.TLS; e.TLS == nil {
		parsed.tls, err = trust.File(e.CA)
	}
	return parsed, config.At("ca", err)
}

// Check reports the first thing that is wrong with the config.
func (c *RouteConfig) Check() error {
	_, _, err := c.ends()
	return err
}

func (c *RouteConfig) ends() (from, to end, err error) {
	from, badFrom := c.From.parse()
	to, badTo := c.To.parse()
	if err = cmp.Or(config.At("from", badFrom), config.At("to", badTo), checkPace(c.Rate, c.Patience)); err != nil {
		return from, to, err
	}
	feeder, subscription, subscribes := entity.SplitSubscription(from.path)
	if subscribes {
		badFrom = cmp.Or(entity.CheckPath(feeder), entity.CheckName(subscription))
	} else {
		feeder, badFrom = from.path, entity.CheckPath(from.path)
	}
	_, _, toSubscription := entity.SplitSubscription(to.path)
	switch {
	case !routeName.MatchString(c.Name):
		err = config.At("name", errors.New("must be 1 to 64 letters, digits, dots, hyphens and underscores"))
	case len(c.Secret) < minSecret:
		err = config.At("secret", fmt.Errorf(`must have %d characters or more; "openssl rand -base64 32" makes one`, minSecret))
	case badFrom != nil:
		err = config.At("from.entity", fmt.Errorf("must be a queue, or TOPIC/subscriptions/NAME: %w", badFrom))
	case toSubscription:
		err = config.At("to.entity", errors.New("must be a queue or topic; a subscription takes no sends"))
	case entity.Fold(from.connection.Address()) == entity.Fold(to.connection.Address()) && entity.Fold(feeder) == entity.Fold(to.path):
		err = config.At("to.entity", errors.New("feeds the route's own source, so messages would go round for ever"))
	default:
		err = config.At("to.entity", entity.CheckPath(to.path))
	}
	return from, to, err
}
