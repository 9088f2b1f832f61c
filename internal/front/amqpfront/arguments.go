package amqpfront

import (
	"math"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
)

// maxDecoded bounds an argument that is decoded whole, which can take many
// times its size in memory. Messages and session state are not: they stay bytes.
const maxDecoded = 1 << 20

// arguments reads the body of a request, in any of the forms that SDKs give it.
// It keeps the first error, so that an operation checks once.
type arguments struct {
	items codec.Items
	err   error
}

func (a *arguments) require(ok bool, name, kind string) {
	if !ok && a.err == nil {
		a.err = fault.BadArgument.Errorf("the request's %q must be %s", name, kind)
	}
}

func (a *arguments) value(name string) any {
	raw := a.items.Get(name)
	if a.require(len(raw) <= maxDecoded, name, "at most 1 MiB long"); a.err != nil {
		return nil
	}
	return raw.Decode()
}

func (a *arguments) integer(name string) int64 {
	n, ok := codec.Integer(a.value(name))
	a.require(ok, name, "an integer")
	return n
}

func (a *arguments) count(name string) int {
	n := a.integer(name)
	a.require(n >= 0, name, "zero or more")
	return int(min(n, math.MaxInt32))
}

func (a *arguments) flag(name string) bool {
	set, _ := a.items.Get(name).Bool()
	return set
}

func (a *arguments) text(name string) string {
	text, ok := a.items.Get(name).Text()
	a.require(ok, name, "a string")
	return string(text)
}

func (a *arguments) optionalText(name string) *string {
	if a.items.Get(name).IsNull() {
		return nil
	}
	return new(a.text(name))
}

func (a *arguments) time(name string) time.Time {
	ms, ok := a.items.Get(name).Timestamp()
	a.require(ok, name, "a timestamp")
	return time.UnixMilli(ms)
}

// optionalMap returns nil for a map that is null or absent.
func (a *arguments) optionalMap(name string) codec.Map {
	value := a.value(name)
	pairs, ok := value.(codec.Map)
	a.require(ok || value == nil, name, "a map")
	return pairs
}

func elements[T any](a *arguments, name, kind string, read func(any) (T, bool)) []T {
	values, ok := codec.Elements(a.value(name))
	a.require(ok, name, kind)
	typed := make([]T, len(values))
	for i, v := range values {
		typed[i], ok = read(v)
		a.require(ok, name, kind)
	}
	return typed
}

func (a *arguments) sequences() []int64 {
	return elements(a, sequenceNumbers, "an array of long", codec.Integer)
}

func (a *arguments) lockTokens() []codec.UUID {
	return elements(a, "lock-tokens", "an array of uuid", func(v any) (codec.UUID, bool) {
		token, ok := v.(codec.UUID)
		return token, ok
	})
}

// messages returns the encoded messages in a list of maps.
func (a *arguments) messages() (encoded [][]byte) {
	const kind = `a list of maps, each with an encoded "message"`
	list, ok := a.items.Get("messages").List()
	for a.require(ok, "messages", kind); len(list) > 0 && a.err == nil; {
		entry, _ := list.Next().Map()
		m, ok := entry.Get("message").Binary()
		a.require(ok, "messages", kind)
		encoded = append(encoded, m)
	}
	return encoded
}
