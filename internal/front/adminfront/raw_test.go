package adminfront_test

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

func parameter(schemaType, text string) string {
	return `<KeyValueOfstringanyType><Key>@p</Key><Value p4:type="l28:` + schemaType +
		`" xmlns:l28="http://www.w3.org/2001/XMLSchema">` + text + `</Value></KeyValueOfstringanyType>`
}

func sqlRule(expression, parameters string) string {
	return entry("RuleDescription", `<Filter p4:type="SqlFilter" xmlns:p4="http://www.w3.org/2001/XMLSchema-instance"><SqlExpression>`+
		expression+`</SqlExpression><Parameters>`+parameters+`</Parameters></Filter><Action p4:type="EmptyRuleAction"/>`)
}

// The JavaScript SDK reads XML by its prefixes and URLs by their exact spelling.
func TestResponsesSuitTheJavaScriptSDK(t *testing.T) {
	u := start(t, brokertest.Queues("a", "b", "c")).withTopic()
	base := "http://" + u.connection.Host
	u.expect(200, `<CountDetails xmlns:d2p1="http://schemas.microsoft.com/netservices/2011/06/servicebus"><d2p1:ActiveMessageCount>0<`, "GET /a", "")
	u.expect(200, "<id>"+base+"/t/Subscriptions/s/Rules/$Default?api-version=2021-05</id>", "GET /t/subscriptions/s/rules/%24Default?api-version=2021-05", "")
	u.expect(200, `<Filter i:type="TrueFilter"><SqlExpression>1=1</SqlExpression>`, "GET /t/Subscriptions/s/Rules/", "")
	u.expect(200, `<link rel="next" href="`+base+`/$Resources/Queues?%24skip=2&amp;%24top=1&amp;`, "GET /$Resources/Queues/?%24skip=1&%24top=1", "")
	if last := u.expect(200, `<title type="text">c</title>`, "GET /%24resources/queues?$skip=2&$top=1", ""); strings.Contains(last, `"next"`) {
		t.Errorf("the last page links to another: %s", last)
	}
}

func TestRequestsInOtherClientsShapes(t *testing.T) {
	u := start(t, primary.Config{})
	// .NET indents, marks what is unset as nil, and sends back what it has read.
	u.expect(201, "<LockDuration>PT1M30S</LockDuration>", "PUT /net?api-version=2017-04&enrich=False", "\ufeff"+entry("QueueDescription", `
		<LockDuration> PT90S </LockDuration>
		<ForwardTo i:nil="true"/> <UserMetadata/> <AuthorizationRules/>
		<MessageCount>7</MessageCount> <CreatedAt>0001-01-01T00:00:00</CreatedAt> <Novelty><Part/></Novelty>`))
	u.expect(200, "<MessageCount>0</MessageCount>", "GET /net/?enrich=True", "")
	// Python names its encoding oddly, and gives every element a prefix.
	u.expect(201, "<UserMetadata>é</UserMetadata>", "PUT /python", `<?xml version='1.0' encoding='utf8'?>
		<ns0:entry xmlns:ns0="http://www.w3.org/2005/Atom" xmlns:ns1="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect">
		<ns0:content><ns1:TopicDescription><ns1:UserMetadata>é</ns1:UserMetadata></ns1:TopicDescription></ns0:content></ns0:entry>`)
}

// The Go SDK cannot do this: it never sends a subscription's status.
func TestDisablingASubscription(t *testing.T) {
	const disabled = "<Status>ReceiveDisabled</Status>"
	start(t, primary.Config{}).withTopic().expect(200, disabled, "PUT /t/Subscriptions/s", entry("SubscriptionDescription", disabled), "If-Match", "*")
}

