package amqpfront

import (
	"context"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/namespace"
)

// These are the operations that paired sends add; package stream describes each.

func resolveHandles(_ context.Context, c *call) (codec.Map, error) {
	handles := c.sequences()
	if c.err != nil {
		return nil, c.err
	}
	sequences, err := c.node.ResolveHandles(handles)
	return single(sequenceNumbers, arrayOf(sequences)), err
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
	partner, version := c.text("partner"), c.text("version")
	if c.err != nil {
		return nil, c.err
	}
	ctx, cancel := c.conn.longWait(ctx, longestRequest)
	defer cancel()
	catalog, err := c.node.SyncCatalog(ctx, partner, version, c.flag("drained"))
	if catalog == nil {
		return noContent, err
	}
	return single("catalog", catalog), err
}
