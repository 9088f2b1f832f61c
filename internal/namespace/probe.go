package namespace

import (
	"context"

	"github.com/twinbus/twinbus/internal/machine"
)

// ProbeWrite takes an empty command down the path of a send, as far as the disk's sync. It
// fails if sends would be refused, and waits as long as they would.
func (n *Namespace) ProbeWrite(ctx context.Context) error {
	if err := n.Health(); err != nil {
		return err
	}
	_, err := n.shard.Commit(ctx, machine.Barrier{})
	return err
}