func TestParameterTypes(t *testing.T) {
	u := start(t, primary.Config{}).withTopic()
	for _, tc := range [][4]string{
		{"string", " x ", "string", " x "},
		{"long", "-5", "int", "-5"},
		{"unsignedLong", "18446744073709551615", "unsignedLong", "18446744073709551615"},
		{"decimal", "1.50", "double", "1.5"},
		{"double", "-INF", "double", "-INF"},
		{"boolean", "1", "boolean", "true"},
		{"dateTime", "2030-01-31T13:00:00.5+01:00", "dateTime", "2030-01-31T12:00:00.5Z"},
		{"duration", "-PT90M", "duration", "-PT1H30M"},
		{"guid", "00112233-4455-6677-8899-AABBCCDDEEFF", "guid", "00112233-4455-6677-8899-aabbccddeeff"},
		{"base64Binary", "AQI=", "base64Binary", "AQI="},
	} {
		want := `<Value i:type="d6p1:` + tc[2] + `" xmlns:d6p1="http://www.w3.org/2001/XMLSchema">` + tc[3] + `</Value>`
		u.expect(201, want, "PUT /t/Subscriptions/s/Rules/"+tc[0], sqlRule("x = @p", parameter(tc[0], tc[1])))
	}
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	u := start(t, primary.Config{}).withTopic()
	queue := func(content string) string { return entry("QueueDescription", content) }
	const putRule = "PUT /t/Subscriptions/s/Rules/r"
	for _, tc := range []struct {
		status              int
		want, request, body string
	}{
		{400, "it holds no XML", "PUT /q", `{"name": "q"}`},
		{400, "XML syntax error on line 2", "PUT /q", "<entry>\n<content></entry>"},
		{400, "must be an &lt;entry&gt;", "PUT /q", "<QueueDescription/>"},
		{400, "invalid character entity", "PUT /q", `<!DOCTYPE entry [<!ENTITY x "y">]>` + queue("<UserMetadata>&x;</UserMetadata>")},
		{400, "exceeded max depth", "PUT /q", strings.Repeat("<a>", 20_000)},
		{400, "longer than 524288 bytes", "PUT /q", queue(strings.Repeat(" ", 512<<10))},
		{400, "must be a QueueDescription or a TopicDescription", "PUT /q", entry("SubscriptionDescription", "")},
		{400, "must be a SubscriptionDescription", "PUT /t/Subscriptions/q", queue("")},
		{400, "must be a RuleDescription", putRule, queue("")},
		{400, "LockDuration: &quot;30s&quot; is not an ISO 8601 duration", "PUT /q", queue("<LockDuration>30s</LockDuration>")},
		{400, "must be at most PT5M", "PUT /q", queue("<LockDuration>PT1H</LockDuration>")},
		{400, "RequiresSession: &quot;yes&quot; is not true or false", "PUT /q", queue("<RequiresSession>yes</RequiresSession>")},
		{400, "MaxDeliveryCount: &quot;1.5&quot; is not a whole number", "PUT /q", queue("<MaxDeliveryCount>1.5</MaxDeliveryCount>")},
		{400, "nowhere", "PUT /q", queue("<ForwardTo>nowhere</ForwardTo>")},
		{400, "is not a right", "PUT /q", queue("<AuthorizationRules><AuthorizationRule><Rights><AccessRights>Read</AccessRights></Rights></AuthorizationRule></AuthorizationRules>")},
		{400, "&quot;&lt;b&gt;&quot; is not a valid name", "PUT /%3Cb%3E", queue("")},
		{404, "could not be found", "DELETE /%01%ff", ""},
		{400, "at character 5, expected a value", putRule, sqlRule("x = )", "")},
		{400, "at character 1", "PUT /t/Subscriptions/q", entry("SubscriptionDescription", `<DefaultRuleDescription><Filter i:type="SqlFilter"/></DefaultRuleDescription>`)},
		{400, "the value of &quot;@p&quot;", putRule, sqlRule("x = @p", parameter("int", "five"))},
		{400, "its type is &quot;QName&quot;", putRule, sqlRule("x = @p", parameter("QName", "x"))},
		{400, "two values for", putRule, sqlRule("x = @p", parameter("int", "1")+parameter("int", "2"))},
		{400, "the Filter's type is", putRule, entry("RuleDescription", "<Filter><SqlExpression>1=0</SqlExpression></Filter>")},
		{400, "the Action's type is", putRule, entry("RuleDescription", "<Action><SqlExpression>SET a = 1</SqlExpression></Action>")},
		{400, "$skip is &quot;-1&quot;", "GET /$Resources/Queues?$skip=-1", ""},
		{400, "$top is &quot;all&quot;", "GET /$Resources/Queues?$top=all", ""},
		{400, "is not the path", "GET /", ""},
		{400, "is not the path", "DELETE /t%3Fx", ""},
		{400, "is not the path", "DELETE /t/Subscriptions/s/Other/x", ""},
		{404, "could not be found", "GET /missing/Subscriptions", ""},
		{405, "takes only DELETE, GET, PUT", "POST /q", ""},
	} {
		var refusal struct{ Code int }
		if err := xml.Unmarshal([]byte(u.expect(tc.status, tc.want, tc.request, tc.body)), &refusal); err != nil || refusal.Code != tc.status {
			t.Errorf("%s: the error's body gives %d, %v", tc.request, refusal.Code, err)
		}
	}
	for path, want := range map[string]int{"/$Resources/Queues": 0, "/t/Subscriptions": 1, "/t/Subscriptions/s/Rules": 1} {
		same(t, path, strings.Count(u.expect(200, "", "GET "+path, ""), "<entry>"), want)
	}
}
