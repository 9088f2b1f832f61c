package client_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func withKeys(first, _ *primary.Config) {
	first.Keys = []primary.Key{
		{Name: "root", Key: "root-key", Rights: []string{"manage"}},
		{Name: "listen", Key: "listen-key", Rights: []string{"listen"}},
		{Name: "send", Key: "send-key", Rights: []string{"send"}},
	}
}

// useKey makes later clients use a key of the primary's in both regions.
func (p *pair) useKey(name string) {
	for _, connection := range []*sas.Connection{&p.primaryString, &p.secondaryString} {
		connection.KeyName, connection.Key = name, sas.Secret(name+"-key")
	}
}

var refusals = []struct {
	name, key, path string
	message         *azservicebus.Message
	want            error
}{
	{"unknown key", "nobody", "orders", text("x"), client.ErrUnauthorized},
	{"listen-only key", "listen", "orders", text("x"), client.ErrUnauthorized},
	{"unknown queue", "send", "missing", text("x"), client.ErrNotFound},
	{"disabled queue", "send", "off", text("x"), client.ErrDisabled},
	{"no session id", "send", "sessions", text("x"), client.ErrInvalid},
	{"too large", "send", "orders", text(strings.Repeat("x", 300<<10)), client.ErrTooLarge},
	{"too large for any envelope", "send", "orders", text(strings.Repeat("x", 8<<20)), client.ErrTooLarge},
	{"nil", "send", "orders", nil, client.ErrInvalid},
	{"unencodable", "send", "orders", &azservicebus.Message{ApplicationProperties: map[string]any{"c": make(chan int)}}, client.ErrInvalid},
}

func TestVerdictsOfThePrimary(t *testing.T) {
	t.Parallel()
	p := newPair(t, withKeys)
	for _, tc := range refusals {
		p.useKey(tc.key)
		c := p.client()
		err := must(c.NewSender(tc.path, nil)).SendMessage(t.Context(), tc.message, nil)
		if !errors.Is(err, tc.want) || client.Retryable(err) || errors.Is(err, client.ErrOutcomeUnknown) || stateOf(c, tc.path).Route != client.Direct {
			t.Errorf("%s: got %v by the %v route; want a certain, final %q and no failover", tc.name, err, stateOf(c, tc.path).Route, tc.want)
		}
	}
}

func TestAdmissionRefusesWhatThePrimaryWould(t *testing.T) {
	t.Parallel()
	p := newPair(t, withKeys)
	p.useKey("send")
	good := p.sender(p.client(), "orders")
	p.cutOff(dead)
	for _, tc := range refusals {
		p.useKey(tc.key)
		err := must(p.client().NewSender(tc.path, nil)).SendMessage(t.Context(), tc.message, nil)
		if !errors.Is(err, tc.want) || errors.Is(err, client.ErrOutcomeUnknown) {
			t.Errorf("%s: got %v, want a certain %q", tc.name, err, tc.want)
		}
	}

	p.home.Apply(dead)
	p.useKey("send")
	missing := must(p.client().NewSender("missing", nil))
	eventually(t, func() error {
		if err := missing.SendMessage(t.Context(), text("x"), nil); !errors.Is(err, client.ErrUnconfirmed) || !client.Retryable(err) {
			return fmt.Errorf("with the catalog out of reach, want a retryable refusal: %w", err)
		}
		return nil
	})
	send(t, good, text("admitted"))
}

func TestRefusalSparesSendsThatSharedItsEnvelope(t *testing.T) {
	eachKindOfPair(t, func(t *testing.T, p *pair, c *client.Client) {
		s := p.sender(c, "sessions")
		var receipts []*client.Receipt
		var want []string
		for i := range 200 {
			m := inSession(fmt.Sprint(i))
			if i%50 == 25 {
				m.SessionID = nil
			} else {
				want = append(want, fmt.Sprint(i))
			}
			receipts = append(receipts, must(s.SendMessageAsync(t.Context(), m)))
		}
		if err := s.Flush(t.Context()); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("Flush gave %v, want the first failure", err)
		}
		check(t, s.Flush(t.Context()))
		for i, r := range receipts {
			if err := r.Wait(t.Context()); (err != nil) != (i%50 == 25) {
				t.Errorf("send %d gave %v", i, err)
			}
		}
		p.awaitBodies("sessions", want...)
	})
}

func TestSenderFollowsItsQueueThroughDeletion(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	s, manager := p.sender(p.client(), "orders"), brokertest.Admin(t, p.primary)
	must(manager.DeleteQueue(t.Context(), "orders", nil))
	err := s.SendMessage(t.Context(), text("lost"), nil)
	if sdk, ok := errors.AsType[*azservicebus.Error](err); !ok || sdk.Code != azservicebus.CodeNotFound || !errors.Is(err, client.ErrNotFound) {
		t.Errorf("a send to a deleted queue gave %v", err)
	}
	must(manager.CreateQueue(t.Context(), "orders", nil))
	send(t, s, text("found"))
	p.awaitBodies("orders", "found")
}

func TestRevokedKeyDeliversOnlyWhatItParkedBefore(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	manager := brokertest.Admin(t, p.primary)
	secret := string(sas.NewSecret())
	must(manager.CreateQueue(t.Context(), "guarded", &admin.CreateQueueOptions{Properties: &admin.QueueProperties{
		AuthorizationRules: []admin.AuthorizationRule{{KeyName: new("app"), PrimaryKey: &secret, AccessRights: []admin.AccessRight{admin.AccessRightSend}}},
	}}))
	for _, connection := range []*sas.Connection{&p.primaryString, &p.secondaryString} {
		connection.KeyName, connection.Key = "app", sas.Secret(secret)
	}
	s := p.sender(p.client(), "guarded")
	end := p.outage(dead)
	send(t, s, text("before"))
	time.Sleep(2 * time.Millisecond) // the brokers' clocks count milliseconds
	must(manager.UpdateQueue(t.Context(), "guarded", admin.QueueProperties{AuthorizationRules: []admin.AuthorizationRule{}}, nil))
	time.Sleep(2 * time.Millisecond)
	send(t, s, text("after")) // the secondary cannot know yet
	end()

	standby := dial(t, p.secondary.ConnectionString())
	eventually(t, func() error {
		for i := range 2 {
			dead, _ := intake.Peek(t.Context(), standby, entity.TransferPath(primaryName, i)+"/$DeadLetterQueue", 1, 10)
			for _, m := range dead {
				if strings.HasSuffix(string(m.GetData()), "after") {
					return nil
				}
			}
		}
		return errors.New("the second message was not dead-lettered")
	})
	p.awaitBodies("guarded", "before")
	eventually(t, func() error {
		if err := s.SendMessage(t.Context(), text("later"), nil); !errors.Is(err, client.ErrUnauthorized) {
			return fmt.Errorf("want the key refused: %w", err)
		}
		return nil
	})
	p.awaitBodies("guarded", "before")
}
