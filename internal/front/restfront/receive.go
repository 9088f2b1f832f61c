package restfront

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/rest"
)

const (
	defaultWait = time.Minute
	maxWait     = 4 * time.Minute

	// A body is written a piece at a time, and the client has pieceTime for each.
	piece     = 256 << 10
	pieceTime = time.Minute
)

// receive always locks the message first, so that it can go back to its queue
// if the client turns out to have gone.
func (c *call) receive() error {
	wait, err := c.wait()
	if err != nil {
		return err
	}
	// net/http notices a client's going only once its body has been read.
	if _, err := io.CopyN(io.Discard, c.r.Body, piece); !errors.Is(err, io.EOF) {
		return fault.BadArgument.Errorf("a receive takes no body")
	}
	source, err := c.caller.OpenReceiver(c.Address, namespace.PeekLock)
	if err != nil {
		return err
	}
	defer source.Close()
	ctx, cancel := context.WithTimeout(c.r.Context(), wait)
	defer cancel()
	defer context.AfterFunc(c.stopping, cancel)()
	taken, err := source.Take(ctx, 1)
	if err != nil {
		return err
	}
	if len(taken) == 0 {
		c.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	c.Lock = taken[0].LockToken
	giveBack := func() { source.Settle(namespace.Settlement{Token: c.Lock, Outcome: namespace.Release}, nil) }
	if err := source.Check(); err != nil { // the token may have expired during the wait
		giveBack()
		return err
	}
	if c.deliver(&taken[0]) != nil {
		giveBack()
		panic(http.ErrAbortHandler) // drops the connection, so that a part cannot pass for the whole
	}
	return nil
}

func (c *call) wait() (time.Duration, error) {
	text := c.r.URL.Query().Get("timeout")
	if text == "" {
		return defaultWait, nil
	}
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, fault.BadArgument.Errorf("timeout is %.100q; it must be a whole number of seconds", text)
	}
	return min(time.Duration(seconds)*time.Second, maxWait), nil
}

// deliver writes the response. To receive and delete, it commits the deletion
// just before the last piece: no client has a whole message that is still in the
// queue, and one that goes away any earlier loses nothing.
func (c *call) deliver(d *message.Delivery) error {
	status, deletes := http.StatusCreated, c.Operation == rest.OpReceiveAndDelete
	if deletes {
		status, d.LockedUntil = http.StatusOK, 0
	}
	body := rest.Present(c.w.Header(), c.r, c.Address, d)
	last := max(len(body)-1, 0) / piece * piece
	conn := http.NewResponseController(c.w)
	write := func(part []byte) error {
		_ = conn.SetWriteDeadline(time.Now().Add(pieceTime)) // if the connection has gone, the write says so
		_, err := c.w.Write(part)
		return err
	}
	c.w.WriteHeader(status)
	for part := range slices.Chunk(body[:last], piece) {
		if err := write(part); err != nil {
			return err
		}
		if _, err := c.renew(); err != nil { // a download may outlast the lock
			return err
		}
	}
	err := c.r.Context().Err()
	if err == nil && deletes {
		err = c.settle(namespace.Complete)
	}
	if err == nil {
		err = write(body[last:])
	}
	if err != nil {
		return err
	}
	return conn.Flush()
}

// settle waits for the result even if the client seems to have gone: it may only
// have closed its own half of the connection.
func (c *call) settle(outcome namespace.Outcome) error {
	return c.caller.Node(c.Address).Settle(context.WithoutCancel(c.r.Context()), []namespace.Settlement{{Token: c.Lock, Outcome: outcome}})
}

func (c *call) renew() (time.Time, error) {
	ends, err := c.caller.Node(c.Address).RenewLocks([]codec.UUID{c.Lock})
	if err != nil {
		return time.Time{}, err
	}
	return ends[0], nil
}
