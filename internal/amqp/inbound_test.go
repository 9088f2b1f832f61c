package amqp

import (
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// together settles while the writer is busy, as a commit's worth of answers is.
func (b *bench) together(settle func()) {
	synctest.Wait()
	b.server.locked(func() { b.server.writing = true })
	settle()
	go b.server.writeOut()
}

func TestReceiving(t *testing.T) {
	scenario(t, "consecutive acceptances share a frame", Config{}, func(b *bench) {
		b.sender(100, 0)
		for id := range 6 {
			b.transfer(id, "m", "")
		}
		b.together(func() {
			for id := range 6 {
				if d := b.nextBody("m"); id == 3 {
					d.Settle(State{Outcome: Rejected, Error: Errorf("x:no", "no")})
				} else {
					d.Settle(accepted)
				}
			}
		})
		b.expect("disposition 0-2 accepted; disposition 3-3 rejected x:no; disposition 4-5 accepted")
	})
	scenario(t, "a range stops where ids wrap", Config{}, func(b *bench) {
		b.sender(100, 0)
		b.transfer(uint32(math.MaxUint32), "a", "")
		b.transfer(0, "b", "")
		b.together(func() {
			b.nextBody("a").Settle(accepted)
			b.nextBody("b").Settle(accepted)
		})
		b.expect("disposition 4294967295-4294967295 accepted; disposition 0-0 accepted")
	})
	scenario(t, "settlements go out before the detach, and none after", Config{}, func(b *bench) {
		l := b.sender(100, 0)
		b.transfer(0, "a", "")
		b.transfer(1, "b", "")
		b.together(func() {
			b.nextBody("a").Settle(accepted)
			l.Detach(nil)
			b.nextBody("b").Settle(accepted)
		})
		b.transfer(2, "crossed the detach", "")
		b.expect("disposition 0-0 accepted; detach")
		if len(b.messages) > 0 {
			b.t.Error("a message was taken from a detached link")
		}
	})
	scenario(t, "frames are joined, and an aborted message is dropped", Config{}, func(b *bench) {
		b.sender(100, 0)
		b.transfer(0, "never ", "more")
		b.transfer(nil, "mind", "aborted")
		b.transfer(1, "in ", "more")
		b.transfer(nil, "three ", "more")
		b.transfer(1, "parts", "")
		b.nextBody("in three parts").Settle(accepted)
		b.expect("disposition 1-1 accepted")
	})
	scenario(t, "an oversized message is rejected and the link goes on", Config{}, func(b *bench) {
		b.sender(100, 10)
		b.transfer(0, "0123456", "more")
		b.transfer(nil, "789a", "more")
		if b.expect(""); b.server.partialBytes != 0 {
			b.t.Errorf("%d bytes of it are still kept", b.server.partialBytes)
		}
		b.transfer(nil, "", "")
		b.transfer(1, "0123456789", "")
		b.nextBody("0123456789").Settle(accepted)
		b.expect("disposition 0-0 rejected " + MessageTooLarge + "; disposition 1-1 accepted")
	})
	scenario(t, "a settled message draws no answer, unless it fails", Config{}, func(b *bench) {
		b.sender(100, 10)
		b.transfer(0, "fine", "settled")
		b.nextBody("fine").Settle(accepted)
		b.expect("")
		b.transfer(1, "far too long", "settled")
		b.expect("detach " + MessageTooLarge)
	})
	scenario(t, "unfinished messages are bounded", Config{MaxPartial: 100}, func(b *bench) {
		b.sender(100, 0)
		b.transfer(0, strings.Repeat("x", 40), "more")
		b.transfer(nil, strings.Repeat("x", 70), "")
		b.expect("disposition 0-0 rejected " + ResourceLimit)
	})
	scenario(t, "a quiescing connection answers earlier messages and ignores later ones", Config{}, func(b *bench) {
		b.sender(100, 0)
		b.transfer(0, "early", "")
		early := b.nextBody("early")
		quiet := b.server.Quiesce()
		b.transfer(1, "late", "")
		synctest.Wait()
		select {
		case <-quiet:
			b.t.Fatal("quiet while a message is unanswered")
		case <-b.messages:
			b.t.Fatal("a late message was taken")
		default:
		}
		early.Settle(accepted)
		<-quiet
		b.server.Close(Errorf(ConnectionForced, "bye"))
		b.expect("disposition 0-0 accepted; close " + ConnectionForced)
	})
}

func TestHoldingSendersBack(t *testing.T) {
	scenario(t, "credit returns as messages are settled", Config{}, func(b *bench) {
		b.sender(4, 0)
		for id := range 4 {
			b.transfer(id, "m", "settled")
		}
		b.nextBody("m").Settle(accepted)
		b.expect("")
		b.nextBody("m").Settle(accepted)
		b.expect("flow count=4 credit=2")
	})
	scenario(t, "a message without credit ends the link", Config{}, func(b *bench) {
		b.sender(1, 0)
		b.transfer(0, "m", "")
		b.transfer(1, "m", "")
		b.expect("detach " + TransferLimit)
	})
	scenario(t, "credit waits while many bytes are unsettled", Config{MaxHeld: 4000}, func(b *bench) {
		b.sender(2, 0)
		large := strings.Repeat("x", 2500)
		b.transfer(0, "small", "settled")
		b.transfer(1, large, "settled")
		synctest.Wait()
		b.nextBody("small").Settle(accepted)
		b.expect("")
		b.nextBody(large).Settle(accepted)
		b.expect("flow count=2 credit=2")
	})
	scenario(t, "reading stops at the bound, and that is not the peer's silence", Config{MaxHeld: 1000}, func(b *bench) {
		b.server.Trust()
		b.sender(100, 0)
		large := strings.Repeat("x", 1000)
		b.writeBytes(append(transferFrame(0, large, "settled"), transferFrame(1, "next", "settled")...))
		first := b.nextBody(large)
		time.Sleep(time.Hour)
		if b.expect(""); len(b.messages) > 0 {
			b.t.Fatal("read on past the bound")
		}
		first.Settle(accepted)
		b.nextBody("next")
	})
	scenario(t, "our session window reopens at half", Config{SessionWindow: 4}, func(b *bench) {
		b.sender(100, 0)
		b.transfer(0, "m", "more")
		b.expect("")
		b.transfer(0, "m", "more")
		b.expect("flow")
	})
}
