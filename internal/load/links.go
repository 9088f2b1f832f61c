package load

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"
)

// unconfirmed is a send in flight.
type unconfirmed struct {
	receipt amqp.SendReceipt
	sentAt  time.Time
}

func (r *run) send(ctx context.Context, session *amqp.Session, until time.Time) error {
	link, err := session.NewSender(ctx, r.target.Address, &amqp.SenderOptions{SettlementMode: amqp.SenderSettleModeUnsettled.Ptr()})
	if err != nil {
		return err
	}
	window, flights := make(chan struct{}, r.Window), make(chan unconfirmed, r.Window)
	halves, ctx := errgroup.WithContext(ctx)
	halves.Go(func() error { return r.confirm(ctx, flights, window) })
	halves.Go(func() error {
		defer close(flights)
		body := bytes.Clone(r.ledger.pattern)
		message := &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{body}}
		for {
			select {
			case window <- struct{}{}:
			case <-ctx.Done():
				return ctx.Err()
			}
			now := time.Now()
			if now.After(until) || !r.ledger.issue(body) {
				return nil
			}
			receipt, err := link.SendWithReceipt(ctx, message, nil)
			if err != nil {
				return fmt.Errorf("send: %w", err)
			}
			flights <- unconfirmed{receipt, now}
		}
	})
	if err := halves.Wait(); err != nil {
		return err
	}
	r.sending.Add(-1)
	r.finishIfDone()
	return nil
}

func (r *run) confirm(ctx context.Context, flights <-chan unconfirmed, window <-chan struct{}) error {
	var latencies []time.Duration
	for flight := range flights {
		outcome, err := flight.receipt.Wait(ctx)
		if err != nil {
			return fmt.Errorf("await a confirmation: %w", err)
		}
		if _, accepted := outcome.(*amqp.StateAccepted); !accepted {
			return fmt.Errorf("the broker refused a message: %v", outcome)
		}
		r.ledger.confirmed.Add(1)
		latencies = append(latencies, time.Since(flight.sentAt))
		<-window
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latencies = append(r.latencies, latencies...)
	return nil
}

func (r *run) receive(ctx, unfinished context.Context, session *amqp.Session) error {
	link, err := session.NewReceiver(ctx, r.target.Address, &amqp.ReceiverOptions{
		Credit: int32(r.Window), RequestedSenderSettleMode: amqp.SenderSettleModeUnsettled.Ptr(),
	})
	if err != nil {
		return err
	}
	for {
		message, err := link.Receive(unfinished, nil)
		if err != nil && unfinished.Err() != nil {
			closing, cancel := context.WithTimeout(ctx, r.Patience)
			defer cancel()
			return link.Close(closing) // whose answer shows that the broker has read every settlement
		}
		if err == nil {
			err = link.AcceptMessage(ctx, message)
		}
		if err == nil {
			err = r.ledger.arrive(message.GetData())
		}
		if err != nil {
			return fmt.Errorf("receive: %w", err)
		}
		r.finishIfDone()
	}
}
