// Package amqp is an AMQP 1.0 connection engine that can play either end. It
// moves messages as bytes and knows nothing of what they mean.
//
// A connection has one reading goroutine, which makes every callback, and one
// mutex, which no callback is made under. Whatever is to be written goes into
// a buffer, and a goroutine started on demand writes it out, so frames that
// are made together leave together. Only methods that say so ever wait; the
// rest may be called from any goroutine, a callback included.
package amqp

import (
	"cmp"
	"time"
)

// The bounds that do not vary from one connection to the next.
const (
	minFrameSize = 512
	// MaxFrameSize is the largest frame that we read or write.
	MaxFrameSize = 256 << 10
	// MaxUntrusted is how many bytes a peer may send before [Conn.Trust].
	MaxUntrusted = 128 << 10

	// With this much unwritten, senders of messages wait.
	sendBacklog = 512 << 10
	// With this much unwritten, we stop reading, as most frames draw an answer.
	readBacklog = 4 << 20

	// linger is how long a closing connection waits for the peer to take our
	// last frames and hang up.
	linger = time.Second
)

// Config describes one end of a connection. Every zero value has a default.
type Config struct {
	ContainerID string
	// Hostname is the host that a client asks for.
	Hostname string

	// Mechanisms are the SASL mechanisms that a server offers. It also serves
	// clients that skip SASL.
	Mechanisms []string
	// Authenticate judges a client's credentials; its error is shown to the client.
	Authenticate func(Credentials) error
	// Credentials are what a client presents. With none, it skips SASL.
	Credentials Credentials

	// OnAttach is called when the peer asks for a link. It, or any goroutine
	// later, must call [Link.Accept] or [Link.Detach].
	OnAttach func(*Link)
	// OnRefused, if set, hears of each message or outcome of a transaction that the
	// engine itself rejects or drops, since the transaction must not commit without it.
	OnRefused func(transaction string, reason *Error)

	// IdleTimeout closes a connection on which nothing arrives. The peer is
	// asked to show life twice as often.
	IdleTimeout time.Duration
	// TrustTimeout is how long a server gives its client to earn [Conn.Trust].
	TrustTimeout time.Duration
	// FrameSize is the largest frame that the peer may send.
	FrameSize uint32
	// SessionWindow is how many transfer frames the peer may send ahead.
	SessionWindow uint32
	// MaxLinks bounds the connection's links, and its sessions too.
	MaxLinks int
	// MaxHeld bounds the bytes received and not yet settled. At half of it
	// senders get no more credit, and at all of it we stop reading.
	MaxHeld int
	// MaxPartial bounds the bytes of messages that have begun to arrive and not
	// finished. A message that would pass it is rejected.
	MaxPartial int
	// MaxUnsettled bounds the messages that we sent and the peer has not
	// settled. A link that would pass it is detached.
	MaxUnsettled int
}

func (c Config) withDefaults() Config {
	c.ContainerID = cmp.Or(c.ContainerID, "twinbus")
	c.IdleTimeout = cmp.Or(c.IdleTimeout, 2*time.Minute)
	c.TrustTimeout = cmp.Or(c.TrustTimeout, 20*time.Second)
	c.FrameSize = min(cmp.Or(c.FrameSize, MaxFrameSize), MaxFrameSize)
	c.SessionWindow = cmp.Or(c.SessionWindow, 1<<20)
	c.MaxLinks = cmp.Or(c.MaxLinks, 1<<15)
	c.MaxHeld = cmp.Or(c.MaxHeld, 64<<20)
	c.MaxPartial = cmp.Or(c.MaxPartial, 256<<20)
	c.MaxUnsettled = cmp.Or(c.MaxUnsettled, 1<<20)
	return c
}
