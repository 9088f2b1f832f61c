package paired

import (
	"context"
	"fmt"
	"time"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/remote"
)

// regionKey names a region. The name is the atlas's, or "" without one.
type regionKey struct {
	side failover.Side
	name string
}

func (p *Pair) region(key regionKey) *region {
	p.regionsMu.Lock()
	defer p.regionsMu.Unlock()
	if p.regions[key] == nil {
		p.regions[key] = newRegion(p.life, func(ctx context.Context) (*remote.Conn, error) { return p.dial(ctx, key) })
	}
	return p.regions[key]
}

func (p *Pair) dial(ctx context.Context, key regionKey) (conn *remote.Conn, err error) {
	config, err := p.config.Locate(ctx, key.side)
	atlas := p.config.Atlas
	if err == nil && atlas != nil {
		err = atlas.View().Aim(&config, key.name)
	}
	if err != nil {
		return nil, err
	}
	config.Parking = key.side == failover.Secondary
	if config.Timeout == 0 {
		config.Timeout = SetupTimeout
	}
	if conn, err = remote.Dial(ctx, config); err != nil && atlas != nil && ctx.Err() == nil {
		atlas.Doubt(key.name)
	}
	return conn, err
}

// choose picks the region for one side's next link. The secondary's link must be down.
func (d *Destination) choose(ctx context.Context, side failover.Side) (regionKey, error) {
	atlas := d.pair.config.Atlas
	if atlas == nil {
		return regionKey{side: side}, nil
	}
	view, err := atlas.Await(ctx)
	if err != nil {
		return regionKey{}, err
	}
	d.mu.Lock()
	key := regionKey{side, d.wanted(view, side)}
	if side == failover.Secondary && key.name != d.standby {
		d.standby, d.transferQueues = key.name, 0
	}
	d.mu.Unlock()
	if err = view.Aim(new(remote.Config), key.name); err != nil {
		atlas.Doubt(key.name)
	}
	return key, err
}

// wanted needs d.mu. A stream keeps its standby until all that it parked there
// is home, since two syphons would not keep its order. Unanswered sends may
// move, as they may between any two roads.
func (d *Destination) wanted(view *View, side failover.Side) string {
	switch {
	case side == failover.Primary:
		return view.Home
	case d.standby != "" && d.machine.Status().Backlog:
		return d.standby
	}
	return view.Standby
}

// checkRegions drops a link whose region is no longer the one to use. It needs d.mu.
func (d *Destination) checkRegions() {
	if d.pair.config.Atlas == nil {
		return
	}
	view := d.pair.config.Atlas.View()
	for side := range d.sides {
		if l := d.sides[side].link; l != nil {
			if _, allowed := view.endpoints[l.region.name]; !allowed || d.wanted(view, l.region.side) != l.region.name {
				d.machine.Lost(time.Now(), l.region.side, fmt.Errorf("region %q is no longer the one to use", l.region.name))
			}
		}
	}
}

// viewChanged is closed when the atlas next has news, or nil without one.
func (p *Pair) viewChanged() <-chan struct{} {
	if p.config.Atlas == nil {
		return nil
	}
	return p.config.Atlas.View().Changed()
}

// Standby names the region in which the stream parks, if routers chose it.
func (d *Destination) Standby() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.standby
}
