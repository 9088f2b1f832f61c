package amqpfront

import (
	"context"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/namespace"
)

// These are the operations that paired sends add; package stream describes each.

func resolveHandles(_ context.Context, c *call) (codec.Map, error) {
	handles := c.Sequences()
	if c.Err != nil {
		return nil, c.Err
	}
	sequences, err := c.node.ResolveHandles(handles)
	return single(dialect.SequenceNumbers, arrayOf(sequences)), err
}

func describeBacklog(_ context.Context, c *call) (codec.Map, error) {
	destinations, err := c.node.Backlog()
	return listing("destinations", destinations, func(b *namespace.Backlog) codec.Map {
		return codec.Map{
			{Key: "path", Value: b.Path}, {Key: "messages", Value: b.Messages},
			{Key: "bytes", Value: b.Bytes}, {Key: "oldest", Value: b.Oldest},
		}
	}), err
}

func syncCatalog(ctx context.Context, c *call) (codec.Map, error) {
	partner, version := c.Text("partner"), c.Text("version")
	if c.Err != nil {
		return nil, c.Err
	}
	ctx, cancel := c.conn.LongWait(ctx, longestRequest)
	defer cancel()
	catalog, err := c.node.SyncCatalog(ctx, partner, version, c.Flag("drained"))
	if catalog == nil {
		return noContent, err
	}
	return single("catalog", catalog), err
}
