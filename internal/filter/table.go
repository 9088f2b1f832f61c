package filter

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/fault"
)

// The most filters of each kind on one topic.
const (
	MaxSQL         = 2_000
	MaxCorrelation = 100_000
	// MaxConstant is for true filters, and again for false ones. They are counted
	// apart so that every subscription can have its default rule and an SQL one.
	MaxConstant = 10_000
)

var limits = map[Kind]int{SQL: MaxSQL, Correlation: MaxCorrelation, True: MaxConstant, False: MaxConstant}

// Table is all the rules of one topic. The zero Table is ready to use. It is
// not safe for concurrent use, even by [Table.Route] alone.
type Table struct {
	entries map[placement]*entry
	counts  map[Kind]int
	slots   map[reference]*slot

	// listed has the SQL and true filters, in order; indexed has the correlation filters.
	listed  []*entry
	indexed trie

	// These are reused from one message to the next.
	evaluation evaluation
	facts      facts
	found      []*entry
}

type placement struct {
	subscription uint64
	*Compiled
}

// entry is a rule in a table.
type entry struct {
	placement
	slots    []*slot // one for each of the rule's references
	position int     // among its trie node's entries
}

func compareEntries(a, b *entry) int {
	if a.subscription != b.subscription {
		return cmp.Compare(a.subscription, b.subscription)
	}
	return strings.Compare(a.rule.Name, b.rule.Name)
}

// Add gives a subscription a rule. Keeping a subscription's rule names distinct
// is up to the caller.
func (t *Table) Add(subscription uint64, c *Compiled) error {
	at, kind := placement{subscription, c}, c.rule.Filter.Kind
	switch {
	case t.entries[at] != nil:
		return fault.AlreadyExists.Errorf("the subscription already has the rule %q", c.rule.Name)
	case t.counts[kind] >= limits[kind]:
		return fault.QuotaExceeded.Errorf("cannot add rule %q: the topic has %d %s filters, which is the limit", c.rule.Name, t.counts[kind], kind)
	case t.entries == nil:
		t.entries, t.counts, t.slots = map[placement]*entry{}, map[Kind]int{}, map[reference]*slot{}
	}
	e := &entry{placement: at}
	for _, r := range c.references {
		if t.slots[r] == nil {
			t.slots[r] = &slot{reference: r}
		}
		t.slots[r].users++
		e.slots = append(e.slots, t.slots[r])
	}
	t.entries[at] = e
	t.counts[kind]++
	switch kind {
	case Correlation:
		t.indexed.add(c.equalities, e)
	case SQL, True:
		i, _ := slices.BinarySearchFunc(t.listed, e, compareEntries)
		t.listed = slices.Insert(t.listed, i, e)
	case False:
	}
	return nil
}

// Remove undoes [Table.Add], given the same pointer. It ignores any other.
func (t *Table) Remove(subscription uint64, c *Compiled) {
	e := t.entries[placement{subscription, c}]
	if e == nil {
		return
	}
	for _, s := range e.slots {
		if s.users--; s.users == 0 {
			delete(t.slots, s.reference)
		}
	}
	delete(t.entries, e.placement)
	t.counts[c.rule.Filter.Kind]--
	switch c.rule.Filter.Kind {
	case Correlation:
		t.indexed.remove(c.equalities, e)
	case SQL, True:
		i := slices.Index(t.listed, e)
		t.listed = slices.Delete(t.listed, i, i+1)
	case False:
	}
}

// Counts returns the number of filters as Service Bus reports them: true and
// false filters are among the SQL ones.
func (t *Table) Counts() (sql, correlation int) {
	return len(t.entries) - t.counts[Correlation], t.counts[Correlation]
}
