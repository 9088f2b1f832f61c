// Package intake receives locked messages from a remote broker in bulk.
//
// It settles by lock token, through the entity's management node: one request
// then confirms thousands of messages, where go-amqp would write a frame, and
// wait for a reply, for each.
package intake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
)

const (
	sessionFilter     = "com.microsoft:session-filter"
	sessionFilterCode = 0x137000000C
	// sessionWait is how long the broker may wait for a session to have messages.
	sessionWait = 50 * time.Second
	// A session's lock is renewed when a third of it has run, within these
	// bounds, which keep a clock that is wrong from losing it.
	soonestRenewal, latestRenewal = time.Second, 5 * time.Second
)

// Receiver is a peek-lock link.
type Receiver struct {
	conn    *remote.Conn
	session *amqp.Session
	link    *amqp.Receiver
	address string
	id      *string

	stopRenewing context.CancelFunc
	renewer      sync.WaitGroup
}

// Open attaches to an entity without sessions, or to a dead-letter queue.
func Open(ctx context.Context, conn *remote.Conn, address string) (*Receiver, error) {
	return attach(ctx, conn, address, amqp.ReceiverOptions{})
}

// Accept locks a session, and keeps it locked until Close. With a nil id it
// waits for any that has messages, and may give up with [fault.Timeout].
func Accept(ctx context.Context, conn *remote.Conn, address string, id *string) (*Receiver, error) {
	var wanted any
	if id != nil {
		wanted = *id
	}
	r, err := attach(ctx, conn, address, amqp.ReceiverOptions{
		Filters:    []amqp.LinkFilter{amqp.NewLinkFilter(sessionFilter, sessionFilterCode, wanted)},
		Properties: map[string]any{"com.microsoft:timeout": uint32(sessionWait.Milliseconds())},
	})
	if err != nil {
		return nil, err
	}
	locked, named := r.link.LinkSourceFilterValue(sessionFilter).(string)
	if !named {
		r.Close()
		return nil, errors.New("the broker did not say which session it locked")
	}
	r.id = &locked
	ctx, r.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	r.renewer.Go(func() { r.renew(ctx) })
	return r, nil
}

func attach(ctx context.Context, conn *remote.Conn, address string, options amqp.ReceiverOptions) (*Receiver, error) {
	session, err := conn.NewSession(ctx)
	if err != nil {
		return nil, err
	}
	options.Credit, options.SettlementMode = -1, amqp.ReceiverSettleModeSecond.Ptr()
	link, err := session.NewReceiver(ctx, address, &options)
	if err != nil {
		conn.EndSession(session)
		return nil, remote.Translate(err)
	}
	return &Receiver{conn: conn, session: session, link: link, address: address, stopRenewing: func() {}}, nil
}

// renew reports no failure: once the lock runs out, the broker detaches the link.
func (r *Receiver) renew(ctx context.Context) {
	for wait := soonestRenewal; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		reply, _ := r.request(ctx, "renew-session-lock", map[string]any{})
		until, _ := reply.Body["expiration"].(time.Time)
		wait = min(max(time.Until(until)/3, soonestRenewal), latestRenewal)
	}
}

// Session is the id of the session that [Accept] locked.
func (r *Receiver) Session() string { return *r.id }

// IsEmpty reports whether the session has neither messages nor state, or the broker cannot say.
func (r *Receiver) IsEmpty(ctx context.Context) bool {
	ids, _ := Sessions(ctx, r.conn, r.address)
	return !slices.Contains(ids, *r.id)
}

// Grant lets the broker send n more messages. It sends none before the first grant.
func (r *Receiver) Grant(n int) {
	if n > 0 {
		_ = r.link.IssueCredit(uint32(n)) // fails only during GiveBack
	}
}

// Take waits for a message, and returns it with all others that have arrived.
func (r *Receiver) Take(ctx context.Context) (batch []*amqp.Message, err error) {
	m, err := r.link.Receive(ctx, nil)
	for ; m != nil; m = r.link.Prefetched() {
		batch = append(batch, m)
	}
	return batch, remote.Translate(err)
}

// Complete removes messages, and returns once the broker has committed that.
func (r *Receiver) Complete(ctx context.Context, tokens []amqp.UUID) error {
	return r.settle(ctx, tokens, "completed", nil)
}

// GiveBack takes back the credit granted, and unlocks these messages and any not yet taken.
func (r *Receiver) GiveBack(ctx context.Context, tokens []amqp.UUID) error {
	if err := r.link.DrainCredit(ctx, nil); err != nil {
		return remote.Translate(err)
	}
	for m := r.link.Prefetched(); m != nil; m = r.link.Prefetched() {
		tokens = append(tokens, Token(m))
	}
	return r.settle(ctx, tokens, "abandoned", nil)
}

// DeadLetter moves messages to the dead-letter queue, adding properties to each.
func (r *Receiver) DeadLetter(ctx context.Context, tokens []amqp.UUID, reason, description string, properties map[string]any) error {
	return r.settle(ctx, tokens, "suspended", map[string]any{
		"deadletter-reason": reason, "deadletter-description": description, "properties-to-modify": properties,
	})
}

func (r *Receiver) settle(ctx context.Context, tokens []amqp.UUID, status string, details map[string]any) (err error) {
	const mostAtOnce = 4096
	for len(tokens) > 0 && err == nil {
		n := min(len(tokens), mostAtOnce)
		body := map[string]any{"lock-tokens": tokens[:n], "disposition-status": status}
		maps.Copy(body, details)
		_, err = r.request(ctx, "update-disposition", body)
		tokens = tokens[n:]
	}
	return err
}

// Peek is the package's [Peek], within the receiver's session if it has one.
func (r *Receiver) Peek(ctx context.Context, from int64, count int) ([]*amqp.Message, error) {
	return peeked(r.request(ctx, "peek-message", peekRequest(from, count)))
}

func (r *Receiver) request(ctx context.Context, operation string, body map[string]any) (remote.Reply, error) {
	if r.id != nil {
		body["session-id"] = *r.id
	}
	return r.conn.RequestFor(ctx, r.link.LinkName(), r.address, "com.microsoft:"+operation, body)
}

// Close detaches, without waiting for the broker. A session's unsettled
// messages go back to its front.
func (r *Receiver) Close() {
	r.stopRenewing()
	r.renewer.Wait()
	r.conn.EndSession(r.session)
}

// NoSession reports whether an error from [Accept] says only that there was none to be had.
func NoSession(err error) bool {
	return errors.Is(err, fault.Timeout) || errors.Is(err, fault.SessionHeld)
}
