package main

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
)

const (
	// The number of messages locked at once doubles up to maxTaken, while they
	// are small and the output keeps up, so that few locks run out.
	maxTaken      = 512
	maxTakenBytes = 8 << 20
	slowOutput    = 100 * time.Millisecond

	// sessionLull is the silence after which --all-sessions tries the next session.
	sessionLull = 5 * time.Millisecond
	// firstRenewal comes before the shortest lock can end.
	firstRenewal = 500 * time.Millisecond

	sessionFilter     = "com.microsoft:session-filter"
	sessionFilterCode = 0x00000137000000C
)

// drain is one run of "twinbus receive".
type drain struct {
	*receiveFlags
	conn     *remote.Conn
	amqp     *amqp.Session
	path     string
	out      io.Writer
	received int
}

func (d *drain) wanted() int {
	if d.count == 0 {
		return math.MaxInt
	}
	return d.count - d.received
}

func (d *drain) run(ctx context.Context) error {
	for ctx.Err() == nil && d.wanted() > 0 {
		link, err := d.attach(ctx)
		noSession := d.allSessions && errors.Is(err, fault.Timeout)
		switch {
		case noSession && d.follow:
			continue
		case noSession || err != nil && ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		if err := d.read(ctx, link); err != nil || !d.allSessions {
			return err
		}
	}
	return nil
}

func (d *drain) attach(ctx context.Context) (*amqp.Receiver, error) {
	options := &amqp.ReceiverOptions{Credit: -1, SettlementMode: amqp.ReceiverSettleModeSecond.Ptr()}
	wait := min(d.wait, time.Minute)
	if d.allSessions {
		options.Filters = []amqp.LinkFilter{amqp.NewLinkFilter(sessionFilter, sessionFilterCode, nil)}
		options.Properties = map[string]any{"com.microsoft:timeout": uint32(max(wait.Milliseconds(), 1))}
	} else if d.session != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewLinkFilter(sessionFilter, sessionFilterCode, d.session)}
	}
	ctx, cancel := context.WithTimeout(ctx, wait+patience)
	defer cancel()
	link, err := d.amqp.NewReceiver(ctx, d.path, options)
	return link, remote.Translate(err)
}

// read prints and completes messages until the link has no more, and closes it.
func (d *drain) read(ctx context.Context, link *amqp.Receiver) error {
	var renewer sync.WaitGroup
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer renewer.Wait()
	defer stop()
	if id, ok := link.LinkSourceFilterValue(sessionFilter).(string); ok {
		renewer.Go(func() { d.holdSession(renewing, link, id) })
	}
	var taken []*amqp.Message
	defer func() { giveBack(ctx, link, taken) }()

	wait := d.wait
	for window, credit := 1, 0; d.wanted() > 0 && ctx.Err() == nil; {
		if more := min(window, d.wanted()) - credit; more > 0 {
			if err := link.IssueCredit(uint32(more)); err != nil {
				return err
			}
			credit += more
		}
		var err error
		if taken, err = take(ctx, link, wait); err != nil || len(taken) == 0 && (!d.follow || d.allSessions) {
			return err
		}
		if len(taken) == 0 {
			continue
		}
		began := time.Now()
		size, err := printMessages(d.out, taken, d.json)
		if err != nil {
			return err
		}
		window = min(2*window, maxTaken, max(maxTakenBytes*len(taken)/max(size, 1), 1))
		if time.Since(began) > slowOutput {
			window = 1
		}
		written := taken
		taken, credit = nil, credit-len(written)
		if err := d.complete(ctx, link, written); err != nil {
			return err
		}
		if d.allSessions {
			wait = sessionLull
		}
	}
	return nil
}

// take waits for one message, and adds those that have come with it.
func take(ctx context.Context, link *amqp.Receiver, wait time.Duration) ([]*amqp.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	first, err := link.Receive(ctx, nil)
	if err != nil && !errors.Is(err, ctx.Err()) {
		return nil, err
	}
	return withPrefetched(link, first), nil
}

func withPrefetched(link *amqp.Receiver, first *amqp.Message) (messages []*amqp.Message) {
	for m := first; m != nil; m = link.Prefetched() {
		messages = append(messages, m)
	}
	return messages
}

func (d *drain) complete(ctx context.Context, link *amqp.Receiver, messages []*amqp.Message) error {
	ctx, cancel := patiently(ctx)
	defer cancel()
	var completions errgroup.Group // together, so that they share a sync
	var completed atomic.Int64
	for _, m := range messages {
		completions.Go(func() error {
			err := link.AcceptMessage(ctx, m)
			if err == nil {
				completed.Add(1)
			}
			return err
		})
	}
	err := completions.Wait()
	d.received += int(completed.Load())
	return err
}

// giveBack unlocks what was not written, and closes the link. If that fails,
// the locks run out by themselves.
func giveBack(ctx context.Context, link *amqp.Receiver, unwritten []*amqp.Message) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = link.DrainCredit(ctx, nil)
	for _, m := range append(unwritten, withPrefetched(link, link.Prefetched())...) {
		_ = link.ReleaseMessage(ctx, m)
	}
	_ = link.Close(ctx)
}

// holdSession renews a session's lock. If it cannot, the broker ends the link.
func (d *drain) holdSession(ctx context.Context, link *amqp.Receiver, id string) {
	for wait := firstRenewal; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		reply, err := d.conn.RequestFor(ctx, link.LinkName(), d.path, "com.microsoft:renew-session-lock", map[string]any{"session-id": id})
		if err != nil {
			return
		}
		until, _ := reply.Body["expiration"].(time.Time)
		wait = max(time.Until(until)/3, firstRenewal)
	}
}
