package restfront_test

import (
	"encoding/xml"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
)

func TestRefusals(t *testing.T) {
	t.Parallel()
	s := start(t)
	const send = "POST /q/messages"
	as := func(token string) []string { return []string{"Authorization", token} }
	with := func(properties string) []string { return []string{"BrokerProperties", properties} }
	batch := []string{"Content-Type", batchType}
	for _, tc := range []struct {
		name, request, body string
		headers             []string
		status              int
		want                string
	}{
		{"no token", send, "", as(""), 401, "no Authorization header"},
		{"an unknown key", send, "", as(token("other", "q", time.Hour)), 401, "invalid signature"},
		{"an expired token", send, "", as(token("root", "q", -time.Second)), 401, "ExpiredToken"},
		{"another entity's token", send, "", as(token("root", "t", time.Hour)), 401, "does not cover"},
		{"receiving with a send key", "POST /q/messages/head", "", as(token("sender", "q", time.Hour)), 401, "'Listen' claim"},
		{"settling with a send key", "DELETE /q/messages/1/00000000-0000-0000-0000-000000000001", "", as(token("sender", "q", time.Hour)), 401, "'Listen' claim"},
		{"a missing entity, with markup in its name", "POST /%3Cb%3E/messages", "", nil, 410, "'<b>' could not be found"},
		{"an unknown lock", "PUT /q/messages/1/00000000-0000-0000-0000-000000000001", "", nil, 404, "lock"},
		{"sending to a subscription", "POST /t/subscriptions/s/messages", "", nil, 400, "subscription"},
		{"receiving from a topic", "POST /t/messages/head", "", nil, 400, "topic"},
		{"receiving sessions", "POST /sessions/messages/head", "", nil, 400, "session"},
		{"no session id", "POST /sessions/messages", "", nil, 400, "ession"},
		{"receiving with GET", "GET /q/messages/head", "", nil, 400, "to receive, POST"},
		{"a bad timeout", "POST /q/messages/head?timeout=-1", "", nil, 400, "whole number"},
		{"a large body", send, strings.Repeat("x", 256<<10+1), nil, 403, "limit of 262144"},
		{"large properties", send, "", []string{"Big", strings.Repeat("x", 70<<10)}, 403, "limit 65536"},
		{"a header in Latin-1", send, "", []string{"Note", "caf\xe9"}, 400, "Note is not UTF-8"},
		{"broken JSON", send, "", with(`{"Label": `), 400, "BrokerProperties cannot be read as JSON"},
		{"a number for an id", send, "", with(`{"MessageId": 1}`), 400, "MessageId in BrokerProperties cannot be a JSON number"},
		{"a long id", send, "", with(`{"MessageId": "` + strings.Repeat("x", 129) + `"}`), 400, "limit 128"},
		{"keys that disagree", send, "", with(`{"SessionId": "a", "PartitionKey": "b"}`), 400, "must be the same"},
		{"no time to live", send, "", with(`{"TimeToLive": 0}`), 400, "positive"},
		{"a bad date", send, "", with(`{"ScheduledEnqueueTimeUtc": "tomorrow"}`), 400, `"tomorrow"`},
		{"a batch that is no array", send, `{"Body": "a"}`, batch, 400, "one JSON array"},
		{"an empty batch", send, `[]`, batch, 400, "at least one"},
		{"a batch cut short", send, `[{"Body": "a"}`, batch, 400, "JSON"},
		{"two batches", send, `[{"Body": "a"}][{"Body": "b"}]`, batch, 400, "one JSON array"},
		{"a null in a batch", send, `[{"Body": "a"}, null]`, batch, 400, "message 2 of the batch"},
		{"a misspelt Body", send, `[{"Body": "a"}, {"Data": "b"}]`, batch, 400, "message 2 of the batch"},
		{"an object for a Body", send, `[{"Body": {}}]`, batch, 400, "Body in the message cannot be a JSON object"},
		{"too many messages", send, "[" + strings.Repeat("{},", 1<<16) + "{}]", batch, 403, "more than 65535"},
	} {
		t.Log(tc.name)
		var refusal struct {
			Code   int
			Detail string
		}
		err := xml.Unmarshal([]byte(s.expect(tc.status, tc.request, tc.body, tc.headers...).body), &refusal)
		if err != nil || refusal.Code != tc.status || !strings.Contains(refusal.Detail, tc.want) {
			t.Errorf("got %+v, %v; want %q", refusal, err, tc.want)
		}
	}
	expectRaw(t, s.raw(send, "Big: "+strings.Repeat("x", 140<<10)+"\r\n\r\n"), 431, "Too Large")
	cut := s.raw(send, "Content-Length: 10\r\n\r\nhalf")
	_ = cut.(interface{ CloseWrite() error }).CloseWrite()
	expectRaw(t, cut, 400, "cut short")
	s.expect(204, "DELETE /q/messages/head?timeout=0", "")
}

// Azure's own samples sign the whole URL of the request.
func TestTokenForTheURL(t *testing.T) {
	t.Parallel()
	s := start(t)
	forURL := token("sender", "q/messages", time.Hour)
	s.expect(201, "POST /q/messages", "", "Authorization", forURL)
	s.expect(200, "DELETE /q/messages/head", "", "Authorization", token("root", "q/messages/head", time.Hour))
	s.expect(401, "DELETE /q", "", "Authorization", token("root", "q/messages", time.Hour))

	must(brokertest.Admin(t, s).CreateQueue(t.Context(), "q/messages", nil))(t)
	s.expect(401, "POST /q/messages", "", "Authorization", forURL)
	s.expect(201, "POST /q/messages/messages", "", "Authorization", forURL)
}

