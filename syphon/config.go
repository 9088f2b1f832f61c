package syphon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/sas"
)

const (
	defaultPatience   = 3 * time.Second
	maxTransferQueues = 1024
)

// Config says what a syphon moves. Its YAML form is part of the file that
// "twinbus syphon --config" reads.
type Config struct {
	// Namespace is the primary's name, under which its messages are parked.
	Namespace string `yaml:"namespace" config:"nonzero"`
	// Primary and Secondary are connection strings. The primary's key needs
	// Send on every destination, and the secondary's needs Manage.
	Primary   string `yaml:"primary" config:"nonzero"`
	Secondary string `yaml:"secondary" config:"nonzero"`

	// Allow lists the destinations that may be sent to, by name or by a pattern
	// of [path.Match]. Empty allows all, unless the secondary checks no
	// destination: anyone who can park there would then send with the syphon's key.
	Allow []string `yaml:"allow"`
	// Rate is the most messages a second to send, so that a backlog does not
	// swamp a primary which has only just recovered. 0 is no limit.
	Rate int `yaml:"rate"`
	// Paused makes the syphon wait for [Syphon.Resume].
	Paused bool `yaml:"paused"`
	// Patience is how long a connection may stay silent before it is replaced.
	// Less recovers sooner, and mistakes a slow link more often. The default is 3 s.
	Patience time.Duration `yaml:"patience" config:"nonzero"`
	// TransferQueues is their number, for a secondary that does not say. The default is 10.
	TransferQueues int `yaml:"transfer-queues" config:"nonzero"`

	// DialSecondary, if set, opens the byte stream to the secondary.
	DialSecondary func(context.Context) (net.Conn, error) `yaml:"-"`
	// TLS is for the primary, and for the secondary unless SecondaryTLS is set.
	// Nil trusts the system's roots.
	TLS          *tls.Config  `yaml:"-"`
	SecondaryTLS *tls.Config  `yaml:"-"`
	Logger       *slog.Logger `yaml:"-"`
}

// Check reports the first thing that is wrong with the config.
func (c *Config) Check() error {
	_, badPrimary := sas.ParseConnection(c.Primary)
	_, badSecondary := sas.ParseConnection(c.Secondary)
	switch {
	case c.Namespace == "":
		return config.At("namespace", errors.New("must name the primary's namespace"))
	case c.Primary == "":
		return config.At("primary", errors.New("this key is required"))
	case c.Secondary == "":
		return config.At("secondary", errors.New("this key is required"))
	case c.TransferQueues < 0 || c.TransferQueues > maxTransferQueues:
		return config.At("transfer-queues", fmt.Errorf("must be from 1 to %d, not %d", maxTransferQueues, c.TransferQueues))
	}
	for i, pattern := range c.Allow {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return config.At(config.Item("allow", i), fmt.Errorf("%q is neither a name nor a pattern such as orders-*", pattern))
		}
	}
	return cmp.Or(config.At("primary", badPrimary), config.At("secondary", badSecondary), checkPace(c.Rate, c.Patience))
}

func checkPace(rate int, patience time.Duration) error {
	switch {
	case rate < 0:
		return config.At("rate", fmt.Errorf("must be 0, for no limit, or more; not %d", rate))
	case patience != 0 && patience < 10*time.Millisecond:
		return config.At("patience", fmt.Errorf("must be 10ms or more, not %v", patience))
	}
	return nil
}

func (c *Config) allows(destination string) bool {
	return len(c.Allow) == 0 || slices.ContainsFunc(c.Allow, func(pattern string) bool {
		matches, _ := path.Match(entity.Fold(pattern), entity.Fold(destination))
		return matches
	})
}
