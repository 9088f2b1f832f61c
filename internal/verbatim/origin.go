package verbatim

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/stream"
)

// origin names the entity behind a link, in a way that no other entity shares:
// not even one made later at the same path, which numbers its messages afresh.
func (c *Conn) origin(ctx context.Context, link *amqp.Link) (string, error) {
	namespace := c.namespace
	if namespace == "" {
		namespace = (&url.URL{Host: c.connection.Host}).Hostname()
	}
	createdAt, told := link.Peer().Properties.Get(stream.LinkCreatedAt).(time.Time)
	if !told {
		var err error
		if createdAt, err = c.describe(ctx); err != nil {
			return "", fmt.Errorf("ask when %q was made, for which the key needs Manage: %w", c.path, err)
		}
	}
	return fmt.Sprintf("%q %q %d", entity.Fold(namespace), entity.Fold(c.path), createdAt.UnixMilli()), nil
}

// describe asks the admin API, or shares an answer to a question put since the
// call began. The link was attached by then and has had no credit, so if the
// entity has been replaced meanwhile, the link is dead and delivers nothing.
func (c *Conn) describe(ctx context.Context) (time.Time, error) {
	wanted := time.Now()
	c.describing.Lock()
	defer c.describing.Unlock()
	if !c.describedAt.After(wanted) {
		ctx, cancel := context.WithTimeout(ctx, silence)
		defer cancel()
		began := time.Now()
		createdAt, err := control.Client{Connection: c.connection, TLS: c.tls}.CreatedAt(ctx, c.path)
		if err != nil {
			return time.Time{}, err
		}
		c.describedAt, c.createdAt = began, createdAt
	}
	return c.createdAt, nil
}
