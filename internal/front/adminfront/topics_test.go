package adminfront_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

func TestRulesRouteMessages(t *testing.T) {
	ctx, u := t.Context(), start(t, primary.Config{}).withTopic()
	client := brokertest.Client(t, u)
	large := &admin.SQLFilter{Expression: "total > @least AND sys.Label LIKE 'p%'", Parameters: map[string]any{"@least": 100}}
	for name, properties := range map[string]admin.SubscriptionProperties{
		"large":   {DefaultRule: &admin.RuleProperties{Filter: large}},
		"lenient": {DefaultRule: &admin.RuleProperties{Filter: large}, EnableDeadLetteringOnFilterEvaluationExceptions: new(false)},
		"eu":      {DefaultRule: &admin.RuleProperties{Filter: &admin.CorrelationFilter{Subject: new("paid"), ApplicationProperties: map[string]any{"region": "eu"}}}},
		"none":    {DefaultRule: &admin.RuleProperties{Filter: &admin.FalseFilter{}}},
	} {
		must(u.CreateSubscription(ctx, "t", name, &admin.CreateSubscriptionOptions{Properties: &properties}))(t)
	}
	must(u.CreateRule(ctx, "t", "eu", &admin.CreateRuleOptions{
		Name: new("tax"), Filter: &admin.SQLFilter{Expression: "region = 'eu'"},
		Action: &admin.SQLAction{Expression: "SET total = total * 2; REMOVE region; SET sys.Label = 'taxed'; SET sys.TimeToLive = '00:10:00'"},
	}))(t)
	sender := must(client.NewSender("t", nil))(t)
	send := func(id string, properties map[string]any) {
		must(0, sender.SendMessage(ctx, &azservicebus.Message{MessageID: &id, Subject: new("paid"), Body: []byte(id), ApplicationProperties: properties}, nil))(t)
	}
	peek := func(subscription string, queue azservicebus.SubQueue) []*azservicebus.ReceivedMessage {
		receiver := must(client.NewReceiverForSubscription("t", subscription, &azservicebus.ReceiverOptions{SubQueue: queue}))(t)
		return must(receiver.PeekMessages(ctx, 100, nil))(t)
	}
	bodies := func(messages []*azservicebus.ReceivedMessage) (all string) {
		for _, m := range messages {
			all += string(m.Body)
		}
		return all
	}
	send("a", map[string]any{"region": "eu", "total": int32(5)})
	send("b", map[string]any{"region": "us", "total": 100.5})
	send("c", map[string]any{"total": "not a number"})
	send("d", nil)
	must(u.DeleteRule(ctx, "t", "s", "$Default", nil))(t)
	must(u.UpdateRule(ctx, "t", "none", admin.RuleProperties{Name: "$Default", Filter: &admin.TrueFilter{}}))(t)
	send("e", nil)

	for subscription, want := range map[string]string{"s": "abcd", "large": "b", "lenient": "b", "eu": "aa", "none": "e"} {
		same(t, subscription, bodies(peek(subscription, 0)), want)
	}
	same(t, "dropped failures", bodies(peek("lenient", azservicebus.SubQueueDeadLetter)), "")
	if dead := peek("large", azservicebus.SubQueueDeadLetter); bodies(dead) != "c" || !strings.Contains(*dead[0].DeadLetterErrorDescription, "cannot compare a string with a number") {
		t.Errorf("dead letters: got %q", bodies(dead))
	}

	// The two copies are settled apart, and only one shows the action.
	receiver := must(client.NewReceiverForSubscription("t", "eu", nil))(t)
	copies := map[string]string{}
	for range 2 {
		m := must(receiver.ReceiveMessages(ctx, 1, nil))(t)[0]
		copies[*m.Subject] = fmt.Sprintf("%v %T %v", m.ApplicationProperties, m.ApplicationProperties["total"], *m.TimeToLive == 10*time.Minute)
		must(0, receiver.CompleteMessage(ctx, m, nil))(t)
	}
	same(t, "copies", copies, map[string]string{"paid": "map[region:eu total:5] int32 false", "taxed": "map[RuleName:tax total:10] int32 true"})
}

func TestAnActionCanGiveAMessageItsSession(t *testing.T) {
	ctx, u := t.Context(), start(t, primary.Config{}).withTopic()
	must(u.CreateSubscription(ctx, "t", "ordered", &admin.CreateSubscriptionOptions{Properties: &admin.SubscriptionProperties{
		RequiresSession: new(true), DefaultRule: &admin.RuleProperties{Action: &admin.SQLAction{Expression: "SET sys.SessionId = customer"}},
	}}))(t)
	client := brokertest.Client(t, u)
	must(0, must(client.NewSender("t", nil))(t).SendMessage(ctx, &azservicebus.Message{ApplicationProperties: map[string]any{"customer": 7}}, nil))(t)
	same(t, "active", must(u.GetSubscriptionRuntimeProperties(ctx, "t", "ordered", nil))(t).ActiveMessageCount, 1)
	session := must(client.AcceptSessionForSubscription(ctx, "t", "ordered", "7", nil))(t)
	same(t, "messages in the session", len(must(session.PeekMessages(ctx, 10, nil))(t)), 1)
}
