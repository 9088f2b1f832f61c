package restfront_test

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/brokertest"
)

func TestLockIsRenewedUnlockedAndCompleted(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.expect(201, "POST /T/messages", "hello", "BrokerProperties", `{"MessageId": "a/b"}`)
	const next = "POST /t/subscriptions/s/messages/head?timeout=0"
	first := s.expect(201, next, "")
	same(t, "first delivery", []any{first.body, first.broker(t)["DeliveryCount"]}, []any{"hello", 1.0})
	s.expect(204, next, "")
	same(t, "a renewal gives the new end", s.expect(200, "POST "+first.Get("Location"), "").broker(t)["LockedUntilUtc"] != nil, true)
	s.expect(200, "PUT "+first.Get("Location"), "")
	s.expect(404, "DELETE "+first.Get("Location"), "")

	second := s.expect(201, next, "").broker(t)
	same(t, "second delivery", second["DeliveryCount"], 2.0)
	s.expect(200, fmt.Sprint("DELETE /t/subscriptions/s/messages/a%2Fb/", second["LockToken"]), "")
	same(t, "left", must(brokertest.Admin(t, s).GetSubscriptionRuntimeProperties(t.Context(), "t", "s", nil))(t).TotalMessageCount, int64(0))
}

func TestSDKReceivesWhatHTTPSent(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.expect(201, "POST /q/messages", "\x00\xff", "Content-Type", "image/png",
		"BrokerProperties", `{"MessageId":"m","CorrelationId":"c","Label":"caf\u00e9","To":"to","ReplyTo":"re","SessionId":"s",`+
			`"PartitionKey":"s","ReplyToSessionId":"rs","TimeToLive":90.5,"Unknown":1}`,
		"orderId", "7", "SKU", `"7"`, "price", "2.0", "paid", "true", "zip", "01234", "huge", "12345678901234567890", "note", "plain é",
		"due", `"Sun, 06 Nov 1994 08:49:37 GMT"`, "Priority", "High", "UserProperties", `{"with space": null}`,
		"Cookie", "a=secret", "X-Forwarded-For", "127.0.0.2", "Sec-Fetch-Mode", "cors",
		"Ocp-Apim-Subscription-Key", "secret", "X-Amz-Security-Token", "secret", "ServiceBusSupplementaryAuthorization", "secret")
	m := s.viaSDK()
	same(t, "fields", []string{string(m.Body), *m.ContentType, m.MessageID, *m.CorrelationID, *m.Subject, *m.To, *m.ReplyTo, *m.SessionID, *m.PartitionKey, *m.ReplyToSessionID},
		[]string{"\x00\xff", "image/png", "m", "c", "café", "to", "re", "s", "s", "rs"})
	same(t, "time to live", *m.TimeToLive, 90500*time.Millisecond)
	same(t, "due", m.ApplicationProperties["due"].(time.Time).Unix(), int64(784111777))
	delete(m.ApplicationProperties, "due")
	same(t, "types", fmt.Sprintf("%T %T", m.ApplicationProperties["orderId"], m.ApplicationProperties["price"]), "int64 float64")
	same(t, "properties", m.ApplicationProperties, map[string]any{
		"orderId": 7, "SKU": "7", "price": 2.0, "paid": true, "zip": "01234", "huge": "12345678901234567890", "note": "plain é",
		"Priority": "High", "with space": nil,
	})
}

func TestNamesKeepTheirSpellingOnAReusedConnection(t *testing.T) {
	t.Parallel()
	s := start(t)
	const send, decoy = "POST /q/messages", "\r\n\r\nPOST / HTTP/1.1\r\nORDERID: 0\r\n\r\n"
	conn := s.raw(send, fmt.Sprintf("orderId: 1\r\nContent-Length: %d\r\n\r\n%s", len(decoy), decoy)+
		head("OPTIONS *")+"OrDeRiD: 0\r\n\r\n"+
		head(send)+fmt.Sprintf("OrderID: 2\r\nTransfer-Encoding: chunked\r\n\r\n%x;a=b\r\n%s\r\n0\r\nORDERid: 0\r\n\r\n", len(decoy), decoy)+
		head(send)+"orderid: 3\r\nPriority: u=4, i\r\n\r\n")
	answers := bufio.NewReader(conn)
	for _, status := range []int{201, 405, 201, 201} {
		expectRaw(t, answers, status, "")
	}
	for i, name := range []string{"orderId", "OrderID", "orderid"} {
		same(t, "properties", s.viaSDK().ApplicationProperties, map[string]any{name: i + 1})
	}
}

