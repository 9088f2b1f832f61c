package filter

import (
	"slices"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// Context is what the broker knows of a message that its bytes do not say.
type Context struct {
	Sequence int64
	// EnqueuedAt is in Unix milliseconds.
	EnqueuedAt int64
	Size       int
	// Seed is what newid() derives from, together with Sequence.
	Seed [16]byte
}

// Match is one copy of a message, for one subscription.
type Match struct {
	Subscription uint64
	// Edits are an action's changes, and RuleName.
	Edits message.Edits
	// Err means that a rule failed on the message, so that the copy is not to be
	// delivered. The subscription's setting says whether it is dead-lettered.
	Err error
}

// Route appends a message's copies to out, ordered by subscription.
//
// A subscription gets one copy for each selecting rule that has an action, in
// order of name; then one for all its selecting rules that have none; then one
// with Err, if a failed rule might have given it a copy that it now lacks.
func (t *Table) Route(m *message.Message, ctx Context, out []Match) []Match {
	e := &t.evaluation
	e.message, e.Context = *m, ctx
	if len(t.indexed.children) > 0 {
		t.facts.load(e)
		t.found = t.indexed.search(t.facts.sorted, t.found)
		t.facts.reset()
		slices.SortFunc(t.found, compareEntries)
	}
	var current outcome
	for listed, found := t.listed, t.found; len(listed)+len(found) > 0; {
		var rule *entry
		if len(found) == 0 || (len(listed) > 0 && compareEntries(listed[0], found[0]) < 0) {
			rule, listed = listed[0], listed[1:]
		} else {
			rule, found = found[0], found[1:]
		}
		if rule.subscription != current.subscription {
			out = current.close(out)
			current = outcome{subscription: rule.subscription}
		}
		out = current.run(e, rule, out)
	}
	t.found = emptied(t.found)
	e.finish()
	return current.close(out)
}

// outcome is what one subscription's rules have decided so far.
type outcome struct {
	subscription uint64
	// plain is whether a rule without an action has selected the message.
	plain bool
	// The first failure among the rules without an action, and among those with one.
	plainErr, actionErr error
}

func (o *outcome) run(e *evaluation, rule *entry, out []Match) []Match {
	acts := rule.statements != nil
	if o.plain && !acts {
		return out
	}
	e.begin(rule)
	selected := rule.test == nil || rule.test(e) == yes
	switch {
	case e.err != nil && acts:
		o.actionErr = firstFailure(o.actionErr, "filter", e)
	case e.err != nil:
		o.plainErr = firstFailure(o.plainErr, "filter", e)
	case selected && acts:
		edits := e.act(rule.statements)
		if e.err == nil {
			return append(out, Match{Subscription: o.subscription, Edits: edits + rule.naming})
		}
		o.actionErr = firstFailure(o.actionErr, "action", e)
	case selected:
		o.plain, o.plainErr = true, nil
	}
	return out
}

func firstFailure(earlier error, part string, e *evaluation) error {
	if earlier != nil {
		return earlier
	}
	return fault.BadArgument.Errorf("the %s of rule %q failed: %v", part, e.rule.rule.Name, e.err)
}

func (o *outcome) close(out []Match) []Match {
	if o.plain {
		out = append(out, Match{Subscription: o.subscription})
	}
	switch {
	case o.plainErr != nil:
		return append(out, Match{Subscription: o.subscription, Err: o.plainErr})
	case o.actionErr != nil:
		return append(out, Match{Subscription: o.subscription, Err: o.actionErr})
	}
	return out
}
