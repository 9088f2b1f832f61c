package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/spool"
)

// ErrSpoolFull refuses a send for which the spool has no room. Nothing older is dropped for it.
var ErrSpoolFull = spool.ErrFull

var errNoSpool = errors.New("the client has no spool; set Options.Spool")

// Spool is a file in which sends wait while no region takes them. With one, a
// send that returns nil is on disk in a region or, failing that, in this file.
type Spool struct {
	// Path is the file, which is made if need be. Only one client can have it open.
	Path string
	// MaxBytes bounds the sends in it, refused ones included; 64 MiB.
	MaxBytes int64
	// After is how long a send waits for a region's answer before it is
	// acknowledged from the file alone; 2 s. Sends behind such a one do not wait.
	After time.Duration
}

// SpoolState is what the spool holds.
type SpoolState struct {
	// Sends wait for a region. Refused ones wait for the application.
	Sends, Refused int
	Bytes          int64
}

// RefusedSend is a send that was acknowledged from the spool, and that a broker
// then refused for good. It stays in the spool until it is resent or discarded.
type RefusedSend struct {
	ID uint64
	// Spooled is when it was sent.
	Spooled time.Time
	// Err gives the queue or topic, and the cause.
	Err *Error
	// Messages is empty if the file was damaged.
	Messages []*amqp.Message
}

func (c *Client) openSpool(options Options, config *paired.Config, routing *paired.AtlasConfig) (err error) {
	if options.Spool.Path == "" || options.Spool.MaxBytes < 0 || options.Spool.After < 0 {
		return errors.New("the option Spool needs a Path, and no negative MaxBytes or After")
	}
	if c.spool, err = spool.Open(options.Spool.Path, cmp.Or(options.Spool.MaxBytes, 64<<20)); err != nil {
		return err
	}
	config.Spool, config.SpoolAfter = c.spool, cmp.Or(options.Spool.After, 2*time.Second)
	if usage, _ := c.spool.Usage(); usage.Refused > 0 {
		options.Logger.Warn("the spool holds refused sends", "count", usage.Refused)
	}
	if routing != nil {
		c.rememberAnswers(routing)
	}
	return nil
}

// rememberAnswers lets a device that restarts while the routers are down find its regions.
func (c *Client) rememberAnswers(routing *paired.AtlasConfig) {
	note := "regions of " + routing.Namespace
	_ = json.Unmarshal([]byte(c.spool.Note(note)), &routing.Last) // there is none at first
	routing.Keep = func(answer lookup.Answer) {
		// Less what changes from one answer to the next, to spare the disk.
		kept := lookup.Answer{Namespace: answer.Namespace, Regions: answer.Allowed()}
		for i := range kept.Regions {
			kept.Regions[i].Why, kept.Regions[i].Health = "", lookup.Healthy
		}
		text, _ := json.Marshal(kept)
		if err := c.spool.SetNote(note, string(text)); err != nil {
			routing.Logger.Warn("cannot keep the routers' answer in the spool", "error", err)
		}
	}
}

// DrainSpool waits until no send in the spool waits for a region, or ctx ends.
// It fails if the spool then holds refused sends.
func (c *Client) DrainSpool(ctx context.Context) error {
	for c.spool != nil {
		usage, changed := c.spool.Usage()
		if usage.Sends == 0 && usage.Refused > 0 {
			return fmt.Errorf("the spool holds %d refused sends; see RefusedSends", usage.Refused)
		} else if usage.Sends == 0 {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("%d sends are still in the spool: %w", usage.Sends, ctx.Err())
		}
	}
	return nil
}

// RefusedSends lists the refused sends in the spool, oldest first.
func (c *Client) RefusedSends() (sends []RefusedSend, err error) {
	if c.spool == nil {
		return nil, nil
	}
	records, err := c.spool.Refused()
	for _, r := range records {
		send := RefusedSend{ID: r.Number, Spooled: r.At, Err: newError(r.Path, r.Refusal)}
		for _, encoded := range r.Messages {
			if m := new(amqp.Message); m.UnmarshalBinary(encoded) == nil {
				send.Messages = append(send.Messages, m)
			}
		}
		sends = append(sends, send)
	}
	return sends, err
}

// ResendRefused sends a refused send again, as a new one behind the others, and
// discards it if that succeeds.
func (c *Client) ResendRefused(ctx context.Context, id uint64) error {
	if c.spool == nil {
		return errNoSpool
	}
	record, err := c.spool.FindRefused(id)
	if err != nil {
		return err
	}
	if record.Refusal.Error() == spool.ErrDamaged.Error() {
		return newError(record.Path, record.Refusal)
	}
	sender, err := c.pair.NewSender(record.Path)
	if err == nil {
		defer sender.Release()
		_, err = sender.Resend(ctx, record.Messages)
	}
	if err != nil {
		return newError(record.Path, err)
	}
	return c.spool.Discard(id)
}

// DiscardRefused deletes a refused send.
func (c *Client) DiscardRefused(id uint64) error {
	if c.spool == nil {
		return errNoSpool
	}
	return c.spool.Discard(id)
}

func (c *Client) spoolState() SpoolState {
	if c.spool == nil {
		return SpoolState{}
	}
	usage, _ := c.spool.Usage()
	return SpoolState(usage)
}
