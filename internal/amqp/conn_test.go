package amqp

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

func TestBadInput(t *testing.T) {
	frameOf := func(code uint64, values ...any) []byte { return encodeFrame(0, performative(code, values...), "") }
	for _, tc := range []struct {
		name  string
		input []byte
		want  string
	}{
		{"a frame that claims 4 GiB", []byte("\xff\xff\xff\xff\x02\x00\x00\x00"), "close " + FramingError},
		{"a frame shorter than its header", []byte("\x00\x00\x00\x04\x02\x00\x00\x00"), "close " + FramingError},
		{"a body inside the header", []byte("\x00\x00\x00\x08\x01\x00\x00\x00"), "close " + FramingError},
		{"a SASL frame after the handshake", []byte("\x00\x00\x00\x08\x02\x01\x00\x00"), "close " + FramingError},
		{"a value cut short", []byte("\x00\x00\x00\x0d\x02\x00\x00\x00\x00\x53\x14\xc0\x09"), "close " + DecodeError},
		{"a body that is no performative", encodeFrame(0, "hello", ""), "close " + DecodeError},
		{"an unknown performative", frameOf(0x99), "close " + DecodeError},
		{"a missing mandatory field", frameOf(transferCode), "close " + DecodeError},
		{"a field of the wrong type", frameOf(detachCode, "zero"), "close " + DecodeError},
		{"a second open", frameOf(openCode, "again"), "close " + IllegalState},
		{"a second begin on one channel", frameOf(beginCode, nil, 0, 1, 1), "close " + IllegalState},
		{"an answer to no begin", encodeFrame(5, performative(beginCode, uint16(9), 0, 1, 1), ""), "close " + IllegalState},
		{"a channel with no session", encodeFrame(7, performative(endCode), ""), "close " + IllegalState},
		{"an unknown handle", frameOf(transferCode, 9, 0), "end " + UnattachedHandle},
		{"a handle in use", encodeFrame(0, attachFrame(0, Sender), ""), "end " + HandleInUse},
		{"a message with no delivery id", transferFrame(nil, "m", ""), "detach " + InvalidField},
		{"interleaved messages", append(transferFrame(0, "m", "more"), transferFrame(1, "m", "")...), "detach " + IllegalState},
		{"a named descriptor is fine", encodeFrame(0, codec.Described{Descriptor: codec.Symbol("amqp:end:list"), Value: []any{}}, ""), "end"},
	} {
		scenario(t, tc.name, Config{}, func(b *bench) {
			b.sender(10, 0)
			b.writeBytes(tc.input)
			b.expect(tc.want)
		})
	}
	scenario(t, "a message from the receiving end", Config{}, func(b *bench) {
		b.receiver()
		b.transfer(0, "m", "")
		b.expect("detach " + IllegalState)
	})
}

func TestPeersMapsStayEncoded(t *testing.T) {
	scenario(t, "an array of nulls is not unfolded", Config{}, func(b *bench) {
		nulls := codec.Raw("\xe0\x02\xff\x40")
		attach := attachFrame(0, Sender)
		attach.Value = append(attach.Value.([]any), nil, nil, nil, codec.Map{{Key: codec.Symbol("k"), Value: nulls}})
		b.writeBytes(encodeFrame(0, attach, ""))
		if got, _ := (<-b.links).Peer().Properties.Get("k").(codec.Raw); !bytes.Equal(got, nulls) {
			b.t.Errorf("the property is % x", got)
		}
	})
}

func TestUnknownProtocolIsToldOurs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, Config{})
		b.writeBytes([]byte("AMQP\x00\x00\x09\x01"))
		if got, _ := io.ReadAll(b.socket); string(got) != amqpHeader {
			t.Errorf("the server wrote %q", got)
		}
	})
}

