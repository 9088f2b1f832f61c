package listener

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Address is a place to listen.
type Address struct{ Host, Port string }

// ParseAddress reads "host:port", ":port" or "port". A missing host is loopback.
func ParseAddress(text string) (Address, error) {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, port, err := net.SplitHostPort(text)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return Address{}, fmt.Errorf("%q is not a host and port such as 127.0.0.1:5672", strings.TrimPrefix(text, ":"))
	}
	return Address{cmp.Or(host, "127.0.0.1"), port}, nil
}

func (a Address) String() string { return net.JoinHostPort(a.Host, a.Port) }

// Loopback reports whether only this machine can reach the address.
func (a Address) Loopback() bool {
	ip, err := netip.ParseAddr(a.Host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(a.Host, "localhost")
}

// Dialable names loopback in place of "every interface".
func (a Address) Dialable() Address {
	if ip, err := netip.ParseAddr(a.Host); err == nil && ip.IsUnspecified() {
		a.Host = "localhost"
	}
	return a
}

// Dialable is where a program on this machine reaches the port.
func (l *Listener) Dialable() string {
	at, _ := ParseAddress(l.config.Address) // it has been listened on
	_, at.Port, _ = net.SplitHostPort(l.Addr().String())
	return at.Dialable().String()
}
