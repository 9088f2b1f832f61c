package primary_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/primary"
)

// Settings are matched to a description by name, so a misspelt one would do nothing.
func TestEverySettingHasItsNamesake(t *testing.T) {
	for _, declared := range []any{primary.Queue{}, primary.Topic{}, primary.Subscription{}} {
		for field := range reflect.TypeOf(declared).Fields() {
			_, ok := reflect.TypeFor[entity.Description]().FieldByName(field.Name)
			if !ok && !slices.Contains([]string{"Name", "Subscriptions", "Rules"}, field.Name) {
				t.Errorf("%T.%s sets nothing", declared, field.Name)
			}
		}
	}
}

func TestDeclaredEntitiesRouteMessages(t *testing.T) {
	s := newSite(t)
	s.write("entities.yaml", `
queues:
  - {name: inbox, forward-to: events}
topics:
  - name: events
    subscriptions:
      - all
      - name: large
        rules: [{name: r, sql: total > 100}]
      - name: eu
        rules: [{name: r, correlation: {subject: paid, properties: {region: eu, total: 5}}}]
`)
	ctx, client := bounded(t), brokertest.Client(t, s.start("entities: entities.yaml"))
	check(send(ctx, client, "inbox",
		&azservicebus.Message{Body: []byte("small"), Subject: new("paid"), ApplicationProperties: map[string]any{"region": "eu", "total": 5}},
		&azservicebus.Message{Body: []byte("large"), ApplicationProperties: map[string]any{"total": 500}}))
	for len(peek(ctx, client, "events/Subscriptions/all")) < 2 { // forwarding need not be instant
		time.Sleep(time.Millisecond)
	}
	equal(t, "large", peek(ctx, client, "events/Subscriptions/large"), []string{"large"})
	equal(t, "eu", peek(ctx, client, "events/Subscriptions/eu"), []string{"small"})
}

func TestApplyingAgain(t *testing.T) {
	const first = `entities: {queues: [dropped, {name: q, lock-duration: 30s, max-delivery-count: 3, time-to-live: P14D,
  keys: [{name: old, key: old, rights: send}]}]}`
	ctx, s := bounded(t), newSite(t)
	broker := s.start(first)
	client, manager := brokertest.Client(t, broker), brokertest.Admin(t, broker)
	check(errors.Join(send(ctx, client, "q", text("kept")), send(ctx, client, "dropped", text("kept"))))
	q := must(manager.GetQueue(ctx, "q", nil)).QueueProperties
	q.UserMetadata = new("the operator's")
	q.AuthorizationRules = append(q.AuthorizationRules, admin.AuthorizationRule{
		KeyName: new("added"), PrimaryKey: new("a"), SecondaryKey: new("b"), AccessRights: []admin.AccessRight{admin.AccessRightSend},
	})
	must(manager.UpdateQueue(ctx, "q", q, nil))
	updatedAt := must(manager.GetQueueRuntimeProperties(ctx, "q", nil)).UpdatedAt
	check(broker.Close())

	broker = s.start(first)
	equal(t, "the time of the last update", must(brokertest.Admin(t, broker).GetQueueRuntimeProperties(ctx, "q", nil)).UpdatedAt, updatedAt)
	check(broker.Close())

	const want = "twinbus.yaml:1: entities.queues[1]: "
	if got := s.refusal("entities: {queues: [new, {name: q, requires-session: true}]}"); !strings.HasPrefix(got, want) || !strings.Contains(got, "RequiresSession") {
		t.Errorf("changing a fixed setting: got %s", got)
	}

	broker = s.start("entities: {queues: [{name: Q, lock-duration: 45s, time-to-live: P14D, keys: [{name: new, key: new, rights: send}]}]}")
	client, manager = brokertest.Client(t, broker), brokertest.Admin(t, broker)
	q = must(manager.GetQueue(ctx, "q", nil)).QueueProperties
	equal(t, "a changed setting", *q.LockDuration, "PT45S")
	equal(t, "a setting no longer named", *q.MaxDeliveryCount, 10)
	equal(t, "a setting never named", *q.UserMetadata, "the operator's")
	var keys []string
	for _, rule := range q.AuthorizationRules {
		keys = append(keys, *rule.KeyName)
	}
	equal(t, "keys", keys, []string{"new", "added"})
	equal(t, "messages", slices.Concat(peek(ctx, client, "q"), peek(ctx, client, "dropped")), []string{"kept", "kept"})
	equal(t, "what a refused file would have made", must(manager.GetQueue(ctx, "new", nil)), nil)
}

