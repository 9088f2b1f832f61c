// Package bind chooses addresses for servers that need both TCP and UDP.
package bind

import (
	"net"
	"net/netip"

	"github.com/twinbus/twinbus/internal/listener"
)

// Resolve reads "host:port", ":port" or "port". A missing host is loopback, never every interface.
func Resolve(text string) (netip.AddrPort, error) {
	at, err := listener.ParseAddress(text)
	if err != nil {
		return netip.AddrPort{}, err
	}
	resolved, err := net.ResolveTCPAddr("tcp", at.String())
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(resolved.AddrPort().Addr().Unmap(), uint16(resolved.Port)), nil
}

// Both calls open, which takes a TCP port and then the same UDP port. If the system is to
// choose the port, it may choose one that is free only for TCP, so open gets more tries.
func Both(at netip.AddrPort, open func() error) (err error) {
	for range 10 {
		if err = open(); err == nil || at.Port() != 0 {
			break
		}
	}
	return err
}
