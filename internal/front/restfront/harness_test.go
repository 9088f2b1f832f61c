package restfront_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

const batchType = "application/vnd.microsoft.servicebus.json"

// site is a broker with the queues q, large and sessions, and the topic t with its subscription s.
type site struct {
	*primary.Broker
	tb  testing.TB
	web *http.Client
}

func start(tb testing.TB) *site {
	config := primary.Config{
		CORSOrigins: []string{"https://shop.example"},
		Keys: []primary.Key{
			{Name: "root", Key: "root secret", Rights: []string{"manage"}},
			{Name: "sender", Key: "sender secret", Rights: []string{"send"}},
		},
		Entities: primary.Entities{
			Queues: []primary.Queue{{Name: "q"}, {Name: "large", MaxMessageKB: 100 << 10}, {Name: "sessions", RequiresSession: true}},
			Topics: []primary.Topic{{Name: "t", Subscriptions: []primary.Subscription{{Name: "s"}}}},
		},
	}
	s := &site{brokertest.Start(tb, config), tb, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}}
	tb.Cleanup(s.web.CloseIdleConnections)
	return s
}

func token(key, resource string, life time.Duration) string {
	return string(sas.Sign("https://bus.example/"+resource, key, sas.Secret(key+" secret"), time.Now().Add(life)))
}

var root = token("root", "", time.Hour)

type answer struct {
	http.Header
	body string
}

func (a answer) broker(tb testing.TB) (properties map[string]any) {
	tb.Helper()
	if err := json.Unmarshal([]byte(a.Get("BrokerProperties")), &properties); err != nil {
		tb.Fatal(err)
	}
	return properties
}

// expect makes a request such as "POST /q/messages", whose headers are names and values in turn.
func (s *site) expect(status int, request, body string, headers ...string) answer {
	s.tb.Helper()
	method, target, _ := strings.Cut(request, " ")
	if target[0] == '/' {
		target = "http://" + s.Addr() + target
	}
	r := must(http.NewRequestWithContext(s.tb.Context(), method, target, strings.NewReader(body)))(s.tb)
	r.Header.Set("Authorization", root)
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header[headers[0]] = []string{headers[1]}
	}
	response, err := s.web.Do(r)
	if err != nil {
		s.tb.Fatal(err)
	}
	defer response.Body.Close()
	var got strings.Builder
	got.Grow(int(max(response.ContentLength, 0)))
	must(io.Copy(&got, response.Body))(s.tb)
	if response.StatusCode != status {
		s.tb.Fatalf("%s: got %d %.300s, want %d", request, response.StatusCode, &got, status)
	}
	return answer{response.Header, got.String()}
}

// raw writes a request's head, up to the blank line, and whatever follows it.
func (s *site) raw(request, rest string) net.Conn {
	s.tb.Helper()
	conn := must(net.Dial("tcp", s.Addr()))(s.tb)
	s.tb.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	must(fmt.Fprint(conn, head(request), rest))(s.tb)
	return conn
}

func head(request string) string {
	return request + " HTTP/1.1\r\nHost: bus.example\r\nAuthorization: " + root + "\r\n"
}

func expectRaw(tb testing.TB, from io.Reader, status int, want string) {
	tb.Helper()
	response, err := http.ReadResponse(bufio.NewReader(from), nil)
	if err != nil {
		tb.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), want) {
		tb.Errorf("got %d %s, want %d with %q", response.StatusCode, body, status, want)
	}
}

// viaSDK receives and deletes one message of q.
func (s *site) viaSDK() *azservicebus.ReceivedMessage {
	s.tb.Helper()
	options := &azservicebus.ReceiverOptions{ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete}
	receiver := must(brokertest.Client(s.tb, s).NewReceiverForQueue("q", options))(s.tb)
	return must(receiver.ReceiveMessages(s.tb.Context(), 1, nil))(s.tb)[0]
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func same(tb testing.TB, what string, got, want any) {
	tb.Helper()
	if fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
		tb.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}
