package message

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"pgregory.net/rapid"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

func unmarshal(t testing.TB, encoded []byte) *amqp.Message {
	t.Helper()
	var m amqp.Message
	if err := m.UnmarshalBinary(encoded); err != nil {
		t.Fatal(err)
	}
	return &m
}

func TestDeliveryOverridesOnlyWhatTheBrokerOwns(t *testing.T) {
	sent := full()
	sent.Annotations = amqp.Annotations{
		"own": "kept", annotationSequence: "stale", annotationLockedUntil: "stale", AnnotationDeadLetterSource: "stale", AnnotationPartitionKey: nil,
	}
	d := Delivery{
		Stored: marshal(t, sent), Sequence: 9, EnqueuedAt: 1000, ExpiresAt: 4000, Failures: 2,
		Edits: Edits("").SetProperty("added", true).SetProperty(PropertyDeadLetterReason, int64(1)),
	}
	got := unmarshal(t, d.Append(nil))
	for name, pair := range map[string][2]any{
		"header": {*got.Header, amqp.MessageHeader{Durable: true, Priority: 7, TTL: 3 * time.Second, DeliveryCount: 2}},
		"annotations": {got.Annotations, amqp.Annotations{
			"own": "kept", annotationSequence: int64(9), annotationEnqueueSequence: int64(9), annotationState: int32(0), annotationEnqueuedAt: time.UnixMilli(1000),
		}},
		"delivery annotations": {len(got.DeliveryAnnotations), 0},
		"id":                   {got.Properties.MessageID, "id"},
		"session":              {*got.Properties.GroupID, "session"},
		"expiry":               {got.Properties.AbsoluteExpiryTime.UnixMilli(), int64(4000)},
		"properties":           {got.ApplicationProperties, map[string]any{"total": int32(5), "added": true}},
		"body":                 {got.Data, sent.Data},
		"footer":               {got.Footer, sent.Footer},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
}

func TestDeliveryOfABareDeferredMessage(t *testing.T) {
	d := Delivery{
		Stored: DataBody([]byte("x")), Edits: Edits("").SetAnnotation(AnnotationDeadLetterSource, "q"),
		State: Deferred, ExpiresAt: math.MaxInt64 / 2, FallbackID: [16]byte{0xab}, LockedUntil: 7000, LockToken: codec.UUID{1},
	}
	encoded := d.Append(nil)
	got := unmarshal(t, encoded)
	for name, pair := range map[string][2]any{
		"id":           {got.Properties.MessageID, "ab000000000000000000000000000000"},
		"time to live": {got.Header.TTL, math.MaxUint32 * time.Millisecond},
		"expiry":       {got.Properties.AbsoluteExpiryTime.UnixMilli(), int64(lastMoment)},
		"lock token":   {got.DeliveryAnnotations[annotationLockToken], amqp.UUID{1}},
		"locked until": {got.Annotations[annotationLockedUntil], time.UnixMilli(7000)},
		"state":        {got.Annotations[annotationState], int32(1)},
		"source":       {got.Annotations[AnnotationDeadLetterSource], "q"},
		"fits Size":    {len(encoded) <= d.Size(), true},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
}

func TestEditsAgreeWithAMap(t *testing.T) {
	stored := View(marshal(t, full()))
	rapid.Check(t, func(rt *rapid.T) {
		var edits Edits
		model := map[string]any{"total": int32(5)}
		names := rapid.SampledFrom([]string{"total", "a", "A"})
		rt.Repeat(map[string]func(*rapid.T){
			"set": func(rt *rapid.T) {
				name, value := names.Draw(rt, "name"), rapid.SampledFrom([]any{nil, "x", int64(1)}).Draw(rt, "value")
				edits, model[name] = edits.Then(Edits("").SetProperties(codec.Map{{Key: codec.Symbol(name), Value: value}})), value
			},
			"remove": func(rt *rapid.T) {
				name := names.Draw(rt, "name")
				edits = edits.Then(Edits("").RemoveProperty(name))
				delete(model, name)
			},
			"": func(rt *rapid.T) {
				edited := stored.Edited(edits)
				got := unmarshal(t, edited.Append(nil)).ApplicationProperties
				if len(got)+len(model) > 0 && !reflect.DeepEqual(got, model) {
					rt.Fatalf("got %v, want %v", got, model)
				}
				if len(edits) > 3*24 {
					rt.Fatalf("edits to three properties have grown to %d bytes", len(edits))
				}
			},
		})
	})
}

func BenchmarkDelivery(b *testing.B) {
	d := Delivery{Stored: marshal(b, full()), Sequence: 9, LockedUntil: 1}
	var buffer []byte
	for b.Loop() {
		buffer = d.Append(buffer[:0])
	}
}
