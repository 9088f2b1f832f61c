package paired

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/stream"
)

// firstContact is how long after its birth a destination waits to learn about
// its brokers, before it makes do without.
const firstContact = 2 * time.Second

// side is what a destination holds for one broker.
type side struct {
	link    *link         // nil while there is none
	maxSend int           // 0 until a link has said
	tried   chan struct{} // closed once the first open has ended
}

type link struct {
	*remote.Link
	conn    *remote.Conn
	region  regionKey
	partner string // the namespace that a link to the secondary parks for
	dropped chan struct{}
}

// keepLink opens a link, and stays to report the end of its connection.
func (d *Destination) keepLink(which failover.Side) {
	l, err := d.openLink(which)
	s := &d.sides[which]
	d.update(func() {
		select {
		case <-s.tried:
		default:
			close(s.tried)
		}
		if err != nil {
			d.machine.Lost(time.Now(), which, err)
			return
		}
		s.link, s.maxSend = l, l.MaxSend()
		d.machine.Opened(time.Now(), which, l.KeepsStamps(), l.Limits())
		d.checkPartner()
	})
	if err != nil {
		return
	}
	defer l.Close()
	select {
	case <-l.dropped:
	case <-d.life.Done():
		l.conn.Forget(d.path)
	case <-l.conn.Done():
		d.update(func() {
			if s.link == l {
				d.machine.Lost(time.Now(), which, l.conn.Err())
			}
		})
	}
}

// checkPartner drops a link that was opened on a guess at the primary's name,
// if the primary has since given another. It needs d.mu.
func (d *Destination) checkPartner() {
	l, name := d.sides[failover.Secondary].link, d.pair.knownPrimaryName()
	if l != nil && name != "" && !strings.EqualFold(l.partner, name) {
		d.machine.Lost(time.Now(), failover.Secondary, fmt.Errorf("the primary is %q, not %q", name, l.partner))
	}
}

// dropLink needs d.mu.
func (d *Destination) dropLink(drop failover.Drop) {
	s := &d.sides[drop.Side]
	if drop.Hung != nil {
		d.pair.region(s.link.region).abandon(s.link.conn, drop.Hung)
	}
	close(s.link.dropped)
	s.link = nil
}

func (d *Destination) openLink(which failover.Side) (*link, error) {
	key, err := d.choose(d.life, which)
	if err != nil {
		return nil, err
	}
	conn, err := d.pair.region(key).connection(d.life)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, region: key, dropped: make(chan struct{})}
	facts, err := conn.Authorize(d.life, d.path)
	if which == failover.Secondary {
		return l, d.attachTransferQueue(l, facts, err)
	}
	if err = cmp.Or(err, facts.Expect(d.pair.config.Namespace)); err != nil {
		return nil, err
	}
	if facts.Namespace != "" {
		d.pair.primaryName.Store(&facts.Namespace)
	}
	l.Link, err = conn.OpenLink(d.life, d.path, "")
	return l, err
}

// attachTransferQueue follows the secondary's answer to a token for the
// destination. That is the token that a key of the primary's parks by. A key of
// the secondary's own needs one for the transfer queue, so either will do.
func (d *Destination) attachTransferQueue(l *link, facts remote.Facts, refusal error) error {
	if refusal != nil && !stream.IsVerdict(refusal) {
		return refusal
	}
	if l.partner = d.pair.knownPrimaryName(); l.partner == "" && len(facts.Partners) == 1 {
		l.partner = facts.Partners[0]
	}
	if l.partner == "" {
		return cmp.Or(refusal, errors.New("neither broker has told the primary's name; set Options.Namespace"))
	}
	queues := cmp.Or(facts.TransferQueues, d.pair.config.TransferQueues, stream.DefaultTransferQueues)
	address := entity.TransferPath(l.partner, d.transferQueue(queues))
	_, err := l.conn.Authorize(d.life, address)
	if err != nil && (refusal != nil || !stream.IsVerdict(err)) {
		return err
	}
	l.Link, err = l.conn.OpenLink(d.life, address, d.path)
	return err
}

// transferQueue picks the stream's among so many. Order holds within one, so
// more of them must not move the stream.
func (d *Destination) transferQueue(queues int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transferQueues == 0 || d.id.TransferQueue(d.transferQueues) >= queues {
		d.transferQueues = queues
	}
	return d.id.TransferQueue(d.transferQueues)
}

func (p *Pair) knownPrimaryName() string {
	if told := p.primaryName.Load(); told != nil {
		return cmp.Or(p.config.Namespace, *told)
	}
	return p.config.Namespace
}

// awaitContact waits, in a destination's first moments, for one side's first
// open to end.
func (d *Destination) awaitContact(ctx context.Context, which failover.Side) error {
	select {
	case <-d.sides[which].tried:
	case <-time.After(time.Until(d.born.Add(firstContact))):
	case <-ctx.Done():
	}
	return ctx.Err()
}
