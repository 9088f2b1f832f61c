package filter

import (
	"maps"
	"slices"
	"strings"
)

// reserved are the keywords that cannot name a property without a scope or quotes.
var reserved = []string{"AND", "OR", "NOT", "IS", "IN", "LIKE", "EXISTS", "NULL", "TRUE", "FALSE"}

func constantTerm(v value) term {
	t := term{constant: &v, operand: func(*evaluation) value { return v }}
	if v.kind == boolean {
		t.test = func(*evaluation) truth { return truthOf(v.n != 0) }
	}
	return t
}

func (p *parser) sum() term { return p.arithmetic("+-", p.product) }

func (p *parser) product() term { return p.arithmetic("*/%", p.signed) }

func (p *parser) atOneOf(operators string) bool {
	return p.next.kind == symbolToken && strings.Contains(operators, p.next.text)
}

func (p *parser) arithmetic(operators string, part func() term) term {
	result := part()
	for p.atOneOf(operators) {
		left, op := result.operand, p.advance().text[0]
		right := part().operand
		result = term{operand: func(e *evaluation) value { return e.calculate(left(e), op, right(e)) }}
	}
	return result
}

func (p *parser) signed() term {
	if !p.atOneOf("+-") {
		return p.primary()
	}
	op := p.advance().text[0]
	inner := p.signed().operand
	return term{operand: func(e *evaluation) value { return e.signed(op, inner(e)) }}
}

func (p *parser) primary() term {
	switch {
	case p.next.kind == stringToken:
		return constantTerm(textValue(p.advance().text))
	case p.next.kind == numberToken:
		return p.number(p.advance())
	case p.next.kind == parameterToken:
		return p.parameter(p.advance())
	case p.accept("NULL"):
		return constantTerm(value{})
	case p.accept("TRUE"):
		return constantTerm(booleanValue(true))
	case p.accept("FALSE"):
		return constantTerm(booleanValue(false))
	case p.accept("("):
		inner := p.disjunction()
		p.require(")")
		return inner
	case p.accept("EXISTS"):
		return p.existence()
	case p.atCall():
		return p.call()
	}
	slot := p.slot(p.property("a value"))
	return term{slot: &slot, operand: func(e *evaluation) value { return e.get(slot).value }}
}

func (p *parser) number(t token) term {
	v, ok := parseNumber(t.text)
	if !ok {
		p.failf(t.start, "the number %.40s is too large", t.text)
	}
	return constantTerm(v)
}

// parameter finds a parameter, whose name the rule may give with or without the @.
func (p *parser) parameter(t token) term {
	if v, ok := p.parameters[t.text]; ok {
		return constantTerm(v)
	}
	for _, name := range slices.Sorted(maps.Keys(p.parameters)) {
		if strings.EqualFold(strings.TrimPrefix(name, "@"), t.text[1:]) {
			return constantTerm(p.parameters[name])
		}
	}
	p.failf(t.start, "the rule gives no value for the parameter %.40s", t.text)
	return term{}
}

func (p *parser) existence() term {
	p.require("(")
	var find func(*evaluation) property
	if p.atCall() {
		find = p.computedProperty()
	} else {
		slot := p.slot(p.property("a property"))
		find = func(e *evaluation) property { return *e.get(slot) }
	}
	p.require(")")
	return testTerm(func(e *evaluation) truth { return truthOf(find(e).exists) })
}

func (p *parser) atCall() bool {
	after, _ := scan(p.source, p.next.end)
	return p.next.kind == wordToken && after.kind == symbolToken && after.text == "("
}

func (p *parser) call() term {
	if p.accept("newid") {
		p.require("(")
		p.require(")")
		return term{operand: (*evaluation).newID}
	}
	find := p.computedProperty()
	return term{operand: func(e *evaluation) value { return find(e).value }}
}

// computedProperty parses property(name), or its short form.
func (p *parser) computedProperty() func(*evaluation) property {
	if !p.accept("property") && !p.accept("p") {
		p.failf(p.next.start, "there is no function %.40s; the functions are newid, property and p", p.next.text)
	}
	p.require("(")
	name := p.sum().operand
	p.require(")")
	return func(e *evaluation) property { return e.findComputed(name(e)) }
}

// property parses a name, with its scope if it has one.
func (p *parser) property(wanted string) reference {
	if slices.ContainsFunc(reserved, p.at) {
		p.expected(wanted)
	}
	first := p.name(wanted)
	if !p.accept(".") {
		return userReference(first.text)
	}
	r, err := scopedReference(first.text, p.name("a property's name").text)
	if err != nil {
		p.failf(first.start, "%v", err)
	}
	return r
}

func (p *parser) name(wanted string) token {
	if p.next.kind != wordToken && p.next.kind != nameToken {
		p.expected(wanted)
	}
	return p.advance()
}
