package adminfront_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

const awkward = "<a href=\"x\">&amp; 'é' ]]>\r\n"

func TestSettingsAndRulesSurviveARestart(t *testing.T) {
	ctx, config := t.Context(), brokertest.Queues("target")
	config.Data = t.TempDir()
	keys := []admin.AuthorizationRule{{KeyName: new("k"), PrimaryKey: new("one"), SecondaryKey: new("two"), AccessRights: []admin.AccessRight{admin.AccessRightSend}}}
	queue := admin.QueueProperties{
		LockDuration: new("PT45S"), MaxSizeInMegabytes: new(int32(2048)), RequiresDuplicateDetection: new(true), RequiresSession: new(true),
		DefaultMessageTimeToLive: new("P14D"), DeadLetteringOnMessageExpiration: new(true), DuplicateDetectionHistoryTimeWindow: new("PT1H"),
		MaxDeliveryCount: new(int32(3)), EnableBatchedOperations: new(false), Status: new(admin.EntityStatusSendDisabled),
		AutoDeleteOnIdle: new("P1D"), EnablePartitioning: new(false), ForwardDeadLetteredMessagesTo: new("target"),
		UserMetadata: new(awkward), AuthorizationRules: keys, MaxMessageSizeInKilobytes: new(int64(1024)),
	}
	topic := admin.TopicProperties{
		MaxSizeInMegabytes: new(int32(3072)), RequiresDuplicateDetection: new(true), DefaultMessageTimeToLive: new("PT1H30M"),
		DuplicateDetectionHistoryTimeWindow: new("PT20S"), EnableBatchedOperations: new(false), Status: new(admin.EntityStatusDisabled),
		AutoDeleteOnIdle: new("P2D"), EnablePartitioning: new(false), SupportOrdering: new(false), UserMetadata: new("x"),
		AuthorizationRules: keys, MaxMessageSizeInKilobytes: new(int64(102400)),
	}
	subscription := admin.SubscriptionProperties{
		LockDuration: new("PT5S"), RequiresSession: new(false), DefaultMessageTimeToLive: new("PT1M"), DeadLetteringOnMessageExpiration: new(true),
		EnableDeadLetteringOnFilterEvaluationExceptions: new(false), MaxDeliveryCount: new(int32(1)), Status: new(admin.EntityStatusActive),
		AutoDeleteOnIdle: new("P3D"), ForwardTo: new("sb://host/target"), EnableBatchedOperations: new(false), UserMetadata: new("y"),
	}
	values := map[string]any{"@s": awkward, "@i": int64(1 << 40), "@f": 1.5, "@b": true, "@t": time.Date(2030, 1, 2, 3, 4, 5, 6e6, time.UTC)}
	rules := []admin.RuleProperties{
		{Name: "$Default", Filter: &admin.TrueFilter{}},
		{Name: "a", Filter: &admin.FalseFilter{}},
		{Name: "b", Filter: &admin.SQLFilter{Expression: "x < @i AND y <> '&'", Parameters: values}, Action: &admin.SQLAction{Expression: "SET z = @s", Parameters: values}},
		{Name: "c", Filter: &admin.CorrelationFilter{
			CorrelationID: new("1"), MessageID: new("2"), To: new("3"), ReplyTo: new("4"), Subject: new(awkward), SessionID: new("6"),
			ReplyToSessionID: new("7"), ContentType: new("8"), ApplicationProperties: values,
		}},
	}
	check := func(t *testing.T, u *user) {
		t.Helper()
		same(t, "queue", must(u.GetQueue(ctx, "EU/orders", nil))(t).QueueProperties, queue)
		same(t, "topic", must(u.GetTopic(ctx, "eu/t", nil))(t).TopicProperties, topic)
		same(t, "subscription", must(u.GetSubscription(ctx, "eu/t", "s", nil))(t).SubscriptionProperties, subscription)
		same(t, "rules", must(u.NewListRulesPager("eu/t", "s", nil).NextPage(ctx))(t).Rules, rules)
	}
	t.Run("before", func(t *testing.T) {
		u := start(t, config)
		same(t, "created", must(u.CreateQueue(ctx, "eu/Orders", &admin.CreateQueueOptions{Properties: &queue}))(t).QueueProperties, queue)
		must(u.CreateTopic(ctx, "eu/t", &admin.CreateTopicOptions{Properties: &topic}))(t)
		must(u.CreateSubscription(ctx, "eu/t", "s", nil))(t)
		must(u.UpdateSubscription(ctx, "eu/t", "s", subscription, nil))(t)
		for _, rule := range rules[1:] {
			must(u.CreateRule(ctx, "eu/t", "s", &admin.CreateRuleOptions{Name: &rule.Name}))(t)
			same(t, "updated", must(u.UpdateRule(ctx, "eu/t", "s", rule))(t).RuleProperties, rule)
		}
		check(t, u)
	})
	t.Run("after", func(t *testing.T) { check(t, start(t, config)) })
}

