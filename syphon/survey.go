package syphon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	surveyEvery = time.Second
	// A hosted secondary is surveyed by peeking, which costs far more, and so
	// only this often and this deep into each queue.
	peekEvery, peekDepth = 10 * time.Second, 1000
	// drainCheck is the least time between surveys when their result ends the run.
	drainCheck = 50 * time.Millisecond
)

var errEnough = errors.New("seen enough")

// backlog is what is parked for one destination.
type backlog struct {
	messages, bytes int64
	// oldest is zero only if nothing is parked, not even a marker.
	oldest time.Time
	dead   int64
}

func (b backlog) plus(other backlog) backlog {
	if b.oldest.IsZero() || !other.oldest.IsZero() && other.oldest.Before(b.oldest) {
		b.oldest = other.oldest
	}
	return backlog{b.messages + other.messages, b.bytes + other.bytes, b.oldest, b.dead + other.dead}
}

// keepSurveying measures the backlog until ctx ends, and calls whenEmpty, if
// there is one, on finding none.
func (s *Syphon) keepSurveying(ctx context.Context, away *connection, whenEmpty func()) {
	for {
		began, pause := time.Now(), surveyEvery
		found, err := s.survey(ctx, away)
		if ctx.Err() != nil {
			return
		}
		s.destinations.record(time.Now(), found, err)
		var total backlog
		for _, b := range found {
			total = total.plus(b)
		}
		switch {
		case whenEmpty != nil && err == nil && total.messages == 0 && total.oldest.IsZero():
			whenEmpty()
		case whenEmpty != nil:
			pause = max(drainCheck, 4*time.Since(began))
		case away.facts.Namespace == "":
			pause = peekEvery
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (s *Syphon) survey(ctx context.Context, away *connection) (map[string]backlog, error) {
	ctx, cancel := context.WithTimeout(ctx, away.stallLimit(0))
	defer cancel()
	measure := askBacklog
	if away.facts.Namespace == "" {
		measure = s.peekBacklog
	}
	var (
		mu     sync.Mutex
		found  = map[string]backlog{}
		queues errgroup.Group
	)
	add := func(path string, b backlog) {
		mu.Lock()
		defer mu.Unlock()
		found[path] = found[path].plus(b)
	}
	// All at once, as each answer may wait behind megabytes of messages.
	queues.SetLimit(stream.DefaultTransferQueues)
	for _, queue := range s.transferQueues(away) {
		queues.Go(func() error {
			// In this order, a message that is dead-lettered meanwhile cannot be missed.
			err := measure(ctx, away, queue, add)
			if err == nil {
				err = measure(ctx, away, deadLetters(queue), func(path string, b backlog) { add(path, backlog{dead: max(b.messages, 1)}) })
			}
			if err != nil && !away.lacks(err) {
				return fmt.Errorf("measure %s: %w", queue, err)
			}
			return nil
		})
	}
	return found, queues.Wait()
}

// lacks reports whether err says that a transfer queue has not been needed yet.
// A hosted secondary makes none by itself, so there a missing one is a mistake.
func (c *connection) lacks(err error) bool {
	return errors.Is(err, fault.NotFound) && c.facts.Namespace != ""
}

func deadLetters(queue string) string {
	return entity.Address{Path: queue, Subqueue: entity.DeadLetters}.String()
}

func askBacklog(ctx context.Context, away *connection, address string, add func(string, backlog)) error {
	reply, err := away.Request(ctx, address, stream.OpBacklog, map[string]any{})
	entries, _ := reply.Body["destinations"].([]any)
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		var b backlog
		b.messages, _ = codec.Integer(fields["messages"])
		b.bytes, _ = codec.Integer(fields["bytes"])
		b.oldest, _ = fields["oldest"].(time.Time)
		path, _ := fields["path"].(string)
		add(path, b)
	}
	return err
}

func (s *Syphon) peekBacklog(ctx context.Context, away *connection, address string, add func(string, backlog)) error {
	seen := 0
	err := s.scan(ctx, peeker(away, address), 1, func(p *parcel) error {
		add(p.path, backlog{messages: int64(p.messages), bytes: int64(p.size), oldest: p.parkedAt})
		if seen++; seen == peekDepth {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func peeker(away *connection, address string) func(context.Context, int64, int) ([]*amqp.Message, error) {
	return func(ctx context.Context, from int64, count int) ([]*amqp.Message, error) {
		return intake.Peek(ctx, away.Conn, address, from, count)
	}
}
