package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// parser turns a filter or an action into closures, by recursive descent. The
// limit on the text's length bounds the depth. After the first fault it sees
// only the end of the text, so the grammar needs no checks for errors.
type parser struct {
	source     string
	parameters map[string]value
	// references gathers the properties that the rule names.
	references *[]reference

	next  token
	fault *syntaxError
}

// parse reads the whole of source as one production of the grammar.
func parse[T any](source string, parameters Values, references *[]reference, production func(*parser) T) (result T, err error) {
	if length := utf8.RuneCountInString(source); length > MaxExpression {
		return result, fmt.Errorf("it has %d characters, limit %d", length, MaxExpression)
	}
	if !utf8.ValidString(source) {
		return result, errors.New("it is not UTF-8")
	}
	p := &parser{source: source, references: references}
	if p.parameters, err = parameters.operands(); err != nil {
		return result, err
	}
	p.advance()
	if result = production(p); p.next.kind != endToken {
		p.expected("an operator or the end")
	}
	if p.fault != nil {
		return result, p.fault.in(source)
	}
	return result, nil
}

// advance takes the next token.
func (p *parser) advance() token {
	taken := p.next
	if p.fault == nil {
		p.next, p.fault = scan(p.source, taken.end)
	}
	return taken
}

// at reports whether the next token is this keyword or symbol.
func (p *parser) at(word string) bool {
	return (p.next.kind == wordToken || p.next.kind == symbolToken) && strings.EqualFold(p.next.text, word)
}

func (p *parser) accept(word string) bool {
	found := p.at(word)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) require(word string) {
	if !p.accept(word) {
		p.expected(word)
	}
}

func (p *parser) expected(what string) {
	found := "the end"
	if p.next.kind != endToken {
		found = fmt.Sprintf("%.40s", p.source[p.next.start:p.next.end])
	}
	p.failf(p.next.start, "expected %s but found %s", what, found)
}

func (p *parser) failf(offset int, format string, args ...any) {
	if p.fault == nil {
		p.fault = syntaxErrorf(offset, format, args...)
	}
	p.next = token{}
}

// slot returns the position of a property among those that the rule names.
func (p *parser) slot(r reference) int {
	if i := slices.Index(*p.references, r); i >= 0 {
		return i
	}
	*p.references = append(*p.references, r)
	return len(*p.references) - 1
}
