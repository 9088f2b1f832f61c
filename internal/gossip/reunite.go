package gossip

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	reuniteEvery = time.Second
	resolveLimit = 5 * time.Second
	warnEvery    = time.Hour
)

// reunite contacts whoever is missing. Left alone, memberlist stops talking to the dead after
// half a minute, and the halves of a split would never meet again.
func (m *Member) reunite() {
	for target, warned := range m.failing.Range {
		if time.Since(warned.(time.Time)) > warnEvery {
			m.failing.Delete(target)
		}
	}
	peers, cards := m.roster.peers(), m.roster.cards(time.Now())
	present := func(address netip.AddrPort) bool {
		return slices.ContainsFunc(peers, func(p peer) bool { return p.address == address })
	}
	for _, seed := range m.config.Join {
		m.attempt(seed, func() error {
			addresses, err := resolve(m.life, seed)
			for _, address := range slices.DeleteFunc(addresses, present) {
				m.meet(address)
			}
			return err
		})
	}
	for _, c := range cards {
		if !present(c.Address) {
			m.meet(c.Address)
		}
	}
	for _, p := range peers {
		if p.broker && !slices.ContainsFunc(cards, func(c card) bool { return c.ID == p.id }) {
			m.meet(p.address) // for its card
		}
	}
}

// meet exchanges all that is known with the member at an address.
func (m *Member) meet(address netip.AddrPort) {
	m.attempt(address, func() error {
		_, err := m.list.Join([]string{address.String()})
		return err
	})
}

// attempt works on a target in the background, unless the last attempt at it is still going,
// so that a silent member delays no other. It logs a run of failures once in warnEvery.
func (m *Member) attempt(target any, work func() error) {
	if _, busy := m.joining.LoadOrStore(target, true); busy {
		return
	}
	m.workers.Go(func() {
		defer m.joining.Delete(target)
		if err := work(); err == nil {
			m.failing.Delete(target)
		} else if _, logged := m.failing.LoadOrStore(target, time.Now()); !logged && m.life.Err() == nil {
			m.logger.Warn("cannot gossip with a member; will keep trying", "member", target, "error", strings.Join(strings.Fields(err.Error()), " "))
		}
	})
}

// resolve is asked each time, since a name may come to mean another address. Given a name,
// memberlist would make DNS queries of its own that cannot be cancelled.
func resolve(ctx context.Context, seed string) (addresses []netip.AddrPort, err error) {
	host, port, _ := splitSeed(seed) // Check has passed it
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.AddrPort{netip.AddrPortFrom(ip.Unmap(), port)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, resolveLimit)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), port))
	}
	return addresses, err
}
