package georouter

import (
	"cmp"
	"errors"
	"net"
	"net/netip"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/twinbus/twinbus/internal/bind"
	"github.com/twinbus/twinbus/internal/config"
)

const (
	// maxDatagram fits any path without being fragmented.
	maxDatagram   = 1232
	maxDNSStreams = 1024
)

func (r *Router) openDNS() error {
	c := r.config.DNS
	at, err := bind.Resolve(c.Listen)
	if err != nil {
		return config.At("listen", err)
	}
	if r.zone, err = newZone(c, at.Addr(), r.atlas); err != nil {
		return err
	}
	var streams net.Listener
	var packets net.PacketConn
	err = bind.Both(at, func() (err error) {
		if streams, err = net.Listen("tcp", at.String()); err != nil {
			return err
		}
		if packets, err = net.ListenPacket("udp", streams.Addr().String()); err != nil {
			return errors.Join(err, streams.Close())
		}
		return nil
	})
	if err != nil {
		return config.At("listen", err)
	}
	r.dnsAddr = streams.Addr().String()
	return errors.Join(
		r.runDNS(&dns.Server{Listener: netutil.LimitListener(streams, maxDNSStreams)}),
		r.runDNS(&dns.Server{PacketConn: packets, UDPSize: maxDatagram}))
}

func (r *Router) runDNS(server *dns.Server) error {
	started := make(chan error, 2)
	server.Handler, server.NotifyStartedFunc = dns.HandlerFunc(r.serveDNS), func() { started <- nil }
	server.DecorateWriter = func(w dns.Writer) dns.Writer { return dropFormatErrors{w} }
	server.MsgInvalidFunc = func([]byte, error) { r.metrics.malformed.Inc() }
	server.MsgAcceptFunc = func(h dns.Header) dns.MsgAcceptAction {
		action := dns.DefaultMsgAcceptFunc(h)
		if action == dns.MsgReject || action == dns.MsgIgnore {
			r.metrics.malformed.Inc()
		}
		return action
	}
	r.workers.Go(func() {
		err := server.ActivateAndServe()
		if started <- err; err != nil {
			r.dnsFailure.Store(&err)
		}
	})
	if err := <-started; err != nil {
		return err
	}
	r.onClose(server.Shutdown)
	return nil
}

// dropFormatErrors keeps the library from answering what it could not read.
type dropFormatErrors struct{ dns.Writer }

func (w dropFormatErrors) Write(message []byte) (int, error) {
	if rcode := message[3] & 0x0f; rcode == dns.RcodeFormatError {
		return len(message), nil
	}
	return w.Writer.Write(message)
}

func (r *Router) serveDNS(w dns.ResponseWriter, query *dns.Msg) {
	var peer netip.AddrPort
	limit := dns.MaxMsgSize
	switch from := w.RemoteAddr().(type) {
	case *net.UDPAddr:
		peer, limit = from.AddrPort(), dns.MinMsgSize
		if edns := query.IsEdns0(); edns != nil {
			limit = min(int(edns.UDPSize()), maxDatagram)
		}
	case *net.TCPAddr:
		peer = from.AddrPort()
	}
	reply := r.resolve(query, peer.Addr().Unmap().WithZone(""))
	if reply == nil {
		r.metrics.malformed.Inc()
		return
	}
	reply.Truncate(limit)
	_ = w.WriteMsg(reply) // the client will ask again
}

// resolve returns nil for a malformed query.
func (r *Router) resolve(query *dns.Msg, peer netip.Addr) *dns.Msg {
	edns, subnet, wellFormed := readOptions(query)
	if !wellFormed || len(query.Question) != 1 {
		return nil
	}
	client, onBehalf := netip.PrefixFrom(peer, peer.BitLen()), subnet != nil && subnet.SourceNetmask > 0
	if onBehalf {
		ip, _ := netip.AddrFromSlice(subnet.Address)
		if subnet.Family == 1 {
			ip = ip.Unmap()
		}
		client, _ = ip.Prefix(int(subnet.SourceNetmask)) // the library has checked the length
	}

	reply := new(dns.Msg).SetReply(query)
	var found node
	switch {
	case edns != nil && edns.Version() != 0:
		reply.Rcode = dns.RcodeBadVers
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	default:
		found = r.zone.answer(reply, client, r.regions())
	}
	if edns != nil {
		options := reply.SetEdns0(maxDatagram, edns.Do()).IsEdns0()
		if subnet != nil {
			echo := *subnet
			if echo.SourceScope = 0; onBehalf {
				echo.SourceScope = uint8(found.scope)
			}
			options.Option = append(options.Option, &echo)
		}
	}
	r.metrics.queries.WithLabelValues(cmp.Or(rcodeNames[reply.Rcode], dns.RcodeToString[reply.Rcode])).Inc()
	if found.chosen != "" {
		r.metrics.chosen.WithLabelValues(found.chosen).Inc()
	}
	return reply
}

// rcodeNames corrects the library's, which gives this number's other meaning.
var rcodeNames = map[int]string{dns.RcodeBadVers: "BADVERS"}

func readOptions(query *dns.Msg) (edns *dns.OPT, subnet *dns.EDNS0_SUBNET, wellFormed bool) {
	for _, record := range query.Extra {
		options, isOPT := record.(*dns.OPT)
		if !isOPT {
			continue
		}
		if edns != nil {
			return nil, nil, false
		}
		edns = options
		for _, option := range options.Option {
			if given, isSubnet := option.(*dns.EDNS0_SUBNET); isSubnet {
				subnet = given
			}
		}
	}
	return edns, subnet, true
}
