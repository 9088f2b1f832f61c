package gateway

import (
	"context"
	"errors"
	"math"
	"net/http"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/stream"
)

// pairedOperations are the requests that travel in the stream, and so can park.
var pairedOperations = map[string]func(context.Context, *paired.Sender, *dialect.Arguments) (codec.Map, error){
	dialect.OpSchedule: schedule,
	dialect.OpCancel:   cancelScheduled,
}

func (c *connection) manage(r *dialect.Request) func() dialect.Response {
	checked := c.tokensChecked()
	work := func() dialect.Response {
		<-checked
		ctx, cancel := context.WithTimeout(r.Context(), longestWait)
		defer cancel()
		answer, err := c.perform(ctx, r)
		if err != nil {
			c.transactions.doom(r.Transaction, err)
			return c.gateway.amqp.Failure(err)
		}
		return answer
	}
	if r.Transaction == "" {
		return work
	}
	answers := make(chan dialect.Response, 1)
	c.transactions.inOrder.run(func() { answers <- work() }) // the next frame may be the commit
	return func() dialect.Response {
		select {
		case answer := <-answers:
			return answer
		case <-c.life.Done():
			return c.gateway.amqp.Failure(c.life.Err())
		}
	}
}

func (c *connection) perform(ctx context.Context, r *dialect.Request) (dialect.Response, error) {
	if pairedOperations[r.Operation()] != nil && r.Transaction == "" && checkDestination(r.Node) == nil {
		// A token that is good only for the management node can still go home.
		if p, err := c.permitFor(ctx, r.Node.Path); !errors.Is(err, fault.Unauthorized) {
			if err != nil {
				return dialect.Response{}, err
			}
			body, err := c.gateway.performPaired(ctx, r, p.grant)
			return dialect.Response{Status: http.StatusOK, Body: body}, err
		}
	}
	h, err := c.homeFor(ctx, r.Node.String())
	if err == nil && r.Transaction != "" {
		_, err = c.transactions.on(h, r.Transaction)
	}
	if err != nil {
		return dialect.Response{}, err
	}
	reply, err := h.call(ctx, r.Node.String(), r.Transaction, r.Message)
	return dialect.Response{Relayed: reply}, err
}

func (g *Gateway) performPaired(ctx context.Context, r *dialect.Request, by *grant) (codec.Map, error) {
	arguments, err := r.Arguments()
	if err != nil {
		return nil, err
	}
	weight := paired.Weight([][]byte{r.Body}, maxInFlight)
	if err := g.room.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	defer g.room.Release(weight)
	s, _, err := g.join(ctx, by, r.Node.Path)
	if err != nil {
		return nil, err
	}
	defer s.Release()
	body, err := pairedOperations[r.Operation()](ctx, s, arguments)
	return body, forSDK(err)
}

// A caller gets a handle with its sign cleared, because the stock Go SDK cannot
// send a negative number back whole. It is still above any sequence number.

func schedule(ctx context.Context, s *paired.Sender, a *dialect.Arguments) (codec.Map, error) {
	messages := a.Messages()
	if a.Err != nil {
		return nil, a.Err
	}
	if err := stream.CheckBatch(messages); err != nil {
		return nil, err
	}
	numbers, err := s.Schedule(ctx, messages)
	shown := make(codec.Array, len(numbers))
	for i, number := range numbers {
		shown[i] = number & math.MaxInt64
	}
	return codec.Map{{Key: dialect.SequenceNumbers, Value: shown}}, err
}

func cancelScheduled(ctx context.Context, s *paired.Sender, a *dialect.Arguments) (codec.Map, error) {
	numbers := a.Sequences()
	if a.Err != nil {
		return nil, a.Err
	}
	for i, number := range numbers {
		if number >= stream.HandleMark {
			numbers[i] |= math.MinInt64
		}
	}
	return nil, s.CancelScheduled(ctx, numbers)
}
