package namespace

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// Backlog is what a transfer queue holds for one destination.
type Backlog struct {
	Path            string
	Messages, Bytes int64
	Oldest          time.Time
}

// Backlog sums up a transfer queue, or its dead letters, by destination.
func (n Node) Backlog() ([]Backlog, error) {
	var runs []machine.Run
	err := n.view(sas.Manage, func(e *machine.Entity) error {
		if !e.Transfer {
			return fault.NotAllowed.Errorf("%q is not a transfer queue", e.Path)
		}
		runs = e.Queues[n.address.Subqueue].Runs()
		return nil
	})
	if err != nil {
		return nil, err
	}
	byPath := map[string]Backlog{}
	for _, run := range runs {
		// A session is one stream's, so its first envelope names the destination of all.
		first, err := n.shard.Read(run.First.Body)
		if err != nil {
			return nil, err
		}
		if first == nil {
			continue // it has just gone home
		}
		m := message.View(first)
		path, _ := m.Application.Get(stream.PropertyPath).Text()
		sum, oldest := byPath[entity.Fold(string(path))], time.UnixMilli(run.First.EnqueuedAt)
		if sum.Path != "" && sum.Oldest.Before(oldest) {
			oldest = sum.Oldest
		}
		byPath[entity.Fold(string(path))] = Backlog{string(path), sum.Messages + run.Weight, sum.Bytes + run.Bytes, oldest}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b Backlog) int { return strings.Compare(a.Path, b.Path) }), nil
}
