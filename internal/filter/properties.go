package filter

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// reference names a system property, or else an application property.
type reference struct {
	system       *systemProperty
	name, folded string
}

func userReference(name string) reference {
	return reference{name: name, folded: string(appendFolded(nil, []byte(name)))}
}

func scopedReference(scope, name string) (reference, error) {
	switch strings.ToLower(scope) {
	case "user":
		return userReference(name), nil
	case "sys":
		system, err := findSystemProperty(name)
		return reference{system: system}, err
	}
	return reference{}, fmt.Errorf("%.40q is not a scope; use sys or user, or put a name with a dot in brackets", scope)
}

// appendFolded appends the form in which property names are compared.
func appendFolded(b, name []byte) []byte {
	for len(name) > 0 {
		r, size := utf8.DecodeRune(name)
		b, name = utf8.AppendRune(b, unicode.ToLower(r)), name[size:]
	}
	return b
}

// property is what a message has under a name.
type property struct {
	value
	exists bool
	// name is an application property's name as the message spells it.
	name []byte
}

// userProperties is a message's application properties, sorted for look-up.
type userProperties struct {
	sorted []userProperty
	names  []byte // backs each folded name
}

type userProperty struct {
	folded, name []byte
	value        codec.Raw
}

func (u *userProperties) load(pairs codec.Items) {
	for key, value := range pairs.Pairs() {
		name, _ := key.Text()
		start := len(u.names)
		u.names = appendFolded(u.names, name)
		u.sorted = append(u.sorted, userProperty{u.names[start:], name, value})
	}
	slices.SortStableFunc(u.sorted, func(a, b userProperty) int {
		return cmp.Or(bytes.Compare(a.folded, b.folded), bytes.Compare(a.name, b.name))
	})
}

// find ignores case, but among names that differ only in case it prefers the
// one that is spelled as asked.
func (u *userProperties) find(r reference) property {
	i, exact := u.search(r.folded, r.name)
	if !exact {
		if i, _ = u.search(r.folded, ""); i == len(u.sorted) || string(u.sorted[i].folded) != r.folded {
			return property{}
		}
	}
	return property{read(u.sorted[i].value), true, u.sorted[i].name}
}

func (u *userProperties) search(folded, name string) (int, bool) {
	return slices.BinarySearchFunc(u.sorted, folded, func(p userProperty, folded string) int {
		return cmp.Or(compareText(p.folded, folded), compareText(p.name, name))
	})
}

// compareText is spelled out because these conversions, unlike a call's, copy nothing.
func compareText(b []byte, s string) int {
	switch {
	case string(b) == s:
		return 0
	case string(b) < s:
		return -1
	}
	return 1
}

func (u *userProperties) reset() { u.sorted, u.names = emptied(u.sorted), emptied(u.names) }

// emptied readies a buffer for the next message. It drops what the buffer
// points to, and the buffer too if one unusual message has swollen it.
func emptied[T any](buffer []T) []T {
	if cap(buffer) > 4096 {
		return nil
	}
	clear(buffer)
	return buffer[:0]
}