func TestLinkLife(t *testing.T) {
	scenario(t, "a refusal is an attach with no termini, then a detach", Config{}, func(b *bench) {
		b.ask(0, Sender).Detach(Errorf("amqp:not-found", "%s", strings.Repeat("é", 5000)))
		b.expect("attach refused; detach amqp:not-found")
		b.say(detachCode, 0, true)
		b.expect("")
		b.sender(1, 0) // the handle is free again
	})
	scenario(t, "an unanswered link holds up no other, and may be given up", Config{}, func(b *bench) {
		waiting := b.ask(1, Receiver)
		b.sender(1, 0)
		b.say(detachCode, 1, true)
		b.expect("attach refused; detach")
		if err := waiting.Accept(waiting.Peer().Answer(), Handler{}); !errors.Is(err, ErrClosed) {
			b.t.Errorf("a late accept: %v", err)
		}
		b.expect("")
	})
	for name, code := range map[string]uint64{"detach": detachCode, "end": endCode, "close": closeCode} {
		scenario(t, "the answer to "+name+" waits for the link's last callback", Config{}, func(b *bench) {
			l, finish := b.ask(0, Receiver), make(chan struct{})
			if err := l.Accept(l.Peer().Answer(), Handler{OnEnd: func() { <-finish }}); err != nil {
				b.t.Fatal(err)
			}
			if code == detachCode {
				b.say(code, 0, true)
			} else {
				b.say(code)
			}
			<-l.Context().Done()
			b.expect("attach")
			close(finish)
			b.expect(name)
		})
	}
	scenario(t, "links are bounded", Config{MaxLinks: 1}, func(b *bench) {
		b.receiver()
		b.writeBytes(encodeFrame(0, attachFrame(1, Sender), ""))
		b.expect("attach refused; detach " + ResourceLimit)
		b.writeBytes(encodeFrame(0, attachFrame(2, Sender), ""))
		b.expect("close " + ResourceLimit)
	})
	scenario(t, "sessions are bounded", Config{MaxLinks: 1}, func(b *bench) {
		b.writeBytes(encodeFrame(1, performative(beginCode, nil, 0, 1, 1), ""))
		b.expect("close " + ResourceLimit)
	})
	scenario(t, "an answer too large for the peer's frames", Config{}, func(b *bench) {
		l := b.ask(0, Receiver)
		answer := l.Peer().Answer()
		answer.Source.Address = strings.Repeat("q", minFrameSize)
		_ = l.Accept(answer, Handler{})
		b.expect("close " + FrameSizeTooSmall)
	})
}

func TestTimers(t *testing.T) {
	scenario(t, "a stranger has 20 s to present a credential", Config{}, func(b *bench) {
		time.Sleep(19 * time.Second)
		b.expect("")
		time.Sleep(time.Second)
		b.expect("close " + Unauthorized)
		<-b.server.Done()
	})
	scenario(t, "a stranger's bytes are bounded", Config{}, func(b *bench) {
		b.writeBytes(bytes.Repeat([]byte(heartbeat), MaxUntrusted/headerSize))
		b.expect("close " + Unauthorized)
	})
	scenario(t, "heartbeats keep a connection, and silence ends it", Config{IdleTimeout: time.Minute}, func(b *bench) {
		b.server.Trust()
		for range 10 {
			time.Sleep(59 * time.Second)
			b.writeBytes([]byte(heartbeat))
		}
		b.expect("")
		time.Sleep(75 * time.Second)
		b.expect("close " + ConnectionForced)
	})
	t.Run("we beat at half the peer's timeout", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(t, Config{})
			b.listen()
			b.writeBytes([]byte(amqpHeader))
			b.say(openCode, "test", nil, nil, nil, 4000)
			time.Sleep(6 * time.Second)
			b.expect("open; heartbeat; heartbeat; heartbeat")
		})
	})
	t.Run("a client that says nothing is dropped", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			<-newBench(t, Config{}).server.Done()
			if took := time.Since(start); took != 20*time.Second+linger {
				t.Errorf("dropped after %v", took)
			}
		})
	})
}

func TestPeerThatNeverReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, Config{})
		b.server.Trust()
		b.writeBytes([]byte(amqpHeader))
		b.say(openCode, "test")
		b.say(beginCode, nil, 0, 1<<30, 1000)
		l := b.accept(b.ask(0, Receiver), 0, 0)
		b.say(flowCode, 0, 1<<30, 0, 1000, 0, 0, 1<<30)
		go func() {
			for body := make([]byte, 1000); l.Send(&Message{Body: body}) == nil; {
			}
		}()
		backlog := func() (n int) {
			synctest.Wait()
			b.server.locked(func() { n = b.server.backlog() })
			return n
		}
		if n := backlog(); n < sendBacklog || n > sendBacklog+MaxFrameSize {
			t.Errorf("%d bytes of messages are buffered", n)
		}

		echoes := bytes.Repeat(encodeFrame(0, performative(flowCode, 0, 1<<30, 0, 1000, nil, nil, nil, nil, false, true), ""), 200_000)
		go func() { _, _ = b.socket.Write(echoes) }()
		if n := backlog(); n < readBacklog || n > readBacklog+minFrameSize {
			t.Errorf("%d bytes of answers are buffered", n)
		}
		<-b.server.Done()
		if e, _ := errors.AsType[*Error](b.server.Err()); e == nil || e.Condition != ConnectionForced {
			t.Errorf("ended with %v", b.server.Err())
		}
	})
}
