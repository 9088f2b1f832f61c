// Package secondary is what a broker does for a partner region: it keeps
// transfer queues in which the partner's senders park messages during an
// outage, and a copy of the partner's catalog by which to admit them.
//
// It promises that one set of keys works in both regions, that a send which the
// primary would refuse is refused here at once, and that a parked message stays
// until a syphon has taken it home: it never expires and has no delivery limit.
//
// Package primary starts one for each broker; most programs need nothing from here.
package secondary

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/stream"
)

// DefaultMaxSizeMB is how much one transfer queue holds, unless configured.
const DefaultMaxSizeMB = 5 << 10

// Config says whom a broker stands by for.
type Config struct {
	// Dir is the folder for the catalog copies.
	Dir      string
	Partners []Partner
	// TransferQueues is the number of them per partner, and MaxSizeMB the size
	// of each. Zero is the default.
	TransferQueues int
	MaxSizeMB      int64
	Logger         *slog.Logger
}

// Partner is a namespace in another region.
type Partner struct {
	Namespace string
	// Connection is its connection string, with a key that has Manage.
	Connection string
	// TLS says whom to trust for it; nil trusts the system's roots.
	TLS *tls.Config
}

// Secondary is a running standby.
type Secondary struct {
	names          []string
	copies         map[string]*catalogCopy
	transferQueues int
	maxSizeMB      int64

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start makes a namespace stand by for partners. Call it before the namespace
// has any caller. It needs no partner to be up.
func Start(ns *namespace.Namespace, config Config) (*Secondary, error) {
	logger := cmp.Or(config.Logger, slog.Default())
	s := &Secondary{
		copies:         map[string]*catalogCopy{},
		transferQueues: cmp.Or(config.TransferQueues, stream.DefaultTransferQueues),
		maxSizeMB:      cmp.Or(config.MaxSizeMB, DefaultMaxSizeMB),
	}
	for _, partner := range config.Partners {
		if strings.EqualFold(partner.Namespace, ns.Name()) || s.knows(partner.Namespace) {
			return nil, fmt.Errorf("partner %q: every partner needs a name of its own, other than this namespace's", partner.Namespace)
		}
		c, err := openCopy(ns, config.Dir, partner, logger)
		if err != nil {
			return nil, fmt.Errorf("partner %q: %w", partner.Namespace, err)
		}
		s.names, s.copies[partner.Namespace] = append(s.names, partner.Namespace), c
	}
	s.adopt(ns.Parked(), logger)
	ns.StandBy(standby{s})
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	for _, c := range s.copies {
		s.running.Go(func() { c.follow(ctx) })
	}
	return s, nil
}

func (s *Secondary) knows(partner string) bool {
	return slices.ContainsFunc(s.names, func(name string) bool { return strings.EqualFold(name, partner) })
}

// adopt makes sure that a change of configuration strands no parked message unseen.
func (s *Secondary) adopt(parked map[string]int, logger *slog.Logger) {
	for path, envelopes := range parked {
		switch partner, i, _ := entity.SplitTransfer(path); {
		case envelopes == 0:
		case s.knows(partner):
			s.transferQueues = max(s.transferQueues, i+1)
		default:
			logger.Warn("a transfer queue holds messages for a namespace that this broker no longer stands by for; add it to secondary-for to send them home",
				"queue", path, "envelopes", envelopes)
		}
	}
}

// Close stops following the partners' catalogs.
func (s *Secondary) Close() {
	s.stop()
	s.running.Wait()
}

// standby keeps the namespace's view of a Secondary out of the public API.
type standby struct{ *Secondary }

func (s standby) Partners() []string { return s.names }

func (s standby) Catalog(partner string) *namespace.Catalog { return s.copies[partner].catalog.Load() }

func (s standby) Confirmed(partner string) bool { return s.copies[partner].confirmed() }

func (s standby) TransferQueues() int { return s.transferQueues }

func (s standby) TransferQueue(path string) entity.Description {
	d := entity.New(entity.Queue, path)
	d.RequiresSession, d.LockDuration = true, 30*entity.Second
	d.MaxSizeMB, d.MaxMessageKB, d.MaxDeliveryCount = s.maxSizeMB, entity.MaxMessageKB, math.MaxInt32
	return d
}
