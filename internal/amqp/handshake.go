package amqp

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

const (
	amqpHeader = "AMQP\x00\x01\x00\x00"
	saslHeader = "AMQP\x03\x01\x00\x00"

	saslOK      uint8 = 0
	saslRefused uint8 = 1

	plain = "PLAIN"
)

var errNotAMQP = errors.New("the peer does not speak AMQP 1.0")

// Credentials are a SASL mechanism and its initial response.
type Credentials struct {
	Mechanism string
	Response  []byte
}

// Plain makes the credentials of the PLAIN mechanism.
func Plain(user, password string) Credentials {
	return Credentials{plain, []byte("\x00" + user + "\x00" + password)}
}

// Plain reads the user and password, and reports whether the mechanism is PLAIN.
func (c Credentials) Plain() (user, password string, ok bool) {
	_, rest, _ := strings.Cut(string(c.Response), "\x00")
	user, password, _ = strings.Cut(rest, "\x00")
	return user, password, c.Mechanism == plain
}

func (c *Conn) greetClient() error {
	header, err := c.in.take(headerSize)
	if err == nil && string(header) == saslHeader {
		if err = c.authenticateClient(); err == nil {
			header, err = c.in.take(headerSize)
		}
	}
	if err != nil {
		return err
	}
	if string(header) != amqpHeader {
		c.locked(func() { c.writeBytes(amqpHeader) }) // tells the peer which version we do speak
		return errNotAMQP
	}
	c.locked(c.writeOpen)
	return c.readOpen()
}

func (c *Conn) authenticateClient() error {
	var offered codec.Array
	for _, name := range c.config.Mechanisms {
		offered = append(offered, codec.Symbol(name))
	}
	c.locked(func() {
		c.writeBytes(saslHeader)
		c.write(0, mechanismsCode, offered)
	})
	f, err := c.expect(saslFrame, initCode)
	if err != nil {
		return err
	}
	credentials := Credentials{Mechanism: f.text(), Response: f.binary()}
	if !slices.Contains(c.config.Mechanisms, credentials.Mechanism) {
		err = fmt.Errorf("the SASL mechanism must be one of %s", strings.Join(c.config.Mechanisms, ", "))
	} else if c.config.Authenticate != nil {
		err = c.config.Authenticate(credentials)
	}
	if err != nil {
		text := err.Error()
		c.locked(func() { c.write(0, outcomeCode, saslRefused, []byte(text[:min(len(text), minFrameSize/2)])) })
		return Errorf(Unauthorized, "%s", text)
	}
	c.locked(func() { c.write(0, outcomeCode, saslOK) })
	return nil
}

func (c *Conn) greetServer() error {
	if c.config.Credentials.Mechanism != "" {
		if err := c.presentCredentials(); err != nil {
			return err
		}
	}
	c.locked(c.writeOpen)
	if err := c.expectHeader(amqpHeader); err != nil {
		return err
	}
	return c.readOpen()
}

func (c *Conn) presentCredentials() error {
	c.locked(func() { c.writeBytes(saslHeader) })
	if err := c.expectHeader(saslHeader); err != nil {
		return err
	}
	if _, err := c.expect(saslFrame, mechanismsCode); err != nil {
		return err
	}
	c.locked(func() {
		c.write(0, initCode, codec.Symbol(c.config.Credentials.Mechanism), c.config.Credentials.Response)
	})
	f, err := c.expect(saslFrame, outcomeCode)
	if err == nil && (f.mandatory() != uint32(saslOK) || f.bad) {
		return Errorf(Unauthorized, "SASL failed: %s", f.binary())
	}
	return err
}

func (c *Conn) expectHeader(want string) error {
	header, err := c.in.take(headerSize)
	if err == nil && string(header) != want {
		return errNotAMQP
	}
	return err
}

func (c *Conn) expect(kind byte, code uint64) (fields, error) {
	for {
		next, err := c.in.frame(kind, c.config.FrameSize)
		if err != nil {
			return fields{}, err
		}
		if len(next.performative) > 0 || c.in.total.Load() > MaxUntrusted {
			f := fieldsOf(next.performative)
			if f.code != code {
				return f, Errorf(IllegalState, "the next frame had to be %s", typeNames[code])
			}
			return f, nil
		}
	}
}

func (c *Conn) writeOpen() {
	c.writeBytes(amqpHeader)
	c.write(0, openCode, c.config.ContainerID, orNull(c.config.Hostname), c.config.FrameSize,
		uint16(math.MaxUint16), uint32(c.config.IdleTimeout.Milliseconds()/2))
	c.opened = true
}

func (c *Conn) readOpen() error {
	f, err := c.expect(amqpFrame, openCode)
	if err != nil {
		return err
	}
	f.skip(2)
	frameSize, channelMax, idleTimeout := f.uintOr(MaxFrameSize), f.uintOr(math.MaxUint16), f.uintOr(0)
	if err := f.check(); err != nil {
		return err
	}
	if frameSize < minFrameSize {
		return Errorf(InvalidField, "max-frame-size is %d, and may not be under %d", frameSize, minFrameSize)
	}
	c.locked(func() {
		c.peerFrameSize = int(min(frameSize, MaxFrameSize))
		c.channels.max = min(channelMax, math.MaxUint16)
		c.startPulse(time.Duration(idleTimeout) * time.Millisecond)
	})
	return nil
}
