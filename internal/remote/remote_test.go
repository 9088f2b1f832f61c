package remote_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect reaches a new broker, which has the queue "q", through a proxy.
func connect(t *testing.T, stamps bool, timeout time.Duration) (*remote.Conn, *impair.Proxy) {
	config := brokertest.Queues("q")
	config.Namespace, config.Stamps = "home", &stamps
	broker := brokertest.Start(t, config)
	proxy := must(impair.NewProxy(context.WithoutCancel(t.Context()), broker.Addr()))
	t.Cleanup(proxy.Close)
	connection := must(sas.ParseConnection(broker.ConnectionString()))
	connection.Host = proxy.Addr()
	conn := must(remote.Dial(t.Context(), remote.Config{Connection: connection, Timeout: timeout}))
	t.Cleanup(conn.Close)
	if facts := must(conn.Authorize(t.Context(), "q")); (facts.Namespace == "home") != stamps {
		t.Errorf("with stamps %v the broker said %+v", stamps, facts)
	}
	return conn, proxy
}

func envelope(after, number uint64, messages ...[]byte) *stream.Envelope {
	return &stream.Envelope{
		Stamps:   stream.Stamps{Stream: stream.ID{1}, After: after, Sends: []stream.Send{{Number: number, Messages: len(messages)}}},
		Messages: messages,
	}
}

func start(l *remote.Link, e *stream.Envelope) <-chan error {
	answer := make(chan error, 1)
	l.Send(e, nil, func(err error) { answer <- err })
	return answer
}

func TestAnswersToEnvelopes(t *testing.T) {
	small, huge := message.DataBody([]byte("x")), message.DataBody(make([]byte, 16<<20))
	cancellation := must((&amqp.Message{Properties: &amqp.MessageProperties{ContentType: new(stream.ContentCancel)}, Data: [][]byte{make([]byte, 8)}}).MarshalBinary())
	type step struct {
		envelope *stream.Envelope
		want     error
	}
	for _, tc := range []struct {
		stamps bool
		steps  []step
		stored int
	}{
		{true, []step{{envelope(0, 1, small), nil}, {envelope(0, 1, small), nil}, {envelope(2, 3, small), fault.OutOfTurn}, {envelope(1, 2, huge), fault.TooLarge}, {envelope(1, 4), nil}, {&stream.Envelope{}, nil}}, 1},
		{false, []step{{envelope(0, 1, small), nil}, {envelope(0, 1, small), nil}, {envelope(0, 2, cancellation), fault.NotImplemented}, {envelope(0, 3, huge), fault.TooLarge}, {envelope(1, 4), nil}, {&stream.Envelope{}, nil}}, 2},
	} {
		t.Run(fmt.Sprint("stamps ", tc.stamps), func(t *testing.T) {
			conn, _ := connect(t, tc.stamps, 0)
			link := must(conn.OpenLink(t.Context(), "q", ""))
			if link.KeepsStamps() != tc.stamps || link.MaxSend() != 256<<10 {
				t.Errorf("the link keeps stamps: %v, and takes %d bytes", link.KeepsStamps(), link.MaxSend())
			}
			for i, step := range tc.steps {
				if got := <-start(link, step.envelope); !errors.Is(got, step.want) {
					t.Errorf("step %d: got %v, want %v", i, got, step.want)
				}
			}
			stored := must(intake.Peek(t.Context(), conn, "q", 1, 10))
			if len(stored) != tc.stored || stored[0].Properties.MessageID != stored[len(stored)-1].Properties.MessageID {
				t.Errorf("%d messages were stored, want %d with one id", len(stored), tc.stored)
			}
		})
	}
}

func TestRefusalsKeepTheirConditions(t *testing.T) {
	conn, _ := connect(t, true, 0)
	_, unauthorized := conn.OpenLink(t.Context(), "other", "")
	must(conn.Authorize(t.Context(), ""))
	_, missing := conn.OpenLink(t.Context(), "other", "")
	_, unknown := conn.Request(t.Context(), "q", "no-such-operation", nil)
	for want, got := range map[fault.Condition]error{fault.Unauthorized: unauthorized, fault.NotFound: missing, fault.NotImplemented: unknown} {
		if fault.Of(got) != want {
			t.Errorf("got %v (%s), want %s", got, fault.Of(got), want)
		}
	}
}

func TestEndOfAConnectionIsNoVerdict(t *testing.T) {
	full := &amqp.Error{Condition: amqp.ErrCondResourceLimitExceeded}
	for _, err := range []error{&amqp.ConnError{RemoteErr: full}, &amqp.SessionError{RemoteErr: full}, &amqp.LinkError{}} {
		if got := remote.Translate(err); fault.Of(got) != fault.Detached || stream.IsVerdict(got) {
			t.Errorf("%T became %s", err, fault.Of(got))
		}
	}
}

func TestPeerThatStopsReading(t *testing.T) {
	conn, proxy := connect(t, true, time.Minute)
	link := must(conn.OpenLink(t.Context(), "q", ""))
	proxy.Apply(impair.Effect{HoldInbound: true})
	var answers []<-chan error
	body := message.DataBody(make([]byte, 250<<10))
	for number := range uint64(200) { // far more than the sockets hold
		answers = append(answers, start(link, envelope(number, number+1, body)))
	}

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := conn.OpenLink(ctx, "q", ""); !errors.Is(err, context.DeadlineExceeded) || conn.Err() != nil {
		t.Errorf("a caller's deadline gave %v, and left the connection with %v", err, conn.Err())
	}

	cause := errors.New("given up")
	conn.Abandon(cause)
	for i, answer := range answers {
		if err := <-answer; fault.Of(err) != fault.Detached || !errors.Is(err, cause) || i == 0 && errors.Is(err, stream.ErrNotSent) {
			t.Fatalf("envelope %d got %v", i, err)
		}
	}
	if err := <-start(link, envelope(0, 999, body)); !errors.Is(err, stream.ErrNotSent) {
		t.Errorf("a send on a dead link got %v", err)
	}
}

func TestSilentPeerIsAbandoned(t *testing.T) {
	conn, proxy := connect(t, true, 2*time.Second)
	proxy.Apply(impair.Effect{HoldOutbound: true})
	if _, err := conn.OpenLink(t.Context(), "q", ""); fault.Of(err) != fault.Detached || conn.Err() == nil {
		t.Errorf("got %v, and the connection has %v", err, conn.Err())
	}
}
