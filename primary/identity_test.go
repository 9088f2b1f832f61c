package primary_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/identity/identitytest"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

type claims = identitytest.Claims

var (
	asSender = claims{"roles": []string{"Other", "Orders.Send"}}
	asOwner  = claims{"oid": "1234"}
)

func trusting(issuer *identitytest.Issuer) string {
	return fmt.Sprintf(`namespace: home
entities: {queues: [orders, orders/archive], topics: [{name: events, subscriptions: [audit, billing]}]}
identity:
- issuer: %s
  ca: %s
  audiences: [https://servicebus.azure.net, twinbus]
  roles:
  - {role: owner, claim: oid, value: "1234"}
  - {role: sender, entity: Orders, claim: roles, value: Orders.Send}
  - {role: sender, claim: groups, value: /shop/tills}
  - {role: sender, claim: scp, value: bus.send}
  - {role: receiver, entity: events/subscriptions/audit, claim: realm_access.roles, value: auditor}
  - {role: owner, entity: events, claim: resource_access.bus.example.roles, value: admin}
  - {role: owner, entity: events/subscriptions/billing, claim: sub, value: biller}
`, issuer.URL, issuer.CAFile)
}

// ask makes a request such as "POST /q/messages", and returns the status and the body as one text.
func ask(broker *primary.Broker, request, token string) string {
	method, path, _ := strings.Cut(request, " ")
	r := must(http.NewRequest(method, "http://"+broker.Addr()+path, nil))
	r.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
	check(err)
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", string(must(io.ReadAll(response.Body))))
}

func soon(ctx context.Context, t *testing.T, what string, holds func() bool) {
	t.Helper()
	for !holds() {
		if time.Sleep(20 * time.Millisecond); ctx.Err() != nil {
			t.Fatal("never:", what)
		}
	}
}

func TestBearerTokens(t *testing.T) {
	t.Parallel()
	issuer, stranger := identitytest.Start(t), identitytest.Start(t)
	broker := newSite(t).start(trusting(issuer))
	const order, audit = "POST /orders/messages", "POST /events/subscriptions/audit/messages/head?timeout=0"
	owner := func(name string, value any) string { return issuer.Token(claims{"oid": "1234", name: value}) }
	auditor := issuer.Token(claims{"aud": []string{"account", "twinbus"}, "typ": "Bearer", "realm_access": claims{"roles": []string{"auditor"}}})
	eventsOwner := issuer.Token(claims{"resource_access": claims{"bus.example": claims{"roles": []string{"admin"}}}})
	good, modest := strings.Split(issuer.Token(asOwner), "."), strings.Split(issuer.Token(asSender), ".")
	header := func(json string) string { return base64.RawURLEncoding.EncodeToString([]byte(json)) }
	for _, tc := range []struct{ name, request, token, status, want string }{
		{"an app role", order, issuer.Token(asSender), "201", ""},
		{"a group", "POST /events/messages", issuer.Token(claims{"groups": []string{"/shop/tills"}}), "201", ""},
		{"a scope", order, issuer.Token(claims{"scp": "profile bus.send"}), "201", ""},
		{"a realm role", audit, auditor, "201", ""},
		{"a client role", "GET /events/subscriptions", eventsOwner, "200", "billing"},
		{"the rules of an owner's subscription", "GET /events/subscriptions/billing/rules/$Default", issuer.Token(claims{"sub": "biller"}), "200", "TrueFilter"},
		{"an owner", "GET /$Resources/Queues", issuer.Token(asOwner), "200", "orders"},
		{"the audience with a slash", order, owner("aud", identitytest.Audience+"/"), "201", ""},

		{"a sender receiving", "POST /orders/messages/head", issuer.Token(asSender), "401", "'Listen'"},
		{"a sender managing", "DELETE /orders", issuer.Token(asSender), "401", "'Manage'"},
		{"a queue whose name starts alike", "POST /orders/archive/messages", issuer.Token(asSender), "401", "has a role on"},
		{"another subscription", "POST /events/subscriptions/billing/messages/head", auditor, "401", "has a role on"},
		{"another subscription's rules", "GET /events/subscriptions/audit/rules", issuer.Token(claims{"sub": "biller"}), "401", "has a role on"},
		{"beyond an owner's entity", "GET /$Resources/AuthorizationRules", eventsOwner, "401", "has a role on"},
		{"the value in another claim", order, issuer.Token(claims{"groups": []string{"Orders.Send"}, "sub": "1234"}), "401", "has a role on"},
		{"too many groups", order, issuer.Token(claims{"hasgroups": true}), "401", "left out its groups"},
		{"another audience", order, owner("aud", "https://vault.azure.net"), "401", "vault.azure.net"},
		{"no audience", order, owner("aud", []string{}), "401", "audience"},
		{"expired", order, owner("exp", time.Now().Unix()-1), "401", "ExpiredToken"},
		{"no expiry", order, owner("exp", nil), "401", "lack iss or exp"},
		{"not yet valid", order, owner("nbf", time.Now().Unix()+1800), "401", "not before"},
		{"an ID token", order, owner("typ", "ID"), "401", "not an access token"},
		{"another issuer", order, stranger.Token(asOwner), "401", "not one that this namespace trusts"},
		{"another issuer's key", order, stranger.Token(claims{"oid": "1234", "iss": issuer.URL}), "401", "no key of its issuer"},
		{"changed claims", order, modest[0] + "." + good[1] + "." + modest[2], "401", "no key of its issuer"},
		{"unsigned", order, header(`{"alg":"none"}`) + "." + good[1] + ".", "401", "not a JWT signed"},
		{"a shared secret", order, header(`{"alg":"HS256"}`) + "." + good[1] + "." + good[2], "401", "not a JWT signed"},
		{"huge", order, owner("filler", strings.Repeat("x", 64<<10)), "401", "limit 65536"},
	} {
		if got := ask(broker, tc.request, tc.token); !strings.HasPrefix(got, tc.status) || !strings.Contains(got, tc.want) || strings.Contains(got, tc.token) {
			t.Errorf("%s: got %.400s, want %s with %q", tc.name, got, tc.status, tc.want)
		}
	}
	equal(t, "requests to an issuer that only a token named", stranger.Fetches.Load(), 0)
}

