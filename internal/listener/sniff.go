package listener

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/headercase"
)

const (
	// greetingTimeout is how long a client may take to show its protocol, TLS handshake included.
	greetingTimeout = 10 * time.Second

	amqpPrefix   = "AMQP"
	tlsHandshake = 0x16

	tlsRequired = "this port requires TLS; connect with amqps:// or https://, and leave UseDevelopmentEmulator out of the connection string"
)

// sniffed is a connection whose first bytes have been looked at, and will be read again.
type sniffed struct {
	net.Conn
	prefix []byte
	isAMQP bool
	tls    *tls.Conn // nil if it is plain

	headers *headercase.Watcher // nil unless it is HTTP
}

func (s *sniffed) Read(b []byte) (n int, err error) {
	if len(s.prefix) == 0 {
		n, err = s.Conn.Read(b)
	} else {
		n = copy(b, s.prefix)
		s.prefix = s.prefix[n:]
	}
	if s.headers != nil {
		s.headers.See(b[:n])
	}
	return n, err
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (s *sniffed) CloseWrite() error {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (l *Listener) sniff(socket net.Conn) (*sniffed, error) {
	if err := socket.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return nil, err
	}
	conn, err := peek(socket)
	if err != nil {
		return nil, err
	}
	if conn.prefix[0] == tlsHandshake {
		if l.config.TLS == nil {
			return nil, errors.New("the client wants TLS, and there is no certificate")
		}
		secure := tls.Server(conn, l.config.TLS)
		if conn, err = peek(secure); err != nil {
			return nil, fmt.Errorf("TLS: %w", err)
		}
		conn.tls = secure
	}
	return conn, socket.SetDeadline(time.Time{})
}

func peek(conn net.Conn) (*sniffed, error) {
	prefix := make([]byte, len(amqpPrefix))
	if _, err := io.ReadFull(conn, prefix); err != nil {
		return nil, err
	}
	return &sniffed{Conn: conn, prefix: prefix, isAMQP: string(prefix) == amqpPrefix}, nil
}

// refuseAMQP speaks just enough to say why, in the one form that every SDK shows
// and none retries: a refused link. It asks for no secret on the way.
func refuseAMQP(conn net.Conn) {
	_ = amqp.NewServer(conn, amqp.Config{
		Mechanisms:   []string{"MSSBCBS", "ANONYMOUS"},
		TrustTimeout: greetingTimeout,
		OnAttach:     func(l *amqp.Link) { l.Detach(amqp.Errorf("amqp:not-allowed", tlsRequired)) },
	}).Serve()
}