func TestRulesFollowTheFile(t *testing.T) {
	ctx, s := bounded(t), newSite(t)
	for _, step := range []struct{ declared, added, deleted, want string }{
		{want: "$Default"},
		{declared: "{name: a, sql: x=1}, {name: b, sql: x=2}", want: "a:x=1 b:x=2"},
		{want: "$Default"},
		{declared: "{name: $Default, sql: x=0}", want: "$Default:x=0"},
		{want: "$Default", added: "own", deleted: "$Default"},
		{want: "own:y=1"},
		{declared: "{name: a, sql: x=1}, {name: b, sql: x=2}", want: "a:x=1 b:x=2 own:y=1"},
		{declared: "{name: a, sql: x=3}", want: "a:x=3 own:y=1"},
		{want: "own:y=1"},
	} {
		broker := s.start("entities: {topics: [{name: t, subscriptions: [{name: s, rules: [" + step.declared + "]}]}]}")
		manager := brokertest.Admin(t, broker)
		var rules []string
		for _, rule := range must(manager.NewListRulesPager("t", "s", nil).NextPage(ctx)).Rules {
			if sql, ok := rule.Filter.(*admin.SQLFilter); ok {
				rule.Name += ":" + sql.Expression
			}
			rules = append(rules, rule.Name)
		}
		slices.Sort(rules)
		equal(t, "after declaring ["+step.declared+"]", strings.Join(rules, " "), step.want)
		if step.added != "" {
			must(manager.CreateRule(ctx, "t", "s", &admin.CreateRuleOptions{Name: &step.added, Filter: &admin.SQLFilter{Expression: "y=1"}}))
			must(manager.DeleteRule(ctx, "t", "s", step.deleted, nil))
		}
		check(broker.Close())
	}
}

func TestTheEmulatorsFileAsPeopleKeepIt(t *testing.T) {
	var log bytes.Buffer
	config := primary.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	config.Entities.File = newSite(t).write("Config.json", "\ufeff"+strings.ReplaceAll(`{
	"userConfig": { // hand-kept
		"NAMESPACES": [{"name": "sbemulatorns",
			"topics": [{"name": "shop/events", "subscriptions": [
				{"name": "paid", "properties": {"forwardTo": "Audit", "ForwardDeadLetteredMessagesTo": ""}, "rules": [
					{"name": "a", "properties": {"filterType": "correlation", "correlationFilter": {"label": "paid", "CorrelationId": null}}},
					{"name": "b", "properties": {"FilterType": "Sql", "SqlFilter": {"SqlExpression": "total > 100"}, "Action": {"SqlExpression": "SET big = TRUE"}}},
				]},
			]}],
			"queues": [{"name": "audit", "MaxDeliveryCount": 2, /* misplaced */
				"properties": {"LockDuration": "PT20S", "DefaultMessageTimeToLive": "P10675199DT2H48M5.4775807S", "Colour": 1}}],
		}],
		"Logging": {"Type": "File"},
	},
}`, "\n", "\r\n"))
	ctx, broker := bounded(t), brokertest.Start(t, config)
	for _, want := range []string{"Config.json:10: ", "it belongs under Properties", "Config.json:11: ", "Colour: unknown key"} {
		if !strings.Contains(log.String(), want) || strings.Count(log.String(), "\n") != 2 {
			t.Errorf("want two warnings, with %q; got %s", want, &log)
		}
	}
	audit := must(brokertest.Admin(t, broker).GetQueue(ctx, "audit", nil))
	equal(t, "settings", fmt.Sprint(*audit.LockDuration, " ", *audit.MaxDeliveryCount, " ", *audit.DefaultMessageTimeToLive), "PT20S 10 "+entity.Never.String())

	client := brokertest.Client(t, broker)
	check(send(ctx, client, "shop/events", text("neither"), &azservicebus.Message{ApplicationProperties: map[string]any{"total": 101}}))
	got := must(must(client.NewReceiverForQueue("audit", nil)).ReceiveMessages(ctx, 1, nil))
	equal[any](t, "the action's property", got[0].ApplicationProperties["big"], true)
}

func BenchmarkDeclareTenThousandQueues(b *testing.B) {
	var config primary.Config
	for i := range entity.MaxEntities {
		config.Entities.Queues = append(config.Entities.Queues, primary.Queue{Name: fmt.Sprint("q", i), MaxDeliveryCount: 5})
	}
	for _, again := range []bool{false, true} {
		b.Run(fmt.Sprint("again=", again), func(b *testing.B) {
			for b.Loop() {
				if !again || config.Data == "" {
					config.Data = b.TempDir()
				}
				check(must(primary.Start(config)).Close())
			}
		})
	}
}
