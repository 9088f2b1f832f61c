// Package bind chooses addresses for servers that need both TCP and UDP.
package bind

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// Resolve reads "host:port", ":port" or "port". A missing host is loopback, never every interface.
func Resolve(text string) (netip.AddrPort, error) {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil || port == "" || strings.Trim(port, "0123456789") != "" {
		return netip.AddrPort{}, fmt.Errorf("%q is not a host and port such as 127.0.0.1:7946", strings.TrimPrefix(text, ":"))
	}
	resolved, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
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
