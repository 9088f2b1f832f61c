package codec

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"pgregory.net/rapid"
)

const valueSection = 0x77

// toPeer converts a value to go-amqp's types.
func toPeer(v any) any {
	switch v := v.(type) {
	case time.Time:
		return v.Local()
	case UUID:
		return amqp.UUID(v)
	case Map:
		pairs := map[string]any{}
		for _, p := range v {
			pairs[p.Key.(string)] = toPeer(p.Value)
		}
		return pairs
	case Array:
		elements := reflect.Zero(reflect.SliceOf(reflect.TypeOf(toPeer(v[0]))))
		for _, element := range v {
			if _, isTime := element.(time.Time); !isTime { // in an array, go-amqp leaves times in UTC
				element = toPeer(element)
			}
			elements = reflect.Append(elements, reflect.ValueOf(element))
		}
		return elements.Interface()
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = toPeer(item)
		}
		return items
	}
	return v
}

// hasNegativeElement finds what go-amqp v1.7.0 writes wrongly: it gives each int
// or long of an array a single byte unless one is above 127, however far below
// zero they are.
func hasNegativeElement(v any) bool {
	switch v := v.(type) {
	case Array:
		return slices.ContainsFunc(v, func(element any) bool { n, _ := Integer(element); return n < math.MinInt8 })
	case Map:
		return slices.ContainsFunc(v, func(p Pair) bool { return hasNegativeElement(p.Value) })
	case []any:
		return slices.ContainsFunc(v, hasNegativeElement)
	}
	return false
}

func TestAgreesWithGoAMQP(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		value := drawValue(rt, 3)
		want := toPeer(value)

		var received amqp.Message
		if err := received.UnmarshalBinary(Append(nil, Described{uint64(valueSection), value})); err != nil {
			rt.Fatal(err)
		}
		if !reflect.DeepEqual(received.Value, want) {
			rt.Fatalf("go-amqp read %#v, want %#v", received.Value, want)
		}

		if hasNegativeElement(value) {
			return
		}
		sent, err := (&amqp.Message{Value: want}).MarshalBinary()
		if err != nil {
			rt.Fatal(err)
		}
		section, _, err := Split(sent)
		if err != nil {
			rt.Fatal(err)
		}
		if _, body, _ := section.Described(); !reflect.DeepEqual(toPeer(body.Decode()), want) {
			rt.Fatalf("from go-amqp came %#v, want %#v", body.Decode(), value)
		}
	})
}
