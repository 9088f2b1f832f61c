package filter

import (
	"fmt"
	"strings"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// The limits on one rule.
const (
	MaxExpression = 1024 // characters in an SQL filter or action
	maxStatements = 32   // in an action
	maxValues     = 128  // parameters, or a correlation filter's properties
	maxValueBytes = 32 << 10
)

// Compiled is a rule that is ready to run. It never changes, so it may be shared.
type Compiled struct {
	rule Rule

	test       test     // of an SQL filter
	equalities []string // of a correlation filter, sorted
	statements []statement
	naming     message.Edits // sets RuleName
	references []reference
}

// Compile checks a rule and prepares it. A fault in an expression is reported
// with its position.
func Compile(r Rule) (*Compiled, error) {
	if !strings.EqualFold(r.Name, entity.DefaultRule) {
		if err := entity.CheckName(r.Name); err != nil {
			return nil, err
		}
	}
	if r.Action != nil && strings.TrimSpace(r.Action.Expression) == "" {
		r.Action = nil
	}
	c := &Compiled{rule: r}
	if err := c.compileFilter(&c.rule.Filter); err != nil {
		return nil, fault.BadArgument.Errorf("the filter of rule %q is not valid: %v", r.Name, err)
	}
	if r.Action != nil {
		var err error
		if c.statements, err = parse(r.Action.Expression, r.Action.Parameters, &c.references, (*parser).action); err != nil {
			return nil, fault.BadArgument.Errorf("the action of rule %q is not valid: %v", r.Name, err)
		}
		c.naming = c.naming.SetProperty(PropertyRuleName, r.Name)
	}
	return c, nil
}

// compileFilter also clears the fields that f's kind does not use.
func (c *Compiled) compileFilter(f *Filter) (err error) {
	switch f.Kind {
	case True, False:
		*f = Filter{Kind: f.Kind}
	case SQL:
		*f = Filter{Kind: SQL, Expression: f.Expression, Parameters: f.Parameters}
		c.test, err = parse(f.Expression, f.Parameters, &c.references, (*parser).filter)
	case Correlation:
		f.Expression, f.Parameters = "", nil
		c.equalities, err = equalitiesOf(f)
	default:
		err = fmt.Errorf("%.40q is not a kind of filter; use sql, correlation, true or false", f.Kind)
	}
	return err
}

// Rule returns the rule, whose values the caller must not change.
func (c *Compiled) Rule() Rule { return c.rule }
