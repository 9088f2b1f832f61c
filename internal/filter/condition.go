package filter

// A test and an operand are the two things that part of a rule compiles to.
type (
	test    func(*evaluation) truth
	operand func(*evaluation) value
)

// term is a compiled part of a rule. What a parenthesis opens is known only
// when it closes, so the grammar passes both forms in one type.
type term struct {
	// test is nil for a term that is not a condition.
	test    test
	operand operand
	// constant is the value of a literal or a parameter.
	constant *value
	// slot is set for a term that only names a property.
	slot *int
}

func testTerm(t test) term {
	return term{test: t, operand: func(e *evaluation) value {
		if result := t(e); result != unknown {
			return booleanValue(result == yes)
		}
		return value{}
	}}
}

// filter parses a whole SQL filter.
func (p *parser) filter() test { return p.testOf(p.disjunction()) }

// testOf insists that the term just parsed is a condition.
func (p *parser) testOf(t term) test {
	if t.test == nil {
		p.expected("a comparison, IS, IN or LIKE")
	}
	return t.test
}

func (p *parser) disjunction() term { return p.chain("OR", yes, p.conjunction) }

func (p *parser) conjunction() term { return p.chain("AND", no, p.negation) }

// chain parses conditions joined by a keyword. They run from left to right, up
// to the first that gives the decisive answer.
func (p *parser) chain(keyword string, decisive truth, part func() term) term {
	first := part()
	if !p.at(keyword) {
		return first
	}
	tests := []test{p.testOf(first)}
	for p.accept(keyword) {
		tests = append(tests, p.testOf(part()))
	}
	return testTerm(func(e *evaluation) truth {
		result := -decisive
		for _, t := range tests {
			switch t(e) {
			case decisive:
				return decisive
			case unknown:
				result = unknown
			default:
			}
		}
		return result
	})
}

func (p *parser) negation() term {
	if p.accept("NOT") {
		return testTerm(negate(p.testOf(p.negation())))
	}
	return p.comparison()
}

func negate(t test) test { return func(e *evaluation) truth { return -t(e) } }

func (p *parser) comparison() term {
	left := p.sum()
	if r, ok := relations[p.next.text]; ok && p.next.kind == symbolToken {
		p.advance()
		return testTerm(compareTerms(left, r, p.sum()))
	}
	is := p.accept("IS")
	not := p.accept("NOT")
	var t test
	switch {
	case is:
		p.require("NULL")
		t = func(e *evaluation) truth { return truthOf(left.operand(e).kind == null) }
	case p.accept("IN"):
		t = p.membership(left.operand)
	case p.accept("LIKE"):
		t = p.likeness(left.operand)
	case not:
		p.expected("IN or LIKE")
	default:
		return left
	}
	if not {
		t = negate(t)
	}
	return testTerm(t)
}

func compareTerms(left term, r relation, right term) test {
	if left.slot != nil && right.constant != nil { // the usual shape, which need copy no value
		slot, constant := *left.slot, right.constant
		return func(e *evaluation) truth { return e.compare(&e.get(slot).value, r, constant) }
	}
	return func(e *evaluation) truth {
		a, b := left.operand(e), right.operand(e)
		return e.compare(&a, r, &b)
	}
}

func (p *parser) membership(subject operand) test {
	p.require("(")
	members := []operand{p.sum().operand}
	for p.accept(",") {
		members = append(members, p.sum().operand)
	}
	p.require(")")
	return func(e *evaluation) truth {
		v, result := subject(e), no
		for _, member := range members {
			m := member(e)
			if result = max(result, e.compare(&v, equal, &m)); result == yes {
				break
			}
		}
		return result
	}
}

func (p *parser) likeness(subject operand) test {
	start := p.next.start
	written, escape := p.sum(), constantTerm(value{})
	escapes := p.accept("ESCAPE")
	if escapes {
		escape = p.sum()
	}
	isUnknown := func(written, escape value) bool { return written.kind == null || (escapes && escape.kind == null) }
	if written.constant != nil && escape.constant != nil && !isUnknown(*written.constant, *escape.constant) {
		fixed, err := parsePattern(*written.constant, *escape.constant)
		if err != nil {
			p.failf(start, "%v", err)
		}
		return func(e *evaluation) truth { return e.like(subject(e), fixed) }
	}
	return func(e *evaluation) truth {
		s, w, esc := subject(e), written.operand(e), escape.operand(e)
		if isUnknown(w, esc) || !e.spend(len(w.bytes)) {
			return unknown
		}
		computed, err := parsePattern(w, esc)
		if err != nil {
			e.failf("%v", err)
			return unknown
		}
		return e.like(s, computed)
	}
}
