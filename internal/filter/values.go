package filter

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

// Values are a rule's parameters, or a correlation filter's properties. Each is
// an int, a [time.Duration], or a scalar as [codec.Raw.Decode] returns it.
// Times count to the millisecond.
type Values map[string]any

// .NET's types that AMQP lacks travel as described values.
const (
	spanDescriptor   codec.Symbol = "com.microsoft:timespan"
	offsetDescriptor codec.Symbol = "com.microsoft:datetime-offset"
	uriDescriptor    codec.Symbol = "com.microsoft:uri"

	// tick is the unit in which .NET counts time.
	tick = 100 * time.Nanosecond
)

// ValuesOf converts a decoded AMQP map, whose keys must be text.
func ValuesOf(pairs codec.Map) (Values, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	values := make(Values, len(pairs))
	for _, p := range pairs {
		name, ok := codec.Text(p.Key)
		if !ok {
			return nil, fault.BadArgument.Errorf("the name of a rule's property must be a string, not %v", p.Key)
		}
		values[name] = p.Value
		if described, ok := p.Value.(codec.Described); ok && described.Descriptor == spanDescriptor {
			if ticks, ok := described.Value.(int64); ok && int64(time.Duration(ticks)*tick/tick) == ticks {
				values[name] = time.Duration(ticks) * tick
			}
		}
	}
	return values, nil
}

// Names lists the names in order.
func (v Values) Names() []string { return slices.Sorted(maps.Keys(v)) }

// Map converts the values of a rule that compiles to an AMQP map, sorted by
// name. It is never nil.
func (v Values) Map() codec.Map {
	pairs := make(codec.Map, 0, len(v))
	for _, name := range v.Names() {
		value, _ := toAMQP(v[name])
		pairs = append(pairs, codec.Pair{Key: name, Value: value})
	}
	return pairs
}

// Plain returns a value of a rule that compiles, as the rule sees it: nil, or a
// bool, int64, uint64, float64, string, []byte, time, duration or uuid.
func (v Values) Plain(name string) any {
	scalar, _ := toAMQP(v[name])
	plain := read(codec.Append(nil, scalar))
	if plain.kind == span {
		return entity.Duration(plain.n).Std()
	}
	if plain.kind < text {
		plain.bytes = nil
	}
	return plain.amqp()
}

// toAMQP converts a scalar to a type that [codec.Append] takes.
func toAMQP(value any) (converted any, ok bool) {
	switch v := value.(type) {
	case int:
		return int64(v), true
	case time.Duration:
		return codec.Described{Descriptor: spanDescriptor, Value: int64(v / tick)}, true
	case nil, bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64,
		string, []byte, time.Time, codec.Symbol, codec.UUID, codec.Raw, codec.Described:
		return v, true
	}
	return nil, false
}

func (v Values) checkTypes() error {
	for _, name := range v.Names() {
		if _, ok := toAMQP(v[name]); !ok {
			return notScalar(name)
		}
	}
	return nil
}

// operands checks the values, and converts them as a message's would be.
func (v Values) operands() (map[string]value, error) {
	if len(v) > maxValues {
		return nil, fmt.Errorf("it has %d values, limit %d", len(v), maxValues)
	}
	if err := v.checkTypes(); err != nil {
		return nil, err
	}
	operands, size := make(map[string]value, len(v)), 0
	for _, name := range v.Names() {
		scalar, _ := toAMQP(v[name])
		encoded := codec.Append(nil, scalar)
		if operands[name] = read(encoded); operands[name].kind == opaque {
			return nil, notScalar(name)
		}
		size += len(name) + len(encoded)
	}
	if size > maxValueBytes {
		return nil, fmt.Errorf("its values take %d bytes, limit %d", size, maxValueBytes)
	}
	return operands, nil
}

func notScalar(name string) error {
	return fmt.Errorf("the value of %.80q must be a string, a number, a boolean, a time or another single value", name)
}

// MarshalJSON stores the AMQP encoding, as JSON's own would lose the types.
func (v Values) MarshalJSON() ([]byte, error) {
	if err := v.checkTypes(); err != nil {
		return nil, err
	}
	return json.Marshal(codec.Append(nil, v.Map()))
}

// UnmarshalJSON undoes [Values.MarshalJSON].
func (v *Values) UnmarshalJSON(text []byte) error {
	var encoded []byte
	if err := json.Unmarshal(text, &encoded); err != nil {
		return err
	}
	raw, _, err := codec.Split(encoded)
	if err != nil {
		return err
	}
	pairs, ok := raw.Decode().(codec.Map)
	if !ok {
		return errors.New("a rule's values are not an AMQP map")
	}
	*v, err = ValuesOf(pairs)
	return err
}
