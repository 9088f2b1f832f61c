package dialect

import (
	"math"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
)

// maxDecoded bounds an argument that is decoded whole, which can take many
// times its size in memory. Messages and session state are not: they stay bytes.
const maxDecoded = 1 << 20

// Arguments reads the body of a request, in any of the forms that SDKs give it.
// It keeps the first error, so that an operation checks once.
type Arguments struct {
	Items codec.Items
	Err   error
}

func (a *Arguments) Require(ok bool, name, kind string) {
	if !ok && a.Err == nil {
		a.Err = fault.BadArgument.Errorf("the request's %q must be %s", name, kind)
	}
}

func (a *Arguments) Value(name string) any {
	raw := a.Items.Get(name)
	if a.Require(len(raw) <= maxDecoded, name, "at most 1 MiB long"); a.Err != nil {
		return nil
	}
	return raw.Decode()
}

func (a *Arguments) Integer(name string) int64 {
	n, ok := codec.Integer(a.Value(name))
	a.Require(ok, name, "an integer")
	return n
}

func (a *Arguments) Count(name string) int {
	n := a.Integer(name)
	a.Require(n >= 0, name, "zero or more")
	return int(min(n, math.MaxInt32))
}

func (a *Arguments) Flag(name string) bool {
	set, _ := a.Items.Get(name).Bool()
	return set
}

func (a *Arguments) Text(name string) string {
	text, ok := a.Items.Get(name).Text()
	a.Require(ok, name, "a string")
	return string(text)
}

func (a *Arguments) OptionalText(name string) *string {
	if a.Items.Get(name).IsNull() {
		return nil
	}
	return new(a.Text(name))
}

func (a *Arguments) Time(name string) time.Time {
	ms, ok := a.Items.Get(name).Timestamp()
	a.Require(ok, name, "a timestamp")
	return time.UnixMilli(ms)
}

// OptionalMap returns nil for a map that is null or absent.
func (a *Arguments) OptionalMap(name string) codec.Map {
	value := a.Value(name)
	pairs, ok := value.(codec.Map)
	a.Require(ok || value == nil, name, "a map")
	return pairs
}

func elements[T any](a *Arguments, name, kind string, read func(any) (T, bool)) []T {
	values, ok := codec.Elements(a.Value(name))
	a.Require(ok, name, kind)
	typed := make([]T, len(values))
	for i, v := range values {
		typed[i], ok = read(v)
		a.Require(ok, name, kind)
	}
	return typed
}

func (a *Arguments) Sequences() []int64 {
	return elements(a, SequenceNumbers, "an array of long", codec.Integer)
}

func (a *Arguments) LockTokens() []codec.UUID {
	return elements(a, "lock-tokens", "an array of uuid", func(v any) (codec.UUID, bool) {
		token, ok := v.(codec.UUID)
		return token, ok
	})
}

// Messages returns the encoded messages in a list of maps.
func (a *Arguments) Messages() (encoded [][]byte) {
	const kind = `a list of maps, each with an encoded "message"`
	list, ok := a.Items.Get("messages").List()
	for a.Require(ok, "messages", kind); len(list) > 0 && a.Err == nil; {
		entry, _ := list.Next().Map()
		m, ok := entry.Get("message").Binary()
		a.Require(ok, "messages", kind)
		encoded = append(encoded, m)
	}
	return encoded
}