func TestSDKWithATokenCredential(t *testing.T) {
	t.Parallel()
	ctx, issuer := bounded(t), identitytest.Start(t)
	broker := newSite(t).start(trusting(issuer))
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: broker.TLSConfig(), DisableKeepAlives: true}}
	options := new(admin.ClientOptions)
	options.Transport = web
	must(must(admin.NewClient(broker.Addr(), issuer.Credential(asOwner), options)).CreateQueue(ctx, "inbox", nil))

	connect := func(as claims) *azservicebus.Client {
		c := must(azservicebus.NewClient(broker.Addr(), issuer.Credential(as), &azservicebus.ClientOptions{TLSConfig: broker.TLSConfig()}))
		t.Cleanup(func() { _ = c.Close(ctx) })
		return c
	}
	check(send(ctx, connect(asSender), "orders", text("paid")))
	if err := send(ctx, connect(asSender), "inbox", text("paid")); err == nil || !strings.Contains(err.Error(), "has a role on") {
		t.Errorf("sending beyond the role: %v", err)
	}
	equal(t, "orders", peek(ctx, connect(asOwner), "orders"), []string{"paid"})
}

func TestLinksEndWithTheTokenOrTheRole(t *testing.T) {
	t.Parallel()
	ctx, issuer, s := bounded(t), identitytest.Start(t), newSite(t)
	broker := s.start(trusting(issuer))
	listen := func(token string) (ended func()) {
		conn := must(remote.Dial(ctx, remote.Config{
			Connection: sas.Connection{Host: broker.Addr(), Plain: true, Signature: sas.Secret(token)},
		}))
		t.Cleanup(conn.Close)
		must(conn.Authorize(ctx, "orders"))
		link := must(must(conn.NewSession(ctx)).NewReceiver(ctx, "orders", nil))
		return func() {
			if _, err := link.Receive(ctx, nil); !strings.Contains(fmt.Sprint(err), string(fault.Unauthorized)) {
				t.Errorf("the link ended with %v", err)
			}
		}
	}
	lasting := listen(issuer.Token(asOwner))
	listen(issuer.Token(claims{"oid": "1234", "exp": time.Now().Unix() + 3}))()
	check(broker.Reload(must(s.config(strings.Replace(trusting(issuer), "role: owner, claim: oid", "role: sender, claim: oid", 1)))))
	lasting()
}

func TestIssuerGoesDownAndRotates(t *testing.T) {
	t.Parallel()
	ctx, issuer := bounded(t), identitytest.Start(t)
	issuer.Down.Store(true)
	broker := newSite(t).start(trusting(issuer))
	status := func(token string) string { return ask(broker, "POST /orders/messages", token)[:3] }
	check(send(ctx, brokertest.Client(t, broker), "orders", text("keys work")))
	old := issuer.Token(asOwner)
	equal(t, "with no keys", status(old), "503")
	equal(t, "the admin API with no keys", ask(broker, "GET /orders", old)[:3], "503")
	issuer.Down.Store(false)
	soon(ctx, t, "the keys are fetched", func() bool { return status(old) == "201" })

	issuer.Rotate()
	current := issuer.Token(asOwner)
	equal(t, "a new key, at the first try", status(current), "201")
	equal(t, "a withdrawn key", status(old), "401")

	issuer.Down.Store(true)
	equal(t, "a key that cannot be looked up", status(old), "503")
	equal(t, "a known key during the outage", status(current), "201")
}