func TestPropertiesStayText(t *testing.T) {
	t.Parallel()
	s := start(t)
	sender := must(brokertest.Client(t, s).NewSender("q", nil))(t)
	if err := sender.SendMessage(t.Context(), &azservicebus.Message{
		Body: []byte("<html>"), Subject: new("a\r\nb"), ContentType: new("text/html\r\nX-Injected: 1"),
		ApplicationProperties: map[string]any{
			"myNote": "a\r\nX-Injected: 1 é😀\x7f", "whole": 2.0, "Set-Cookie": "a=b", "content-length": 0, "a\r\nX-Injected": 1, "X-Accel-Redirect": "/private",
		},
	}, nil); err != nil {
		t.Fatal(err)
	}
	got := string(must(io.ReadAll(s.raw("DELETE /q/messages/head", "Connection: close\r\n\r\n")))(t))
	for _, want := range []string{
		"\r\n" + `myNote: "a\r\nX-Injected: 1 \u00e9\ud83d\ude00\u007f"` + "\r\n", "\r\nwhole: 2.0\r\n", "\r\nContent-Length: 6\r\n",
		`UserProperties: {"Set-Cookie":"a=b","X-Accel-Redirect":"/private","a\r\nX-Injected":1,"content-length":0}`,
		`"Label":"a\r\nb"`, `"ContentType":"text/html\r\nX-Injected: 1"`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
	for _, unwanted := range []string{"\nX-Injected", "\nSet-Cookie", "\nContent-Type", "\nLocation", "LockToken"} {
		if strings.Contains(got, unwanted) {
			t.Errorf("%q in\n%s", unwanted, got)
		}
	}
}

func TestBodiesThatAreNotBytes(t *testing.T) {
	t.Parallel()
	s := start(t)
	sender := must(brokertest.Client(t, s).NewSender("q", nil))(t)
	for _, tc := range []struct {
		body     azservicebus.AMQPAnnotatedMessageBody
		want     string
		encoding any
	}{
		{azservicebus.AMQPAnnotatedMessageBody{Data: [][]byte{[]byte("a"), []byte("b")}}, "ab", nil},
		{azservicebus.AMQPAnnotatedMessageBody{Value: "text"}, "text", nil},
		{azservicebus.AMQPAnnotatedMessageBody{Value: true}, "\x00\x53\x77\x41", "amqp"},
	} {
		if err := sender.SendAMQPAnnotatedMessage(t.Context(), &azservicebus.AMQPAnnotatedMessage{Body: tc.body}, nil); err != nil {
			t.Fatal(err)
		}
		got := s.expect(200, "DELETE /q/messages/head", "")
		same(t, "body", []any{got.body, got.broker(t)["BodyEncoding"]}, []any{tc.want, tc.encoding})
	}
}

// Without its encoding, a compressed body would pass for one of its content type.
func TestContentEncodingStaysWithTheBody(t *testing.T) {
	t.Parallel()
	s := start(t)
	for range 2 {
		s.expect(201, "POST /q/messages", "packed", "Content-Encoding", "gzip")
	}
	same(t, "by AMQP", s.viaSDK().RawAMQPMessage.Properties.ContentEncoding != nil, true)
	got := s.expect(200, "DELETE /q/messages/head", "")
	same(t, "by HTTP", []any{got.body, got.broker(t)["ContentEncoding"], got.Get("Content-Encoding")}, []any{"packed", "gzip", ""})
}

func TestBatchAndSchedule(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.expect(201, "POST /q/messages", "\ufeff"+`[
		{"Body": "later", "BrokerProperties": {"ScheduledEnqueueTimeUtc": "2999-01-01T00:00:00Z"}},
		{"Body": "one", "BrokerProperties": {"TimeToLive": 8640000, "ContentType": "text/plain"}, "UserProperties": {"n": 9007199254740993}},
		{"Body": "two", "BrokerProperties": null}]`, "Content-Type", batchType+"; charset=utf-8")
	const next = "DELETE /q/messages/head?timeout=0"
	one := s.expect(200, next, "")
	same(t, "first", []any{one.body, one.Get("N"), one.Get("Content-Type"), one.broker(t)["TimeToLive"]}, []any{"one", "9007199254740993", "text/plain", 8640000.0})
	same(t, "second", s.expect(200, next, "").body, "two")
	s.expect(204, next, "")
}

func TestLongPoll(t *testing.T) {
	t.Parallel()
	s := start(t)
	waiting := s.raw("DELETE /q/messages/head?timeout=50", "\r\n")
	s.expect(204, "DELETE /t/subscriptions/s/$DeadLetterQueue/messages/head?timeout=1", "")
	s.expect(201, "POST /q/messages", "at last")
	expectRaw(t, waiting, 200, "at last")

	must(fmt.Fprint(waiting, head("DELETE /q/messages/head?timeout=50"), "\r\n"))(t)
	s.expect(204, "DELETE /q/messages/head?timeout=1", "")
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	expectRaw(t, waiting, 204, "")
}

func TestReceiverThatGoesAwayLosesNothing(t *testing.T) {
	t.Parallel()
	s := start(t)
	t.Log("while it waits")
	waiting := s.raw("DELETE /q/messages/head", "Content-Length: 2\r\n\r\n{}")
	s.expect(204, "DELETE /large/messages/head?timeout=1", "")
	_ = waiting.(interface{ CloseWrite() error }).CloseWrite()
	_, _ = io.ReadAll(waiting)
	s.expect(201, "POST /q/messages", "kept")
	same(t, "body", s.expect(200, "DELETE /q/messages/head?timeout=0", "").body, "kept")

	t.Log("in the middle of a download")
	const size = 24 << 20 // more than the sockets hold
	s.expect(201, "POST /large/messages", strings.Repeat("x", size))
	reading := s.raw("DELETE /large/messages/head", "\r\n")
	must(io.ReadFull(reading, make([]byte, 1000)))(t)
	_ = reading.Close()
	again := s.expect(200, "DELETE /large/messages/head?timeout=30", "")
	same(t, "size and count", []any{len(again.body), again.broker(t)["DeliveryCount"]}, []any{size, 1.0})
	same(t, "left", must(brokertest.Admin(t, s).GetQueueRuntimeProperties(t.Context(), "large", nil))(t).TotalMessageCount, int64(0))
}
