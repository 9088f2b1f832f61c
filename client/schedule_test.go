package client_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/intake"
)

func schedule(t *testing.T, s *client.Sender, bodies ...string) []int64 {
	t.Helper()
	var messages []*azservicebus.Message
	for _, body := range bodies {
		messages = append(messages, inSession(body))
	}
	numbers, err := s.ScheduleMessages(t.Context(), messages, tomorrow, nil)
	check(t, err)
	return numbers
}

func TestDirectSchedulingGivesSequenceNumbers(t *testing.T) {
	eachKindOfPair(t, func(t *testing.T, p *pair, c *client.Client) {
		s := must(c.NewSender("orders", nil))
		numbers := schedule(t, s, "a", "b")
		annotated := []*azservicebus.AMQPAnnotatedMessage{{Body: azservicebus.AMQPAnnotatedMessageBody{Data: [][]byte{[]byte("c")}}}}
		numbers = append(numbers, must(s.ScheduleAMQPAnnotatedMessages(t.Context(), annotated, tomorrow, nil))...)
		p.awaitBodies("orders", "a", "b", "c")
		for i, m := range p.stored("orders") {
			if at, _ := m.Annotations["x-opt-scheduled-enqueue-time"].(time.Time); intake.Sequence(m) != numbers[i] || !at.Equal(tomorrow) {
				t.Errorf("message %d is number %d for %v, want %d for %v", i, intake.Sequence(m), at, numbers[i], tomorrow)
			}
		}
		check(t, s.CancelScheduledMessages(t.Context(), numbers[:1], nil))
		if err := s.CancelScheduledMessages(t.Context(), numbers[:1], nil); !errors.Is(err, client.ErrNotScheduled) {
			t.Errorf("a second cancellation gave %v", err)
		}
		check(t, must(brokertest.Client(t, p.primary).NewSender("orders", nil)).CancelScheduledMessages(t.Context(), numbers[2:], nil))
		p.awaitBodies("orders", "b")
	})
}

func TestSchedulingAndCancellingDuringAnOutage(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client()
	s, elsewhere := p.sender(c, "sessions"), p.sender(p.client(), "sessions")
	direct := schedule(t, s, "cancelled while away")
	check(t, p.syphon.Pause(t.Context()))
	end := p.outage(dead)
	handles := schedule(t, s, "cancelled while parked", "cancelled ahead of arrival", "cancelled at home", "kept")
	if len(handles) != 4 || handles[0] >= 0 {
		t.Fatalf("parked messages got %v, want four negative handles", handles)
	}
	check(t, s.CancelScheduledMessages(t.Context(), []int64{direct[0], handles[0]}, nil))
	end()
	p.await(c, "sessions", "the primary up", func(d client.DestinationState) bool { return d.Primary.Up })
	check(t, must(p.client().NewSender("sessions", nil)).CancelScheduledMessages(t.Context(), handles[1:2], nil))
	p.syphon.Resume()
	p.awaitBodies("sessions", "cancelled at home", "kept")
	check(t, elsewhere.CancelScheduledMessages(t.Context(), handles[2:3], nil))
	p.awaitBodies("sessions", "kept")
}

func TestHandleInTheStockSDKCancelsNoOtherMessage(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client()
	s := p.sender(c, "orders")
	others := slices.Repeat([]string{"other"}, 127) // every number that fits a byte
	schedule(t, s, others...)
	check(t, p.syphon.Pause(t.Context()))
	c.ForceFailover()
	p.awaitRoute(c, "orders", client.Parked)
	stock := must(brokertest.Client(t, p.primary).NewSender("orders", nil))
	check(t, stock.CancelScheduledMessages(t.Context(), schedule(t, s, others[:40]...), nil))
	p.awaitBodies("orders", others...)
}

func TestStamplessPrimaryCannotCancelByHandle(t *testing.T) {
	t.Parallel()
	p := newPair(t, stamps(false, true))
	c := p.client()
	s := p.sender(c, "orders")
	c.ForceFailover()
	p.awaitRoute(c, "orders", client.Parked)
	if err := s.CancelScheduledMessages(t.Context(), schedule(t, s, "stays"), nil); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("got %v, want a refusal", err)
	}
	p.awaitBodies("orders", "stays")
}

func TestTimeParkedCountsAgainstTimeToLive(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	s := p.sender(p.client(), "orders")
	end := p.outage(dead)
	const stay = 300 * time.Millisecond
	brief, lasting := text("brief"), text("lasting")
	brief.TimeToLive, lasting.TimeToLive = new(stay/2), new(time.Hour)
	send(t, s, brief, lasting)
	parkedBy := time.Now()
	time.Sleep(stay) // the time to be counted
	end()
	p.awaitBodies("orders", "lasting")
	if life := p.stored("orders")[0].Properties.AbsoluteExpiryTime.Sub(parkedBy); life > time.Hour || life < time.Hour-patience {
		t.Errorf("the message expires %v after it was parked, want an hour", life)
	}
}
