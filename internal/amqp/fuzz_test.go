package amqp

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// replay is a socket that reads from a script and discards what is written.
type replay struct {
	net.Conn
	script io.Reader
}

func (r replay) Read(b []byte) (int, error) { return r.script.Read(b) }
func (replay) Write(b []byte) (int, error)  { return len(b), nil }
func (replay) SetDeadline(time.Time) error  { return nil }
func (replay) Close() error                 { return nil }

func greeting() []byte {
	return bytes.Join([][]byte{
		[]byte(amqpHeader),
		encodeFrame(0, performative(openCode, "fuzz", nil, minFrameSize, nil, 1000), ""),
		encodeFrame(0, performative(beginCode, nil, 0, 100, 100), ""),
		encodeFrame(0, attachFrame(0, Sender), ""),
	}, nil)
}

// FuzzFrames checks that any stream ends the connection in order, with every link ended and every count back at zero.
func FuzzFrames(f *testing.F) {
	f.Add(bytes.Join([][]byte{
		greeting(),
		transferFrame(0, "one", ""), transferFrame(1, "tw", "more"), transferFrame(nil, "o", "settled"),
		transferFrame(2, "thr", "more"), transferFrame(2, "", "aborted"), transferFrame(3, "fo", "more"),
		encodeFrame(0, attachFrame(1, Receiver), ""),
		encodeFrame(0, performative(flowCode, 0, 100, 0, 100, 1, 0, 3, nil, true, true), ""),
		encodeFrame(0, performative(dispositionCode, true, 0, 2, false, described(uint64(Rejected), described(errorCode, "x:y", "z"))), ""),
		encodeFrame(0, performative(detachCode, 1, true), ""),
		encodeFrame(0, performative(endCode), ""),
		encodeFrame(0, performative(closeCode), ""),
	}, nil))
	sasl := encodeFrame(0, performative(initCode, plain, []byte("\x00user\x00secret")), "")
	sasl[5] = saslFrame
	f.Add(bytes.Join([][]byte{[]byte(saslHeader), sasl, greeting(), transferFrame(0, "m", "more")}, nil))

	f.Fuzz(func(t *testing.T, script []byte) {
		var senders sync.WaitGroup
		var open int
		c := NewServer(replay{script: bytes.NewReader(script)}, Config{Mechanisms: []string{plain}, OnAttach: func(l *Link) {
			answer := l.Peer().Answer()
			answer.MaxMessageSize = 64
			if l.Accept(answer, Handler{
				Window:    4,
				OnMessage: func(d Delivery, _ uint32, _ []byte) { d.Settle(accepted) },
				OnOutcome: func(d Delivery, state State) { d.Settle(state) },
				OnEnd:     func() { open-- },
			}) != nil {
				return
			}
			if open++; l.role == Sender {
				senders.Go(func() {
					for i := 0; i < 8 && l.Send(&Message{Body: make([]byte, minFrameSize)}) == nil; i++ {
					}
				})
			}
		}})
		if c.Serve() == nil {
			t.Error("the connection ended for no reason")
		}
		senders.Wait()
		if left := [...]int{open, c.linkCount, c.owed, c.heldBytes, c.partialBytes, c.unsettled}; left != [len(left)]int{} {
			t.Errorf("open links, link count, owed, held, partial and unsettled are %v", left)
		}
	})
}