func TestTokenWithFewerRightsThanItsKey(t *testing.T) {
	t.Parallel()
	s := start(t)
	forPage := token("root", sas.Limit("q", sas.Send|sas.Listen), time.Hour)
	s.expect(201, "POST /q/messages", "", "Authorization", forPage)
	s.expect(200, "DELETE /q/messages/head", "", "Authorization", forPage)
	s.expect(401, "DELETE /q", "", "Authorization", forPage)
	s.expect(401, "DELETE /q", "", "Authorization", strings.Replace(forPage, "Send", "Manage", 1))
	s.expect(401, "POST /q/messages", "", "Authorization", token("root", sas.Limit("q", sas.Listen), time.Hour))
	s.expect(401, "POST /q/messages", "", "Authorization", token("root", "q?rights=write", time.Hour))
	s.expect(401, "DELETE /q/messages/head", "", "Authorization", token("sender", sas.Limit("q", sas.Listen), time.Hour))
}

func TestTokenThatExpiresDuringAPollGetsNoMessage(t *testing.T) {
	t.Parallel()
	s := start(t)
	var poll sync.WaitGroup
	poll.Go(func() {
		s.expect(401, "DELETE /q/messages/head", "", "Authorization", token("root", "q", 2*time.Second))
	})
	s.expect(204, "DELETE /large/messages/head?timeout=2", "")
	s.expect(201, "POST /q/messages", "kept")
	poll.Wait()
	same(t, "body", s.expect(200, "DELETE /q/messages/head?timeout=0", "").body, "kept")
}

func TestBodiesThatNeverEnd(t *testing.T) {
	t.Parallel()
	s := start(t)
	const send, promised = "POST /q/messages", "Content-Length: 100000\r\n\r\n"
	silent, dripping, admin := s.raw(send, promised), s.raw(send, promised), s.raw("PUT /new", promised)
	endless := s.raw(send, "Transfer-Encoding: chunked\r\n\r\n")
	var writers sync.WaitGroup
	defer writers.Wait()
	writers.Go(func() {
		for range 100 {
			if _, err := fmt.Fprint(dripping, "x"); err != nil {
				return
			}
			time.Sleep(200 * time.Millisecond)
		}
	})
	writers.Go(func() {
		for range 1000 {
			if _, err := fmt.Fprintf(endless, "10000\r\n%s\r\n", make([]byte, 0x10000)); err != nil {
				return
			}
		}
	})
	expectRaw(t, endless, 403, "limit of 262144")
	expectRaw(t, s.raw(send, "Content-Length: 99999999999\r\n\r\n"), 403, "limit of 262144")
	expectRaw(t, s.raw("POST /missing/messages", promised), 410, "could not be found") // and not a timeout
	expectRaw(t, silent, 408, "too slowly")
	expectRaw(t, dripping, 408, "too slowly")
	expectRaw(t, admin, 400, "too slowly")
	s.expect(204, "DELETE /q/messages/head?timeout=0", "")
}

func TestSlowUploadsDoNotHoldUpASmallSend(t *testing.T) {
	t.Parallel()
	s := start(t)
	for range 8 {
		upload := s.raw("POST /large/messages", fmt.Sprintf("Expect: 100-continue\r\nContent-Length: %d\r\n\r\n", 64<<20))
		expectRaw(t, upload, 100, "") // it has its share of the 512 MiB
	}
	s.expect(201, "POST /q/messages", "an order")
}

func TestCORS(t *testing.T) {
	t.Parallel()
	s := start(t)
	const origin, allow = "https://shop.example", "Access-Control-Allow-Origin"
	for _, path := range []string{"/q/messages", "/$Resources/Queues"} {
		ask := []string{"Authorization", "", "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,colour", "Origin"}
		got := s.expect(204, "OPTIONS "+path, "", append(ask, origin)...)
		same(t, "preflight", []string{got.Get(allow), got.Get("Access-Control-Allow-Headers")}, []string{origin, "authorization,colour"})
		same(t, "a stranger's preflight", s.expect(403, "OPTIONS "+path, "", append(ask, origin+".evil.example")...).Get(allow), "")
	}
	same(t, "a stranger's send", s.expect(201, "POST /q/messages", "", "Origin", "https://evil.example", "colour", "red").Get(allow), "")
	locked := s.expect(201, "POST /q/messages/head", "", "Origin", origin)
	for _, name := range []string{"BrokerProperties", "Location", "colour"} {
		same(t, name+" is exposed", strings.Contains(locked.Get("Access-Control-Expose-Headers"), name), true)
	}
	same(t, "an empty answer", s.expect(200, "DELETE "+locked.Get("Location"), "", "Origin", origin).Get(allow), origin)
	same(t, "a refusal", s.expect(401, "GET /q", "", "Origin", origin, "Authorization", "").Get(allow), origin)
	same(t, "the admin API", s.expect(200, "GET /q", "", "Origin", origin).Get(allow), origin)
}
