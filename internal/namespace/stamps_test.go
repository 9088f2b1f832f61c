package namespace_test

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

var testStream = stream.ID{1}

// stamped packs sends whose bodies are their numbers.
func stamped(after uint64, properties, each message.Edits, numbers ...uint64) []byte {
	stamps := &stream.Stamps{Stream: testStream, After: after}
	var messages [][]byte
	for _, number := range numbers {
		stamps.Sends = append(stamps.Sends, stream.Send{Number: number, Messages: 1})
		messages = append(messages, encode(fmt.Sprint(number), each))
	}
	return envelope(stamps, properties, messages...)
}

func (b *broker) stamp(after uint64, numbers ...uint64) error {
	return b.try("q", message.BatchFormat, stamped(after, with, with, numbers...))
}

func TestStampedSendsArriveOnceAndInOrder(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		b.refused(b.stamp(1, 2), fault.OutOfTurn)
		b.refused(b.stamp(1), fault.OutOfTurn)
		b.must(b.stamp(0, 1, 2))
		b.must(b.stamp(2))
		b.crash()
		b.must(b.stamp(0, 2, 3)) // packed differently
		b.update("q", status(entity.SendDisabled))
		b.must(b.stamp(0, 3)) // seen, so no verdict applies
		b.refused(b.stamp(0, 4), fault.Disabled)
		b.update("q", status(entity.Active))
		b.restart()
		b.must(b.stamp(0, 5))
		b.must(b.stamp(0, 4, 5)) // refused once, so not dropped
		b.holds("q", "1 2 3 5 4")
	})
}

func TestStampsThatMiscountAreRefused(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		stamps := &stream.Stamps{Sends: []stream.Send{{Number: 1, Messages: 2}}}
		b.refused(b.try("q", message.BatchFormat, envelope(stamps, with, encode("only one", with))), fault.NotAllowed)
	})
}

func TestAClosedStreamIsForgottenAfterAGrace(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		b.must(b.stamp(0, 1))
		b.must(b.try("q", message.BatchFormat, envelope(&stream.Stamps{Stream: testStream, Close: true}, with)))
		pass(10 * time.Minute)
		b.must(b.stamp(1))
		pass(15 * time.Minute)
		b.refused(b.stamp(1), fault.OutOfTurn)
	})
}

func TestTimeParkedCountsAgainstTheTimeToLive(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q", func(d *entity.Description) { d.DeadLetterOnExpiry = true })
		parked := with.SetProperty(stream.PropertyParkedAt, []any{time.Now().Add(-time.Minute), time.Now().Add(-time.Second)})
		b.must(b.try("q", message.BatchFormat, stamped(0, parked, with.SetTimeToLive(30_000), 1, 2)))
		b.expect(b.take(b.receiver("q"), 5), "2")
		pass(0)
		b.holds("q"+dlq, "1:TTLExpiredException")
	})
}

func TestASendParkedOnARevokedKeyIsRefused(t *testing.T) {
	scenario(t, func(b *broker) {
		key := sas.Key{Name: "app", Primary: "old", Rights: sas.Send}
		b.queue("q", func(d *entity.Description) { d.Keys = []sas.Key{key} })
		parkedNow := func() message.Edits {
			return with.SetProperty(stream.PropertyAdmittedBy, sas.Fingerprint("q", "app", "old")).SetProperty(stream.PropertyParkedAt, time.Now())
		}
		before := parkedNow()
		pass(time.Second)
		key.Primary = "new"
		b.update("q", func(d *entity.Description) { d.Keys = []sas.Key{key} })
		pass(time.Second)
		b.restart()
		b.must(b.try("q", message.BatchFormat, stamped(0, before, with, 1)))
		b.refused(b.try("q", message.BatchFormat, stamped(0, parkedNow(), with, 2)), fault.Revoked)
	})
}

func TestAHandleCancelsBeforeAndAfterItsMessageArrives(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		schedule := func(handle int64) {
			b.send("q", fmt.Sprint(handle), dueIn(time.Minute).SetAnnotation(stream.AnnotationHandle, handle))
		}
		schedule(-1)
		schedule(-2)
		b.must(b.node("q").CancelScheduled(b.Context(), []int64{-3}))
		b.restart()
		schedule(-3)
		if numbers, err := b.node("q").ResolveHandles([]int64{-2, -3}); err != nil || fmt.Sprint(numbers) != "[2 -3]" {
			b.Errorf("resolved to %v (%v)", numbers, err)
		}
		minusOne := binary.BigEndian.AppendUint64(nil, 1<<64-1)
		b.send("q", string(minusOne), with.SetField(message.ContentType, stream.ContentCancel))
		b.send("q", "ping", with.SetField(message.ContentType, stream.ContentPing))
		pass(time.Minute)
		b.holds("q", "-2")
		b.refused(b.node("q").CancelScheduled(b.Context(), []int64{-2}), fault.MessageNotFound)
	})
}