func TestAnIdentityParks(t *testing.T) {
	t.Parallel()
	ctx, issuer, homeSite := bounded(t), identitytest.Start(t), newSite(t)
	home := homeSite.start(trusting(issuer))
	check(home.Close())
	config := trusting(issuer) + "listen: " + home.Addr()
	away := brokertest.Start(t, primary.Config{Namespace: "away", SecondaryFor: []primary.Partner{{Namespace: "home", Connection: home.ConnectionString()}}})
	authorize := func(token string, parking bool) error {
		conn := must(remote.Dial(ctx, remote.Config{Parking: parking, Connection: sas.Connection{Host: away.Addr(), Plain: true, Signature: sas.Secret(token)}}))
		defer conn.Close()
		_, err := conn.Authorize(ctx, "orders")
		return err
	}
	signature := string(must(sas.ParseConnection(home.ConnectionString())).Token("orders", time.Now().Add(time.Hour)))
	for _, token := range []string{issuer.Token(asSender), signature} {
		equal(t, "parking before there is a copy", fault.Of(authorize(token, true)), fault.StaleCatalog)
		equal(t, "anything else", fault.Of(authorize(token, false)), fault.Unauthorized)
	}
	early := must(client.New(home.ConnectionString(), changed(home, func(c *sas.Connection) { c.Host = away.Addr() }).ConnectionString(),
		&client.Options{SendTimeout: time.Second}))
	if err := must(early.NewSender("orders", nil)).SendMessage(ctx, text("too early"), nil); !client.Retryable(err) {
		t.Errorf("a paired send before there is a copy: %v", err)
	}
	_ = early.Close(ctx) // nothing is left to flush

	home = homeSite.start(config)
	soon(ctx, t, "the roles are copied", func() bool { return authorize(issuer.Token(asSender), true) == nil })
	equal(t, "a partner's owner, here", ask(away, "GET /$Resources/Queues", issuer.Token(asOwner))[:3], "401")
	check(home.Close())
	issuer.Down.Store(true)

	t.Log("the primary withdraws a role, where the secondary cannot hear of it")
	withdrawn := strings.Replace(trusting(issuer), "/shop/tills", "/shop/new-tills", 1)
	check(homeSite.start(withdrawn).Close())
	park := func(as claims, path, body string) error {
		plain := func(b *primary.Broker) string { return "Endpoint=sb://" + b.Addr() + ";UseDevelopmentEmulator=true" }
		paired := must(client.New(plain(home), plain(away), &client.Options{Credential: issuer.Credential(as)}))
		defer paired.Close(ctx)
		return must(paired.NewSender(path, nil)).SendMessage(ctx, text(body), nil)
	}
	check(park(claims{"groups": []string{"/shop/tills"}}, "orders", "revoked"))
	check(park(asSender, "orders", "parked"))

	home = homeSite.start(withdrawn + "listen: " + home.Addr())
	atHome, atAway := brokertest.Client(t, home), brokertest.Admin(t, away)
	soon(ctx, t, "one goes home, and one is dead-lettered", func() bool {
		var dead int32
		for i := range 10 {
			if q := must(atAway.GetQueueRuntimeProperties(ctx, fmt.Sprint("home/x-servicebus-transfer/", i), nil)); q != nil {
				dead += q.DeadLetterMessageCount
			}
		}
		return dead == 1 && len(peek(ctx, atHome, "orders")) > 0
	})
	equal(t, "at home", peek(ctx, atHome, "orders"), []string{"parked"})
	soon(ctx, t, "the copy is confirmed, so that a refusal is final", func() bool {
		return fault.Of(authorize(issuer.Token(claims{}), true)) == fault.Unauthorized
	})
	if err := park(asSender, "events", "beyond the role"); !errors.Is(err, client.ErrUnauthorized) {
		t.Errorf("beyond the role: %v", err)
	}
}

func TestBadDoorsInTheConfig(t *testing.T) {
	const issuer = "identity:\n- issuer: https://127.0.0.1:1\n  audiences: [bus]\n  roles:\n  - "
	for config, want := range map[string]string{
		issuer + "{role: reader, claim: a, value: b}":             `twinbus.yaml:5: identity[0].roles[0].role: "reader" is not a role`,
		issuer + "{role: owner, claim: a, value: b, entity: ''}":  "twinbus.yaml:5: identity[0].roles[0].entity: ",
		issuer + "{role: owner, claim: a, value: b, entity: '/'}": "twinbus.yaml:5: identity[0].roles[0].entity: ",
		issuer + "{role: owner, claim: a, value: ''}":             "needs a claim and a value",

		"identity: [{issuer: 'https://127.0.0.1:1', audiences: [], roles: []}]": "identity[0].audiences: name at least one",
		"cors-origins: ['https://shop.example/']":                               `a browser calls that origin "https://shop.example"`,
		"cors-origins: [shop.example]":                                          "cors-origins[0]: ",
	} {
		if got := newSite(t).refusal(config); !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", config, got, want)
		}
	}
}
