package secondary

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// pollFor is how long the primary holds a request while nothing changes. It
	// answers a change at once, so a copy is current for as long as answers come.
	pollFor    = 5 * time.Second
	confirmFor = pollFor + time.Second
	// fetchFor allows for a large catalog over a slow link.
	fetchFor = 30 * time.Second
)

// catalogCopy follows one partner's catalog, and keeps it on disk so that the
// secondary can restart during the partner's outage.
type catalogCopy struct {
	ns      *namespace.Namespace
	partner string
	remote  remote.Config
	dir     datadir.Dir
	logger  *slog.Logger

	catalog     atomic.Pointer[namespace.Catalog]
	confirmedAt atomic.Pointer[time.Time] // nil while out of touch
	unsaved     []byte
}

func openCopy(ns *namespace.Namespace, dir string, partner Partner, logger *slog.Logger) (*catalogCopy, error) {
	connection, err := sas.ParseConnection(partner.Connection)
	if err := errors.Join(entity.CheckName(partner.Namespace), err); err != nil {
		return nil, err
	}
	c := &catalogCopy{
		ns: ns, partner: partner.Namespace, remote: remote.Config{Connection: connection, TLS: partner.TLS},
		dir: datadir.Dir(dir), logger: logger.With("partner", partner.Namespace),
	}
	if err := c.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.logger.Error("cannot read the copy of the partner's catalog; its keys will not work here until it is copied again", "error", err)
	}
	return c, os.MkdirAll(dir, 0o700)
}

func (c *catalogCopy) file() string { return entity.Fold(c.partner) + ".catalog" }

func (c *catalogCopy) load() error {
	stored, err := os.ReadFile(c.dir.Path(c.file()))
	if err != nil {
		return err
	}
	encoded, intact := blob.Open(stored)
	if !intact {
		return fmt.Errorf("%s fails its checksum", c.dir.Path(c.file()))
	}
	return c.adopt(encoded)
}

func (c *catalogCopy) adopt(encoded []byte) error {
	catalog, err := namespace.ParseCatalog(encoded)
	if err != nil {
		return err
	}
	if !strings.EqualFold(catalog.Namespace, c.partner) {
		return fmt.Errorf("the connection string leads to namespace %q, not %q", catalog.Namespace, c.partner)
	}
	c.catalog.Store(catalog)
	c.ns.CatalogCopied()
	return nil
}

func (c *catalogCopy) confirmed() bool {
	at := c.confirmedAt.Load()
	return at != nil && time.Since(*at) < confirmFor
}

// follow keeps the copy current until ctx ends.
func (c *catalogCopy) follow(ctx context.Context) {
	retry := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	var reported string
	_ = backoff.RetryNotify(func() error { return c.connect(ctx) }, backoff.WithContext(retry, ctx), func(err error, _ time.Duration) {
		if c.confirmedAt.Swap(nil) != nil {
			retry.Reset()
			reported = ""
		}
		if cause := fault.Of(err).Error(); cause != reported {
			c.logger.Warn("cannot follow the partner's catalog", "error", err)
			reported = cause
		}
	})
}

// connect follows the catalog over one connection, until that fails.
func (c *catalogCopy) connect(ctx context.Context) error {
	conn, err := remote.Dial(ctx, c.remote)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Authorize(ctx, ""); err != nil {
		return err
	}
	for {
		if err := c.poll(ctx, conn); err != nil {
			return err
		}
		if now := time.Now(); c.confirmedAt.Swap(&now) == nil {
			c.logger.Info("following the partner's catalog")
		}
	}
}

func (c *catalogCopy) poll(ctx context.Context, conn *remote.Conn) error {
	// The first request of a connection names no version, and so is answered at once.
	version, wait := "", fetchFor
	if c.confirmedAt.Load() != nil {
		version, wait = c.catalog.Load().Version, pollFor
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	reply, err := conn.Request(ctx, "", stream.OpSyncCatalog, map[string]any{"partner": c.ns.Name(), "version": version, "drained": c.drained()})
	if err != nil {
		return err
	}
	if encoded, changed := reply.Body["catalog"].([]byte); changed || version == "" {
		if err := c.adopt(encoded); err != nil {
			return err
		}
		c.unsaved = blob.Append(nil, encoded)
	}
	c.save()
	return nil
}

func (c *catalogCopy) drained() bool {
	for path, envelopes := range c.ns.Parked() {
		if partner, _, _ := entity.SplitTransfer(path); envelopes > 0 && strings.EqualFold(partner, c.partner) {
			return false
		}
	}
	return true
}

// save writes the copy, if it has changed. After a failure the next poll tries again.
func (c *catalogCopy) save() {
	if c.unsaved == nil {
		return
	}
	if err := c.dir.Write(c.file(), c.unsaved); err != nil {
		c.logger.Error("cannot save the copy of the partner's catalog", "error", err)
		return
	}
	c.unsaved = nil
}
