package amqp

import (
	"testing"
	"testing/synctest"
)

func within(outcome any) any { return described(transactionalCode, []byte("t"), outcome) }

func (b *bench) post(id any, state any, more bool) {
	b.t.Helper()
	b.writeBytes(encodeFrame(0, performative(transferCode, 0, id, []byte("tag"), 0, false, more, nil, state), "m"))
}

// A client need not wait for answers before it commits, so the engine must
// report whatever it drops.
func TestNothingOfATransactionIsDroppedUnseen(t *testing.T) {
	complete := func(b *bench, first, last int, settled bool) {
		b.say(dispositionCode, true, first, last, settled, within(described(uint64(Accepted))))
	}
	sendThree := func(b *bench) *Link {
		l := b.receiver()
		b.grant(0, 3, false)
		b.send(l, 3, 1)
		return l
	}
	for _, tc := range []struct {
		name    string
		refused bool
		play    func(*bench)
	}{
		{"a message that crosses a detach", true, func(b *bench) {
			b.sender(10, 0).Detach(Errorf(Unauthorized, "expired"))
			b.post(0, within(nil), false)
		}},
		{"a message cut short by a detach", true, func(b *bench) {
			l := b.sender(10, 0)
			b.post(0, within(nil), true)
			synctest.Wait()
			l.Detach(Errorf(Unauthorized, "expired"))
			b.post(nil, nil, false)
		}},
		{"a message with no credit", true, func(b *bench) {
			b.sender(1, 0)
			b.post(0, within(nil), false)
			b.post(1, within(nil), false)
		}},
		{"an outcome that crosses a detach", true, func(b *bench) {
			sendThree(b).Detach(Errorf(DetachForced, "the session's lock is lost"))
			complete(b, 2, 2, false)
		}},
		{"an outcome after the detach is answered", true, func(b *bench) {
			sendThree(b).Detach(nil)
			b.say(detachCode, 0, true)
			complete(b, 0, 2, true)
		}},
		{"an outcome given twice", false, func(b *bench) {
			sendThree(b)
			complete(b, 0, 0, false)
			complete(b, 0, 0, true)
		}},
		{"an outcome on a link that lives", false, func(b *bench) {
			other := b.accept(b.ask(1, Receiver), 0, 0)
			b.transcript()
			l := sendThree(b)
			b.say(flowCode, 0, 1000, 0, 1000, 1, 0, 1)
			b.send(other, 1, 1)
			l.Detach(nil)
			complete(b, 3, 3, false)
		}},
	} {
		var refused string
		scenario(t, tc.name, Config{OnRefused: func(id string, _ *Error) { refused = id }}, func(b *bench) {
			tc.play(b)
			if synctest.Wait(); (refused == "t") != tc.refused {
				b.t.Errorf("the refused transaction is %q", refused)
			}
		})
	}
}

func TestArriving(t *testing.T) {
	scenario(t, "only between a message's first frame and its last", Config{}, func(b *bench) {
		b.sender(10, 0)
		for _, more := range []bool{true, false} {
			b.post(0, within(nil), more)
			if synctest.Wait(); b.server.Arriving("t") != more || b.server.Arriving("other") {
				b.t.Errorf("wrong after a frame with more=%v", more)
			}
		}
	})
}
