package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

func TestBothRegionsDown(t *testing.T) {
	eachKindOfPair(t, func(t *testing.T, p *pair, c *client.Client) {
		s := p.sender(c, "orders")
		endPrimary, endSecondary := p.outage(dead), p.toSecondary.Apply(dead)
		p.await(c, "orders", "both links failed", func(d client.DestinationState) bool { return d.Primary.Err != nil && d.Secondary.Err != nil })
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := s.SendMessage(ctx, text("refused"), nil)
		sdk, _ := errors.AsType[*azservicebus.Error](err)
		if !errors.Is(err, client.ErrUnavailable) || !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrOutcomeUnknown) ||
			!client.Retryable(err) || sdk == nil || sdk.Code != azservicebus.CodeConnectionLost || !strings.Contains(err.Error(), p.toSecondary.Addr()) {
			t.Errorf("got %v; want a certain, retryable failure that names the regions", err)
		}
		waiting := must(s.SendMessageAsync(t.Context(), text("waited")))
		endSecondary()
		check(t, waiting.Wait(t.Context()))
		endPrimary()
		p.awaitBodies("orders", "waited")
	})
}

func TestSilenceOfBothRegionsLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(eager, func(o *client.Options) { o.SendTimeout = 500 * time.Millisecond })
	s := p.sender(c, "orders")
	p.toPrimary.Apply(noAcks)
	p.toSecondary.Apply(noAcks)
	if err := s.SendMessage(t.Context(), text("in doubt"), nil); !errors.Is(err, client.ErrOutcomeUnknown) || !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("got %v, want an unknown outcome", err)
	}
	p.awaitBodies("orders", "in doubt")
}

func TestFullTransferQueue(t *testing.T) {
	t.Parallel()
	p := newPair(t, func(_, second *primary.Config) { second.TransferQueues.MaxSizeMB = 1 })
	c := p.client()
	s := p.sender(c, "orders")
	end := p.outage(dead)
	var acknowledged []string
	var err error
	for i := 0; err == nil && i < 20; i++ {
		body := strings.Repeat(string(rune('a'+i)), 200<<10)
		if err = s.SendMessage(t.Context(), text(body), nil); err == nil {
			acknowledged = append(acknowledged, body)
		}
	}
	if len(acknowledged) == 0 || !errors.Is(err, client.ErrFull) || !client.Retryable(err) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Fatalf("after %d sends got %v; want a certain, retryable ErrFull", len(acknowledged), err)
	}
	end()
	p.awaitRoute(c, "orders", client.Direct)
	p.awaitBodies("orders", acknowledged...)
}

func TestStuckDestinationHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := newPair(t, func(_, second *primary.Config) { second.TransferQueues.Count = 1 })
	c := p.client()
	full, deleted, well := p.sender(c, "small"), p.sender(c, "other"), p.sender(c, "orders")
	end := p.outage(dead)
	for range 8 {
		send(t, full, text(strings.Repeat("x", 200<<10)))
	}
	send(t, deleted, text("orphan"))
	send(t, well, text("a"), text("b"))
	must(brokertest.Admin(t, p.primary).DeleteQueue(t.Context(), "other", nil))
	end()
	p.awaitRoute(c, "orders", client.Direct)
	send(t, well, text("c"))
	p.awaitBodies("orders", "a", "b", "c")
	if route := stateOf(c, "small").Route; route != client.Parked {
		t.Errorf("the full queue's route is %v while its backlog waits", route)
	}
}

func TestBypassOfAStalledSyphon(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(func(o *client.Options) { o.BypassAfter = 200 * time.Millisecond })
	s := p.sender(c, "orders")
	check(t, p.syphon.Pause(t.Context()))
	end := p.outage(dead)
	send(t, s, inSession("first"))
	end()
	p.awaitEvent(client.Bypassed, client.ErrStalled)
	send(t, s, inSession("second"), text("overtakes"))

	end = p.toSecondary.Apply(dead)
	p.await(c, "orders", "the secondary down", func(d client.DestinationState) bool { return d.Secondary.Err != nil })
	if err := s.SendMessage(t.Context(), inSession("refused"), nil); !errors.Is(err, client.ErrBacklogUnreachable) || !client.Retryable(err) {
		t.Errorf("a session send with its backlog out of reach gave %v", err)
	}
	end()
	p.syphon.Resume()
	p.awaitRoute(c, "orders", client.Direct)
	p.awaitBodies("orders", "overtakes", "first", "second")
}