func TestCreateUpdateAndDeleteAreDistinct(t *testing.T) {
	ctx, u := t.Context(), start(t, brokertest.Queues("q")).withTopic()
	same(t, "create again", statusOf(u.CreateQueue(ctx, "Q", nil)), 409)
	same(t, "create a topic over a queue", statusOf(u.CreateTopic(ctx, "q", nil)), 409)
	same(t, "update a queue as a topic", statusOf(u.UpdateTopic(ctx, "q", admin.TopicProperties{}, nil)), 409)
	same(t, "subscribe to a queue", statusOf(u.CreateSubscription(ctx, "q", "s", nil)), 400)
	same(t, "update what is missing", statusOf(u.UpdateQueue(ctx, "other", admin.QueueProperties{}, nil)), 404)
	same(t, "change a fixed setting", statusOf(u.UpdateQueue(ctx, "q", admin.QueueProperties{RequiresSession: new(true)}, nil)), 400)
	same(t, "create the default rule again", statusOf(u.CreateRule(ctx, "t", "s", &admin.CreateRuleOptions{})), 409)
	same(t, "update a missing rule", statusOf(u.UpdateRule(ctx, "t", "s", admin.RuleProperties{Name: "r"})), 404)
	same(t, "delete a subscription with no name", statusOf(u.DeleteSubscription(ctx, "t", "", nil)), 405)

	must(u.DeleteRule(ctx, "t", "s", "$default", nil))(t)
	same(t, "deleted rule", must(u.GetRule(ctx, "t", "s", "$Default", nil))(t), nil)
	must(u.DeleteTopic(ctx, "t", nil))(t)
	same(t, "deleted topic", must(u.GetTopic(ctx, "t", nil))(t), nil)
	same(t, "its subscription", must(u.GetSubscription(ctx, "t", "s", nil))(t), nil)
	same(t, "delete again", statusOf(u.DeleteTopic(ctx, "t", nil)), 404)
}

func TestAPartitionedSizeDoesNotGrowWithEachUpdate(t *testing.T) {
	ctx, u := t.Context(), start(t, primary.Config{})
	declared := admin.QueueProperties{EnablePartitioning: new(true), MaxSizeInMegabytes: new(int32(64))}
	read := must(u.CreateQueue(ctx, "q", &admin.CreateQueueOptions{Properties: &declared}))(t).QueueProperties
	for _, sent := range []admin.QueueProperties{read, read, declared} {
		same(t, "size", *must(u.UpdateQueue(ctx, "q", sent, nil))(t).MaxSizeInMegabytes, 16*64)
	}
}

func TestPaging(t *testing.T) {
	var names []string
	for i := range 205 {
		names = append(names, fmt.Sprintf("q%03d", i))
	}
	u := start(t, brokertest.Queues(names...)).withTopic()
	for _, size := range []int32{0, 41, 1000} {
		var listed []string
		for pager := u.NewListQueuesPager(&admin.ListQueuesOptions{MaxPageSize: size}); pager.More(); {
			for _, queue := range must(pager.NextPage(t.Context()))(t).Queues {
				listed = append(listed, queue.QueueName)
			}
		}
		same(t, fmt.Sprint("pages of ", size), listed, names)
	}
	same(t, "topic", must(u.NewListTopicsPager(nil).NextPage(t.Context()))(t).Topics[0].TopicName, "t")
	same(t, "subscription", must(u.NewListSubscriptionsPager("t", nil).NextPage(t.Context()))(t).Subscriptions[0].SubscriptionName, "s")
}

func TestRuntimeCounts(t *testing.T) {
	ctx, u := t.Context(), start(t, brokertest.Queues("q")).withTopic()
	client := brokertest.Client(t, u)
	for _, path := range []string{"q", "t"} {
		sender := must(client.NewSender(path, nil))(t)
		for _, at := range []*time.Time{nil, nil, nil, new(time.Now().Add(time.Hour))} {
			must(0, sender.SendMessage(ctx, &azservicebus.Message{Body: []byte("x"), ScheduledEnqueueTime: at}, nil))(t)
		}
	}
	receiver := must(client.NewReceiverForQueue("q", nil))(t)
	must(0, receiver.DeadLetterMessage(ctx, must(receiver.ReceiveMessages(ctx, 1, nil))(t)[0], nil))(t)

	q := must(u.GetQueueRuntimeProperties(ctx, "q", nil))(t)
	same(t, "queue", []int32{q.ActiveMessageCount, q.DeadLetterMessageCount, q.ScheduledMessageCount, int32(q.TotalMessageCount)}, []int32{2, 1, 1, 4})
	same(t, "queue is used", q.SizeInBytes > 0 && !q.AccessedAt.Before(q.CreatedAt), true)
	topic := must(u.GetTopicRuntimeProperties(ctx, "t", nil))(t)
	same(t, "topic", []int32{topic.SubscriptionCount, topic.ScheduledMessageCount, topic.SQLFilterCount, topic.CorrelationFilterCount}, []int32{1, 1, 1, 0})
	same(t, "subscription", must(u.GetSubscriptionRuntimeProperties(ctx, "t", "s", nil))(t).ActiveMessageCount, 3)
}

func TestNamespaceInfo(t *testing.T) {
	info := must(start(t, primary.Config{Namespace: "shop"}).GetNamespaceProperties(t.Context(), nil))(t)
	same(t, "namespace", []any{info.Name, info.SKU, info.CreatedTime.IsZero()}, []any{"shop", "Standard", false})
}
