package adminfront_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

const (
	keys      = "/$Resources/AuthorizationRules"
	listening = "<Rights><AccessRights>Listen</AccessRights></Rights>"
	sending   = "<Rights><AccessRights>Send</AccessRights></Rights>"
)

// secretsIn returns the primary and the secondary secret in a key's entry.
func secretsIn(t *testing.T, body string) (first, second string) {
	t.Helper()
	found := regexp.MustCompile(`<PrimaryKey>(.{44})</PrimaryKey><SecondaryKey>(.{44})</SecondaryKey>`).FindStringSubmatch(body)
	if found == nil || found[1] == found[2] {
		t.Fatalf("no two secrets in %s", body)
	}
	return found[1], found[2]
}

func (u *user) newKey(name, rights string) *user {
	secret, _ := secretsIn(u.t, u.expect(201, rights, "PUT "+keys+"/"+name, entry("AuthorizationRule", rights)))
	return u.with(name, secret)
}

func TestEveryOperationNeedsManage(t *testing.T) {
	root := start(t, brokertest.Queues("q")).withTopic()
	sender, listener := root.newKey("send", sending), root.newKey("listen", listening)
	for _, request := range []string{
		"GET /$namespaceinfo", "GET /$Resources/Queues", "GET /$Resources/Topics", "GET /q", "PUT /new", "DELETE /q",
		"GET /t/Subscriptions", "GET /t/Subscriptions/s", "PUT /t/Subscriptions/new", "DELETE /t/Subscriptions/s",
		"GET /t/Subscriptions/s/Rules", "PUT /t/Subscriptions/s/Rules/", "GET /t/Subscriptions/s/Rules/$Default",
		"PUT /t/Subscriptions/s/Rules/new", "DELETE /t/Subscriptions/s/Rules/$Default",
		"GET " + keys, "GET " + keys + "/send", "PUT " + keys + "/new", "DELETE " + keys + "/send",
	} {
		for _, token := range []string{
			"", "Bearer x", sender.token(""), root.token("other"), root.with(root.connection.KeyName, "wrong").token(""),
			string(root.connection.Token("", time.Now().Add(-time.Hour))),
		} {
			root.expect(401, "SubCode=40100", request, "", "Authorization", token)
		}
	}
	listener.expect(200, "$Default", "GET /t/Subscriptions/s/Rules", "")
	listener.expect(401, "", "PUT /t/Subscriptions/s/Rules", entry("RuleDescription", "<Name>r</Name>"))
	sender.expect(200, "Publicly Listed Services", "GET /missing", "")
	root.expect(401, "no Authorization header", "GET /missing", "", "Authorization", "")
}

func TestAnEntitysKeyManagesOnlyThatEntity(t *testing.T) {
	ctx, root := t.Context(), start(t, brokertest.Queues("private"))
	all := []admin.AccessRight{admin.AccessRightManage, admin.AccessRightSend, admin.AccessRightListen}
	properties := admin.TopicProperties{AuthorizationRules: []admin.AuthorizationRule{{KeyName: new("team"), AccessRights: all}}}
	secret := *must(root.CreateTopic(ctx, "t", &admin.CreateTopicOptions{Properties: &properties}))(t).AuthorizationRules[0].PrimaryKey
	team := root.with("team", secret)

	must(team.CreateSubscription(ctx, "t", "s", nil))(t)
	must(team.CreateRule(ctx, "t", "s", &admin.CreateRuleOptions{Name: new("r")}))(t)
	same(t, "secret after an update without it", *must(team.UpdateTopic(ctx, "t", properties, nil))(t).AuthorizationRules[0].PrimaryKey, secret)
	same(t, "read another", statusOf(team.GetQueue(ctx, "private", nil)), 401)
	same(t, "list", statusOf(team.NewListTopicsPager(nil).NextPage(ctx)), 401)
	team.expect(401, "", "GET "+keys, "")
	team.expect(400, "is not the path", "PUT "+keys+"/x://host/t", entry("AuthorizationRule", sending))

	for element, header := range map[string]string{
		"ForwardTo": "ServiceBusSupplementaryAuthorization", "ForwardDeadLetteredMessagesTo": "ServiceBusDlqSupplementaryAuthorization",
	} {
		request, body := "PUT /t/Subscriptions/"+element, entry("SubscriptionDescription", "<"+element+">private</"+element+">")
		ownToken := []string{"Authorization", team.token("t"), header}
		team.expect(401, "needs the Send right there", request, body, append(ownToken, "")...)
		team.expect(401, "needs the Send right there", request, body, append(ownToken, team.token("private"))...)
		team.expect(201, "private", request, body, append(ownToken, root.token("private"))...)
		root.expect(200, "private", request, body, "If-Match", "*")
	}
}

func TestABareHostNameCoversOnlyForwarding(t *testing.T) {
	root := start(t, brokertest.Queues("target"))
	bare := string(sas.Sign("bus.example", root.connection.KeyName, root.connection.Key, time.Now().Add(time.Hour)))
	root.expect(401, "does not cover", "GET /target", "", "Host", "bus.example", "Authorization", bare)
	root.expect(201, "", "PUT /q", entry("QueueDescription", "<ForwardTo>target</ForwardTo>"),
		"Host", "bus.example", "Authorization", root.token("q"), "ServiceBusSupplementaryAuthorization", bare)
}

func TestNamespaceKeys(t *testing.T) {
	config := brokertest.Queues("q")
	config.Keys = []primary.Key{{Name: "root", Key: "secret", Rights: []string{"manage"}}}
	root := start(t, config)
	canSend := func(secret string) bool {
		sender := must(brokertest.Client(t, root.with("app", secret)).NewSender("q", nil))(t)
		return sender.SendMessage(t.Context(), &azservicebus.Message{}, nil) == nil
	}
	key := entry("AuthorizationRule", sending)
	root.expect(404, "no key named", "PUT "+keys+"/app", key, "If-Match", "*")
	first, second := secretsIn(t, root.expect(201, "<KeyName>app</KeyName>", "PUT "+keys+"/app", key))
	root.expect(409, "If-Match", "PUT "+keys+"/APP", key)
	root.expect(200, first, "GET "+keys+"/app", "")
	same(t, "keys listed", strings.Count(root.expect(200, second, "GET "+keys, ""), "<entry>"), 2)
	same(t, "both secrets work", canSend(first) && canSend(second), true)

	renewed, kept := secretsIn(t, root.expect(200, "", "PUT "+keys+"/app", entry("AuthorizationRule", sending+"<PrimaryKey/>"), "If-Match", "*"))
	same(t, "after renewing one", []bool{canSend(first), canSend(renewed), kept == second}, []bool{false, true, true})

	root.expect(200, "", "DELETE "+keys+"/app", "")
	same(t, "a deleted key works", canSend(second), false)
	root.expect(404, "", "GET "+keys+"/app", "")
	root.expect(404, "", "DELETE "+keys+"/app", "")
	root.expect(400, "config", "DELETE "+keys+"/root", "")
	root.expect(400, "config", "PUT "+keys+"/root", key, "If-Match", "*")
	root.expect(400, "no rights", "PUT "+keys+"/app", entry("AuthorizationRule", ""))
}
