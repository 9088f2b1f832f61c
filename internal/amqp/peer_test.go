package amqp

import (
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// bench is a server under test, and a client whose frames the test writes by
// hand. It runs in a synctest bubble.
type bench struct {
	t      *testing.T
	server *Conn
	socket net.Conn
	heard  chan string

	// What the server's application has been given.
	links    chan *Link
	messages chan received
	outcomes chan concluded
}

type received struct {
	Delivery
	body string
}

type concluded struct {
	Delivery
	state State
}

func scenario(t *testing.T, name string, config Config, play func(b *bench)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(t, config)
			b.listen()
			b.open()
			play(b)
		})
	})
}

func newBench(t *testing.T, config Config) *bench {
	b := &bench{
		t: t, heard: make(chan string, 1<<12),
		links: make(chan *Link, 64), messages: make(chan received, 1<<12), outcomes: make(chan concluded, 1<<12),
	}
	config.OnAttach = func(l *Link) { b.links <- l }
	serverSide, clientSide := net.Pipe()
	b.socket, b.server = clientSide, NewServer(serverSide, config)
	go func() { _ = b.server.Serve() }()
	t.Cleanup(func() {
		_ = clientSide.Close()
		b.server.Close(nil)
		<-b.server.Done()
	})
	return b
}

// listen transcribes the server's frames.
func (b *bench) listen() {
	go func() {
		in := reader{source: b.socket}
		if _, err := in.take(headerSize); err != nil {
			return
		}
		for {
			f, err := in.frame(amqpFrame, MaxFrameSize)
			if err != nil {
				return
			}
			b.heard <- transcribe(f)
		}
	}()
}

func transcribe(next frame) string {
	if len(next.performative) == 0 {
		return "heartbeat"
	}
	f := fieldsOf(next.performative)
	words := []any{typeNames[f.code]}
	switch f.code {
	case attachCode:
		if a, _ := f.attach(); a.Source == nil && a.Target == nil {
			words = append(words, "refused")
		}
	case flowCode:
		f.skip(4)
		if _, forLink := f.optional(); forLink {
			words = append(words, fmt.Sprintf("count=%d credit=%d", f.mandatory(), f.mandatory()))
			if f.skip(1); f.flag() {
				words = append(words, "drained")
			}
		}
	case transferCode:
		f.skip(1)
		words = append(words, f.mandatory(), fmt.Sprint(len(next.payload), "B"))
		if f.skip(3); f.flag() {
			words = append(words, "more")
		}
	case dispositionCode:
		f.skip(1)
		words = append(words, fmt.Sprintf("%d-%d", f.mandatory(), f.mandatory()))
		f.skip(1)
		state := f.state()
		if words = append(words, typeNames[uint64(state.Outcome)]); state.Error != nil {
			words = append(words, state.Error.Condition)
		}
	case detachCode, endCode, closeCode:
		if f.code == detachCode {
			f.skip(2)
		}
		if e := f.error(); e != nil {
			words = append(words, e.Condition)
		}
	}
	return strings.TrimSpace(fmt.Sprintln(words...))
}

func encodeFrame(channel uint16, performative any, payload string) []byte {
	b := append(codec.Append([]byte{0, 0, 0, 0, 2, 0, byte(channel >> 8), byte(channel)}, performative), payload...)
	binary.BigEndian.PutUint32(b, uint32(len(b)))
	return b
}

func (b *bench) writeBytes(raw []byte) {
	b.t.Helper()
	if _, err := b.socket.Write(raw); err != nil {
		b.t.Fatalf("write to the server: %v", err)
	}
}

// say writes a frame on channel 0. Its ints go out as uints.
func (b *bench) say(code uint64, values ...any) {
	b.t.Helper()
	b.writeBytes(encodeFrame(0, performative(code, values...), ""))
}

func performative(code uint64, values ...any) codec.Described {
	for i, v := range values {
		if n, ok := v.(int); ok {
			values[i] = uint32(n)
		}
	}
	return described(code, values...)
}

func (b *bench) transcript() string {
	synctest.Wait()
	var frames []string
	for len(b.heard) > 0 {
		frames = append(frames, <-b.heard)
	}
	return strings.Join(frames, "; ")
}

// expect checks everything that the server has written since the last check.
func (b *bench) expect(want string) {
	b.t.Helper()
	if got := b.transcript(); got != want {
		b.t.Fatalf("the server wrote %q, want %q", got, want)
	}
}

// open opens a connection that takes the smallest frames, and a session on it.
func (b *bench) open() {
	b.t.Helper()
	b.writeBytes([]byte(amqpHeader))
	b.say(openCode, "test", nil, minFrameSize)
	b.say(beginCode, nil, 0, 1000, 1000)
	b.expect("open; begin")
}

func attachFrame(handle int, role Role) codec.Described {
	return performative(attachCode, fmt.Sprint("link", handle), handle, role == Receiver, nil, nil,
		described(sourceCode, "from"), described(targetCode, "to"), nil, nil, 0)
}

// ask attaches a link in the client's role, and returns the server's end unanswered.
func (b *bench) ask(handle int, role Role) *Link {
	b.writeBytes(encodeFrame(0, attachFrame(handle, role), ""))
	return <-b.links
}

func (b *bench) accept(l *Link, window uint32, maxSize uint64) *Link {
	b.t.Helper()
	answer := l.Peer().Answer()
	answer.MaxMessageSize = maxSize
	if err := l.Accept(answer, Handler{
		Window:    window,
		OnMessage: func(d Delivery, _ uint32, payload []byte) { b.messages <- received{d, string(payload)} },
		OnOutcome: func(d Delivery, state State) { b.outcomes <- concluded{d, state} },
	}); err != nil {
		b.t.Fatal(err)
	}
	return l
}

// sender attaches link 0, on which the client sends.
func (b *bench) sender(window uint32, maxSize uint64) *Link {
	b.t.Helper()
	l := b.accept(b.ask(0, Sender), window, maxSize)
	b.expect(fmt.Sprintf("attach; flow count=0 credit=%d", window))
	return l
}

// receiver attaches link 0, on which the client receives.
func (b *bench) receiver() *Link {
	b.t.Helper()
	l := b.accept(b.ask(0, Receiver), 0, 0)
	b.expect("attach")
	return l
}

// transferFrame is on link 0; flags may hold "settled", "more" and "aborted".
func transferFrame(id any, payload, flags string) []byte {
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	return encodeFrame(0, performative(transferCode, 0, id, []byte("tag"), 0, has("settled"), has("more"), nil, nil, nil, has("aborted")), payload)
}

func (b *bench) transfer(id any, payload, flags string) {
	b.t.Helper()
	b.writeBytes(transferFrame(id, payload, flags))
}

// grant gives link 0 credit, counted from the given delivery.
func (b *bench) grant(count, credit int, drain bool) {
	b.t.Helper()
	b.say(flowCode, 0, 1000, 0, 1000, 0, count, credit, nil, drain)
}

func (b *bench) nextBody(want string) Delivery {
	b.t.Helper()
	m := <-b.messages
	if m.body != want {
		b.t.Fatalf("the application got %q, want %q", m.body, want)
	}
	return m.Delivery
}

func (b *bench) send(l *Link, count, size int) {
	b.t.Helper()
	for i := range count {
		if err := l.Send(&Message{Tag: Tag{byte(i)}, Body: make([]byte, size)}); err != nil {
			b.t.Errorf("send: %v", err)
		}
	}
}

var accepted = State{Outcome: Accepted}
