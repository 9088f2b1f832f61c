package filter

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/message"
)

// Most of a rule's work is bounded by the length of its text. What grows with
// the message, which is LIKE and joining strings, is counted in steps.
const (
	maxSteps     = 1 << 18
	bytesPerStep = 16
)

// evaluation is the state of routing one message. A table reuses it.
type evaluation struct {
	Context
	message message.Message

	user       userProperties
	userLoaded bool
	filled     []*slot

	// The rest is about the rule being run.
	rule    *entry
	steps   int
	newIDs  int
	changes []change
	err     error
}

// slot caches one property of the message, for all the rules that name it.
type slot struct {
	reference
	users int

	filled bool
	found  property
}

// change is what an action has done so far to one property.
type change struct {
	reference
	now property
}

func (e *evaluation) begin(rule *entry) { e.rule, e.steps, e.newIDs, e.err = rule, 0, 0, nil }

// finish lets go of the message, whose memory the caller may reuse.
func (e *evaluation) finish() {
	for _, s := range e.filled {
		s.filled, s.found = false, property{}
	}
	e.user.reset()
	*e = evaluation{user: e.user, filled: emptied(e.filled)}
}

// failf fails the rule, and returns null so that it can run on to its end.
func (e *evaluation) failf(format string, args ...any) value {
	if e.err == nil {
		e.err = fmt.Errorf(format, args...)
	}
	return value{}
}

// spend counts work, and fails the rule once it has done too much.
func (e *evaluation) spend(steps int) bool {
	if e.steps += steps; e.steps > maxSteps {
		e.failf("it takes too long on this message; simplify its patterns or shorten the properties")
		return false
	}
	return true
}

func (e *evaluation) userProperties() *userProperties {
	if !e.userLoaded {
		e.user.load(e.message.Application)
		e.userLoaded = true
	}
	return &e.user
}

// get returns the i'th property that the rule names.
func (e *evaluation) get(i int) *property {
	s := e.rule.slots[i]
	if changed := e.changed(s.reference); changed != nil {
		return changed
	}
	if !s.filled {
		s.filled, s.found = true, e.find(s.reference)
		e.filled = append(e.filled, s)
	}
	return &s.found
}

// changed returns a property that the running action has changed, or nil.
func (e *evaluation) changed(r reference) *property {
	for i, c := range slices.Backward(e.changes) {
		if c.system == r.system && c.folded == r.folded {
			return &e.changes[i].now
		}
	}
	return nil
}

// find reads a property of the message as it was sent.
func (e *evaluation) find(r reference) property {
	if r.system == nil {
		return e.userProperties().find(r)
	}
	v := r.system.get(e)
	return property{value: v, exists: v.kind != null}
}

// findComputed reads a property whose name is known only now.
func (e *evaluation) findComputed(name value) property {
	if name.kind != text && name.kind != null {
		e.failf("the name of a property must be a string, not %v", name.kind)
	}
	if name.kind != text || !e.spend(len(name.bytes)) {
		return property{}
	}
	r := userReference(string(name.bytes))
	if strings.HasPrefix(r.folded, "sys.") || strings.HasPrefix(r.folded, "user.") {
		scope, rest, _ := strings.Cut(r.name, ".")
		var err error
		if r, err = scopedReference(scope, rest); err != nil {
			return property{value: e.failf("%v", err)}
		}
	}
	if changed := e.changed(r); changed != nil {
		return *changed
	}
	return e.find(r)
}

// newID makes a uuid that differs for each message, rule and call, yet is the
// same on every replica.
func (e *evaluation) newID() value {
	e.newIDs++
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %d %d %s %d", e.Seed, e.Sequence, e.rule.subscription, e.rule.rule.Name, e.newIDs))
	sum[6], sum[8] = sum[6]&0x0f|0x40, sum[8]&0x3f|0x80 // the marks of a random uuid
	return value{kind: uuid, bytes: sum[:16]}
}
