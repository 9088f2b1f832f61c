package amqp

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	goamqp "github.com/Azure/go-amqp"
)

// relayConfig describes a server with one queue, "q", for the user "ann".
func relayConfig(senders chan<- *Link, queue chan []byte) Config {
	return Config{
		Mechanisms: []string{plain},
		Authenticate: func(c Credentials) error {
			if user, password, _ := c.Plain(); user != "ann" || password != "secret" {
				return errors.New("wrong password")
			}
			return nil
		},
		OnAttach: func(l *Link) {
			if l.conn.Trust(); l.Peer().Node().Address != "q" {
				l.Detach(Errorf("amqp:not-found", "no such queue"))
				return
			}
			answer := l.Peer().Answer()
			if l.role == Receiver {
				answer.MaxMessageSize = 101 << 20
			}
			err := l.Accept(answer, Handler{Window: 16, OnMessage: func(d Delivery, _ uint32, payload []byte) {
				queue <- bytes.Clone(payload)
				d.Settle(accepted)
			}})
			if err == nil && l.role == Sender {
				senders <- l
			}
		},
	}
}

// relay serves a socket with relayConfig, and returns the client's side of it.
func relay(t *testing.T) net.Conn {
	serverSide, clientSide := net.Pipe()
	senders, queue := make(chan *Link, 1), make(chan []byte, 1<<12)
	server := NewServer(serverSide, relayConfig(senders, queue))
	go func() { _ = server.Serve() }()
	go func() {
		select {
		case l := <-senders:
			for demand, err := l.AwaitDemand(nil); err == nil; demand, err = l.AwaitDemand(nil) {
				if demand.Drain && len(queue) == 0 {
					l.Drained()
					continue
				}
				select {
				case m := <-queue:
					_ = l.Send(&Message{Head: m[:len(m)/3], Body: m[len(m)/3:]})
				case <-demand.Context.Done():
				}
			}
		case <-server.Done():
		}
	}()
	t.Cleanup(func() {
		server.Close(nil)
		<-server.Done()
	})
	return clientSide
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func noise(seed uint8, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func TestWithGoAMQP(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	if _, err := goamqp.NewConn(ctx, relay(t), &goamqp.ConnOptions{SASLType: goamqp.SASLTypePlain("ann", "guess")}); err == nil {
		t.Fatal("connected with a wrong password")
	}
	conn := must(goamqp.NewConn(ctx, relay(t), &goamqp.ConnOptions{SASLType: goamqp.SASLTypePlain("ann", "secret")}))
	defer conn.Close()
	session := must(conn.NewSession(ctx, nil))
	_, err := session.NewSender(ctx, "other", nil)
	if refusal, _ := errors.AsType[*goamqp.Error](err); refusal == nil || refusal.Condition != goamqp.ErrCondNotFound {
		t.Fatalf("attaching to an unknown queue: %v", err)
	}
	sender := must(session.NewSender(ctx, "q", nil))
	receiver := must(session.NewReceiver(ctx, "q", &goamqp.ReceiverOptions{Credit: -1, SettlementMode: goamqp.ReceiverSettleModeSecond.Ptr()}))

	// Enough messages to pass go-amqp's session window, with sizes on each side of every buffer's.
	sizes := append(make([]int, 5200), smallBuffer, 64<<10, MaxFrameSize-100, MaxFrameSize, 100<<20)
	for i, size := range sizes {
		body := noise(uint8(i), size+1)
		if err := errors.Join(sender.Send(ctx, goamqp.NewMessage(body), nil), receiver.IssueCredit(1)); err != nil {
			t.Fatalf("message %d: %v", i, err)
		}
		m := must(receiver.Receive(ctx, nil))
		if err := receiver.AcceptMessage(ctx, m); err != nil || !bytes.Equal(m.GetData(), body) {
			t.Fatalf("message %d: %d of %d bytes came back (%v)", i, len(m.GetData()), len(body), err)
		}
	}
	if err := errors.Join(receiver.IssueCredit(10), receiver.DrainCredit(ctx, nil),
		receiver.Close(ctx), sender.Close(ctx), session.Close(ctx)); err != nil {
		t.Fatal(err)
	}
}

func TestClientEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		_, err := Connect(ctx, relay(t), Config{Credentials: Plain("ann", "guess")})
		if e, _ := errors.AsType[*Error](err); e == nil || e.Condition != Unauthorized {
			t.Fatalf("with a wrong password: %v", err)
		}
		conn := must(Connect(ctx, relay(t), Config{Credentials: Plain("ann", "secret"), FrameSize: minFrameSize, SessionWindow: 2}))
		session := must(conn.Begin(ctx))
		_, err = session.Attach(ctx, Attach{Name: "lost", Target: &Terminus{Address: "other"}}, Handler{})
		if e, _ := errors.AsType[*Error](err); e == nil || e.Condition != "amqp:not-found" {
			t.Fatalf("attaching to an unknown queue: %v", err)
		}

		outcomes, bodies, drained := make(chan Outcome, 1), make(chan []byte, 1), make(chan struct{}, 1)
		onOutcome := func(d Delivery, state State) { d.Settle(state); outcomes <- state.Outcome }
		sender := must(session.Attach(ctx, Attach{Name: "out", Target: &Terminus{Address: "q"}}, Handler{OnOutcome: onOutcome}))
		receiver := must(session.Attach(ctx, Attach{Name: "in", Role: Receiver, SettleSecond: true, Source: &Terminus{Address: "q"}}, Handler{
			OnMessage: func(d Delivery, _ uint32, payload []byte) {
				bodies <- bytes.Clone(payload)
				d.Propose(State{Outcome: Released})
			},
			OnOutcome: onOutcome,
			OnDrained: func() { drained <- struct{}{} },
		}))
		for size := range 3 * minFrameSize {
			body := noise(1, size)
			if err := sender.Send(&Message{Body: body}); err != nil || <-outcomes != Accepted {
				t.Fatalf("%d bytes were not accepted (%v)", size, err)
			}
			receiver.Grant(3, true)
			if got := <-bodies; !bytes.Equal(got, body) || <-outcomes != Released {
				t.Fatalf("%d of %d bytes came back, or the outcome was not confirmed", len(got), size)
			}
			<-drained
		}

		time.Sleep(time.Hour) // the two ends keep each other alive
		if err := conn.Err(); err != nil {
			t.Fatalf("after an idle hour: %v", err)
		}
		conn.Close(nil)
		if <-conn.Done(); !errors.Is(context.Cause(sender.Context()), ErrClosed) {
			t.Errorf("the link ended with %v", context.Cause(sender.Context()))
		}
	})
}

func TestConnectGivesUpWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		socket, _ := net.Pipe()
		if _, err := Connect(ctx, socket, Config{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
