package gossip

import (
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/prometheus/client_golang/prometheus"
)

// brokerMeta marks a member that has a card. The card itself travels in memberlist's exchange
// of state, as a member's metadata holds only 512 bytes.
const brokerMeta = "broker"

// delegate takes memberlist's calls, none of which may block.
type delegate struct{ *Member }

func (d delegate) NodeMeta(int) []byte {
	if d.writer == nil {
		return nil
	}
	return []byte(brokerMeta)
}

func (d delegate) NotifyJoin(n *memberlist.Node) {
	ip, _ := netip.AddrFromSlice(n.Addr)
	d.roster.arrived(peer{n.Name, netip.AddrPortFrom(ip.Unmap(), n.Port), string(n.Meta) == brokerMeta})
}

func (d delegate) NotifyLeave(n *memberlist.Node) { d.roster.departed(n.Name, time.Now()) }
func (delegate) NotifyUpdate(*memberlist.Node)    {}
func (delegate) GetBroadcasts(int, int) [][]byte  { return nil }

func (d delegate) LocalState(bool) []byte {
	state, _ := json.Marshal(d.roster.cards(time.Now())) // nothing in a card can fail to encode
	return state
}

func (d delegate) MergeRemoteState(state []byte, _ bool) {
	var cards []card
	if json.Unmarshal(state, &cards) != nil {
		d.dropped.Inc()
		return
	}
	d.roster.merge(cards, time.Now())
}

func (d delegate) NotifyMsg(message []byte) {
	var p probe
	if json.Unmarshal(message, &p) != nil {
		d.dropped.Inc()
		return
	}
	select {
	case <-d.created:
		d.handle(p)
	default:
	}
}

// libraryLog takes memberlist's log, which is its only word of what it could not decrypt.
type libraryLog struct{ *Member }

func (l libraryLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if strings.Contains(text, "Decrypt packet failed") || strings.Contains(text, "memberlist: failed to receive") && strings.Contains(text, "crypt") {
		l.dropped.Inc()
	}
	l.logger.Debug(text)
	return len(line), nil
}

func newDropCounter() prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{
		Name: "twinbus_gossip_dropped_total", Help: "Gossip packets and connections that had a wrong key or made no sense.",
	})
}

// Metrics returns the member's metrics.
func (m *Member) Metrics() []prometheus.Collector {
	return []prometheus.Collector{m.dropped, prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "twinbus_gossip_members", Help: "Brokers and routers in the pool, this one included."},
		func() float64 { return float64(len(m.roster.peers())) },
	)}
}
