package filter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/message"
)

// An equality is a property and a value, written so that equal means the same
// bytes. A correlation filter is a set of them, and so is a message: the filter
// matches if it is a subset.

// userTag begins the equalities of application properties, and sorts them after
// those of system properties, which begin with their field.
const userTag = 0xff

func appendFieldEquality(b []byte, field message.Field, content []byte) []byte {
	return append(append(b, byte(field)), content...)
}

func appendUserEquality(b, folded []byte, v value) []byte {
	b = append(binary.AppendUvarint(append(b, userTag), uint64(len(folded))), folded...)
	v = whole(v) // numbers are equal by value, whatever their types
	if b = append(b, byte(v.kind)); v.kind >= text {
		return append(b, v.bytes...)
	}
	return binary.BigEndian.AppendUint64(b, uint64(v.n))
}

func equalitiesOf(f *Filter) ([]string, error) {
	var equalities []string
	for _, field := range f.CorrelationFields() {
		switch content := *field.Value; {
		case !utf8.ValidString(content) || utf8.RuneCountInString(content) > MaxExpression:
			return nil, fmt.Errorf("its %s must be UTF-8 text of at most %d characters", field.Name, MaxExpression)
		case content != "":
			equalities = append(equalities, string(appendFieldEquality(nil, field.field, []byte(content))))
		}
	}
	properties, err := f.Properties.operands()
	if err != nil {
		return nil, err
	}
	for _, name := range f.Properties.Names() {
		v := properties[name]
		if v.kind == null || (v.kind == double && math.IsNaN(v.float())) {
			return nil, fmt.Errorf("the value of %.80q is null or NaN, which equals nothing", name)
		}
		equalities = append(equalities, string(appendUserEquality(nil, appendFolded(nil, []byte(name)), v)))
	}
	if len(equalities) == 0 {
		return nil, errors.New("a correlation filter needs at least one property; use a true filter to select every message")
	}
	slices.Sort(equalities)
	return slices.Compact(equalities), nil
}

// correlated has a bit for each field that a correlation filter can name.
var correlated = func() (fields uint) {
	for _, f := range new(Filter).CorrelationFields() {
		fields |= 1 << f.field
	}
	return fields
}()

// facts are the equalities that hold for one message, sorted.
type facts struct {
	sorted [][]byte
	memory []byte
}

func (f *facts) load(e *evaluation) {
	for field, rest := message.ID, e.message.Properties; len(rest) > 0 && correlated>>field != 0; field++ {
		if raw := rest.Next(); correlated>>field&1 != 0 && !raw.IsNull() {
			f.keep(appendFieldEquality(f.memory, field, fieldText(read(raw)).bytes))
		}
	}
	for _, p := range e.userProperties().sorted {
		f.keep(appendUserEquality(f.memory, p.folded, read(p.value)))
	}
	slices.SortFunc(f.sorted, bytes.Compare)
	f.sorted = slices.CompactFunc(f.sorted, bytes.Equal)
}

// keep takes the memory with one more equality appended to it.
func (f *facts) keep(grown []byte) {
	f.sorted, f.memory = append(f.sorted, grown[len(f.memory):]), grown
}

func (f *facts) reset() { f.sorted, f.memory = emptied(f.sorted), emptied(f.memory) }

// trie indexes correlation filters by their sorted equalities. A search enters
// only the nodes whose whole path holds for the message, so its cost follows
// the message and the matches, not the number of filters.
type trie struct {
	children map[string]*trie
	entries  []*entry
}

func (t *trie) add(path []string, e *entry) {
	for _, equality := range path {
		if t.children == nil {
			t.children = map[string]*trie{}
		}
		if t.children[equality] == nil {
			t.children[equality] = &trie{}
		}
		t = t.children[equality]
	}
	e.position = len(t.entries)
	t.entries = append(t.entries, e)
}

func (t *trie) remove(path []string, e *entry) {
	if len(path) == 0 {
		last := len(t.entries) - 1
		t.entries[last].position = e.position
		t.entries[e.position] = t.entries[last]
		t.entries = slices.Delete(t.entries, last, last+1)
		return
	}
	child := t.children[path[0]]
	if child.remove(path[1:], e); len(child.entries) == 0 && len(child.children) == 0 {
		delete(t.children, path[0])
	}
}

// search appends, in no fixed order, the entries whose paths are among facts.
func (t *trie) search(facts [][]byte, found []*entry) []*entry {
	found = append(found, t.entries...)
	if len(t.children)*8 < len(facts) { // walk whichever is much the shorter
		for equality, child := range t.children {
			if i, holds := slices.BinarySearchFunc(facts, equality, compareText); holds {
				found = child.search(facts[i+1:], found)
			}
		}
		return found
	}
	for i, fact := range facts {
		if child := t.children[string(fact)]; child != nil {
			found = child.search(facts[i+1:], found)
		}
	}
	return found
}
