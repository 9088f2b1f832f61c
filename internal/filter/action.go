package filter

import (
	"github.com/twinbus/twinbus/internal/message"
)

// PropertyRuleName is the application property that names the rule whose
// action made a copy.
const PropertyRuleName = "RuleName"

// statement is one SET or REMOVE.
type statement struct {
	target reference
	slot   int
	// value is nil for REMOVE.
	value operand
}

// action parses a whole SQL action.
func (p *parser) action() (statements []statement) {
	for {
		if len(statements) == maxStatements {
			p.failf(p.next.start, "there are more than %d statements", maxStatements)
		}
		statements = append(statements, p.statement())
		if p.accept(";"); !p.accept(",") && p.next.kind == endToken {
			return statements
		}
	}
}

func (p *parser) statement() (s statement) {
	sets := p.accept("SET")
	if !sets && !p.accept("REMOVE") {
		p.expected("SET or REMOVE")
	}
	start := p.next.start
	s.target = p.property("a property")
	s.slot = p.slot(s.target)
	if system := s.target.system; system != nil && system.set == nil {
		p.failf(start, "sys.%s cannot be changed", system.name)
	}
	if sets {
		p.require("=")
		s.value = p.disjunction().operand
	}
	return s
}

// act runs statements in order; each sees what the earlier ones did.
func (e *evaluation) act(statements []statement) (edits message.Edits) {
	for _, s := range statements {
		var now property
		if s.value != nil {
			now = property{value: s.value(e), exists: true}
		}
		if s.target.system != nil {
			edits += e.changeSystem(s.target.system, &now)
		} else {
			edits += e.changeUser(s, &now)
		}
		if len(edits) > message.MaxProperties {
			e.failf("its changes take more than %d bytes", message.MaxProperties)
		}
		if e.err != nil {
			break
		}
		e.changes = append(e.changes, change{s.target, now})
	}
	e.changes = emptied(e.changes)
	return edits
}

func (e *evaluation) changeUser(s statement, now *property) message.Edits {
	old := e.get(s.slot)
	if now.name = old.name; !old.exists {
		now.name = []byte(s.target.name)
	}
	if !now.exists {
		return message.Edits("").RemoveProperty(string(now.name))
	}
	now.value = convertLike(old.value, now.value)
	return message.Edits("").SetProperty(string(now.name), now.amqp())
}

func (e *evaluation) changeSystem(system *systemProperty, now *property) message.Edits {
	now.value = convertLike(value{kind: system.kind}, now.value)
	if now.exists = now.kind != null; now.exists && now.kind != system.kind {
		e.failf("sys.%s must be %v, not %v", system.name, system.kind, now.kind)
		return ""
	}
	edits, err := system.set(e, now.value)
	if err != nil {
		e.failf("%v", err)
	}
	return edits
}
