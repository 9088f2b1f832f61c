package lookup

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Endpoint is a place that takes AMQP connections. As text it is an amqp:// or amqps:// URL.
type Endpoint struct {
	Scheme string
	// Host is a name or an IP address.
	Host string
	Port uint16
}

var (
	defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671"}
	hostName     = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
)

func (e Endpoint) String() string {
	return e.Scheme + "://" + net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

// MarshalText implements encoding.TextMarshaler.
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Its error does not repeat the text,
// which may be a connection string in the wrong place.
func (e *Endpoint) UnmarshalText(text []byte) error {
	invalid := errors.New("want a URL such as amqps://eu.example.com:5671, with nothing after the port")
	u, err := url.Parse(string(text))
	if err != nil || defaultPorts[u.Scheme] == "" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return invalid
	}
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	ip, notIP := netip.ParseAddr(host)
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPorts[u.Scheme]), 10, 16)
	if err != nil || port == 0 || ip.IsUnspecified() || notIP != nil && (len(host) > 253 || !hostName.MatchString(host)) {
		return invalid
	}
	*e = Endpoint{u.Scheme, host, uint16(port)}
	return nil
}
