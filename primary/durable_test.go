package primary_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
)

// life is one run of a broker, as the SDK sees it.
type life struct {
	t      *testing.T
	ctx    context.Context
	broker brokertest.Broker
	client *azservicebus.Client
	admin  *admin.Client
}

func (l life) queue(name string, properties admin.QueueProperties, messages ...*azservicebus.Message) {
	must(l.admin.CreateQueue(l.ctx, name, &admin.CreateQueueOptions{Properties: &properties}))
	check(send(l.ctx, l.client, name, messages...))
}

func (l life) receive(path string) (*azservicebus.Receiver, *azservicebus.ReceivedMessage) {
	receiver := must(l.client.NewReceiverForQueue(path, nil))
	return receiver, must(receiver.ReceiveMessages(l.ctx, 1, nil))[0]
}

func (l life) holds(path string, bodies ...string) {
	l.t.Helper()
	equal(l.t, path, peek(l.ctx, l.client, path), bodies)
}

// Each feature leaves some state behind, and returns the check that it is still there.
var durableFeatures = map[string]func(life) func(life){
	"topics and rules": func(l life) func(life) {
		must(l.admin.CreateTopic(l.ctx, "events", nil))
		must(l.admin.CreateSubscription(l.ctx, "events", "all", nil))
		must(l.admin.CreateSubscription(l.ctx, "events", "large", nil))
		must(l.admin.DeleteRule(l.ctx, "events", "large", "$Default", nil))
		must(l.admin.CreateRule(l.ctx, "events", "large", &admin.CreateRuleOptions{
			Name:   new("r"),
			Filter: &admin.SQLFilter{Expression: "total > @least", Parameters: map[string]any{"@least": 100}},
			Action: &admin.SQLAction{Expression: "SET size = 'large'"},
		}))
		large := &azservicebus.Message{Body: []byte("large"), ApplicationProperties: map[string]any{"total": 101}}
		check(send(l.ctx, l.client, "events", text("small"), large))
		receiver, small := l.receive("events/Subscriptions/all")
		check(receiver.CompleteMessage(l.ctx, small, nil))
		return func(l life) {
			check(send(l.ctx, l.client, "events", text("later"), large))
			l.holds("events/Subscriptions/all", "large", "later", "large")
			l.holds("events/Subscriptions/large", "large", "large")
			_, m := l.receive("events/Subscriptions/large")
			equal[any](l.t, "the action's property", m.ApplicationProperties["size"], "large")
		}
	},
	"sessions and their state": func(l life) func(life) {
		in := func(session, body string) *azservicebus.Message {
			return &azservicebus.Message{SessionID: &session, Body: []byte(body)}
		}
		l.queue("sessions", admin.QueueProperties{RequiresSession: new(true)}, in("b", "other"), in("a", "first"), in("a", "second"))
		check(must(l.client.AcceptSessionForQueue(l.ctx, "sessions", "a", nil)).SetSessionState(l.ctx, []byte("step 2"), nil))
		return func(l life) {
			session := must(l.client.AcceptSessionForQueue(l.ctx, "sessions", "a", nil))
			equal(l.t, "state", string(must(session.GetSessionState(l.ctx, nil))), "step 2")
			equal(l.t, "first message", string(must(session.ReceiveMessages(l.ctx, 1, nil))[0].Body), "first")
			equal(l.t, "next session", must(l.client.AcceptNextSessionForQueue(l.ctx, "sessions", nil)).SessionID(), "b")
		}
	},
	"schedules": func(l life) func(life) {
		l.queue("schedules", admin.QueueProperties{})
		sender, due := must(l.client.NewSender("schedules", nil)), time.Now().Add(2*time.Second).Truncate(time.Millisecond)
		far := must(sender.ScheduleMessages(l.ctx, []*azservicebus.Message{text("cancelled"), text("far"), text("cancelled later")}, due.Add(time.Hour), nil))
		check(sender.CancelScheduledMessages(l.ctx, far[:1], nil))
		must(sender.ScheduleMessages(l.ctx, []*azservicebus.Message{text("soon")}, due, nil))
		return func(l life) {
			check(must(l.client.NewSender("schedules", nil)).CancelScheduledMessages(l.ctx, far[2:], nil))
			receiver, m := l.receive("schedules")
			equal(l.t, "delivered on time", string(m.Body) == "soon" && !time.Now().Before(due), true)
			check(receiver.CompleteMessage(l.ctx, m, nil))
			l.holds("schedules", "far")
		}
	},
	"deferral": func(l life) func(life) {
		l.queue("deferral", admin.QueueProperties{}, text("deferred"), text("active"))
		receiver, deferred := l.receive("deferral")
		check(receiver.DeferMessage(l.ctx, deferred, nil))
		return func(l life) {
			receiver, m := l.receive("deferral")
			equal(l.t, "next", string(m.Body), "active")
			equal(l.t, "by number", string(must(receiver.ReceiveDeferredMessages(l.ctx, []int64{*deferred.SequenceNumber}, nil))[0].Body), "deferred")
		}
	},
	"modified properties and delivery counts": func(l life) func(life) {
		l.queue("abandoned", admin.QueueProperties{}, text("a"))
		for try := range int64(2) {
			receiver, m := l.receive("abandoned")
			check(receiver.AbandonMessage(l.ctx, m, &azservicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"try": try}}))
		}
		return func(l life) {
			_, m := l.receive("abandoned")
			equal(l.t, "delivery count", m.DeliveryCount, 3)
			equal[any](l.t, "property", m.ApplicationProperties["try"], int64(1))
		}
	},
	"duplicate history": func(l life) func(life) {
		once := &azservicebus.Message{MessageID: new("once")}
		l.queue("duplicates", admin.QueueProperties{RequiresDuplicateDetection: new(true)}, once)
		receiver, m := l.receive("duplicates")
		check(receiver.CompleteMessage(l.ctx, m, nil))
		return func(l life) {
			check(send(l.ctx, l.client, "duplicates", once, text("new")))
			_, next := l.receive("duplicates")
			equal(l.t, "next", string(next.Body), "new")
			equal(l.t, "sequence numbers go on rising", *next.SequenceNumber > *m.SequenceNumber, true)
		}
	},
	"dead letters": func(l life) func(life) {
		l.queue("failing", admin.QueueProperties{}, text("bad"))
		receiver, m := l.receive("failing")
		check(receiver.DeadLetterMessage(l.ctx, m, &azservicebus.DeadLetterOptions{Reason: new("unreadable")}))
		return func(l life) {
			l.holds("failing")
			_, m := l.receive("failing/$DeadLetterQueue")
			equal(l.t, "dead letter", string(m.Body)+" "+*m.DeadLetterReason, "bad unreadable")
		}
	},
	"keys": func(l life) func(life) {
		key := func(name string) admin.AuthorizationRule {
			return admin.AuthorizationRule{KeyName: &name, PrimaryKey: new(name + "1"), SecondaryKey: new(name + "2"), AccessRights: []admin.AccessRight{admin.AccessRightSend}}
		}
		l.queue("guarded", admin.QueueProperties{AuthorizationRules: []admin.AuthorizationRule{key("revoked")}})
		must(l.admin.UpdateQueue(l.ctx, "guarded", admin.QueueProperties{AuthorizationRules: []admin.AuthorizationRule{key("granted")}}, nil))
		return func(l life) {
			check(send(l.ctx, brokertest.Client(l.t, withKey(l.broker, "granted", "granted2")), "guarded", text("a")))
			err := send(l.ctx, brokertest.Client(l.t, withKey(l.broker, "revoked", "revoked1")), "guarded", text("b"))
			if refusal, ok := errors.AsType[*azservicebus.Error](err); !ok || refusal.Code != azservicebus.CodeUnauthorizedAccess {
				l.t.Errorf("a revoked key got %v", err)
			}
		}
	},
	"the namespace's keys": func(l life) func(life) {
		l.queue("shared", admin.QueueProperties{})
		root := must(sas.ParseConnection(l.broker.ConnectionString())) // no SDK has a call for these
		request := must(http.NewRequestWithContext(l.ctx, http.MethodPut, "http://"+root.Host+"/$Resources/AuthorizationRules/till", strings.NewReader(
			`<entry xmlns="http://www.w3.org/2005/Atom"><content type="application/xml"><AuthorizationRule>
			<Rights><AccessRights>Send</AccessRights></Rights><PrimaryKey>secret</PrimaryKey></AuthorizationRule></content></entry>`)))
		request.Header.Set("Authorization", string(root.Token("", time.Now().Add(time.Hour))))
		check(must((&http.Transport{DisableKeepAlives: true}).RoundTrip(request)).Body.Close())
		return func(l life) {
			check(send(l.ctx, brokertest.Client(l.t, withKey(l.broker, "till", "secret")), "shared", text("a")))
		}
	},
	"settings and deletion": func(l life) func(life) {
		l.queue("deleted", admin.QueueProperties{}, text("a"))
		must(l.admin.DeleteQueue(l.ctx, "deleted", nil))
		l.queue("tuned", admin.QueueProperties{})
		must(l.admin.UpdateQueue(l.ctx, "tuned", admin.QueueProperties{LockDuration: new("PT17S"), Status: new(admin.EntityStatusSendDisabled)}, nil))
		before := must(l.admin.GetQueue(l.ctx, "tuned", nil))
		return func(l life) {
			equal(l.t, "settings", must(l.admin.GetQueue(l.ctx, "tuned", nil)), before)
			equal(l.t, "refuses sends", send(l.ctx, l.client, "tuned", text("a")) != nil, true)
			equal(l.t, "the deleted queue", must(l.admin.GetQueue(l.ctx, "deleted", nil)), nil)
		}
	},
}

func TestEveryFeatureSurvives(t *testing.T) {
	t.Parallel()
	binary := brokertest.Binary(t)
	for name, outage := range map[string]func(*testing.T, *brokertest.Process){
		"SIGKILL": func(_ *testing.T, p *brokertest.Process) { p.Restart() },
		"a clean stop and then SIGKILL": func(t *testing.T, p *brokertest.Process) {
			equal(t, "exit code", p.Stop(), 0)
			p.Start()
			p.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := brokertest.StartProcess(t, binary, "")
			connect := func(t *testing.T) life {
				return life{t, bounded(t), broker, brokertest.Client(t, broker), brokertest.Admin(t, broker)}
			}
			checks, before := map[string]func(life){}, connect(t)
			for feature, prepare := range durableFeatures {
				checks[feature] = prepare(before)
			}
			outage(t, broker)
			for feature, verify := range checks {
				t.Run(feature, func(t *testing.T) { verify(connect(t)) })
			}
		})
	}
}
