package adminfront

import (
	"cmp"
	"net/http"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
)

const ruleRoot = "RuleDescription"

var filterTypes = map[filter.Kind]string{
	filter.SQL: "SqlFilter", filter.Correlation: "CorrelationFilter", filter.True: "TrueFilter", filter.False: "FalseFilter",
}

func (c *call) ruleEntry(rule filter.Rule) entry {
	return entry{
		path: c.entity + "/Rules/" + rule.Name, title: rule.Name, published: rule.CreatedAt, updated: rule.CreatedAt,
		root: ruleRoot, content: func(x *writer) { writeRule(x, &rule) },
	}
}

func (c *call) listRules() error {
	list := func(skip, top int) ([]filter.Rule, error) { return c.operator.Rules(c.entity, skip, top) }
	return sendPage(c, "Rules", list, c.ruleEntry)
}

func (c *call) getRule() error {
	rule, err := c.operator.Rule(c.entity, c.name)
	if err != nil {
		return err
	}
	return c.sendEntry(http.StatusOK, c.ruleEntry(rule))
}

func (c *call) deleteRule() error { return c.operator.DeleteRule(c.r.Context(), c.entity, c.name) }

func (c *call) putRule() error {
	content, err := c.readContent()
	if err != nil {
		return err
	}
	if content.child(ruleRoot) == nil {
		return wrongContent("a " + ruleRoot)
	}
	rule, err := readRule(content.child(ruleRoot))
	if err != nil {
		return err
	}
	rule.Name = cmp.Or(c.name, rule.Name)
	store := c.operator.CreateRule
	if c.updates() {
		store = c.operator.UpdateRule
	}
	if rule, err = store(c.r.Context(), c.entity, rule); err != nil {
		return err
	}
	return c.sendEntry(c.putStatus(), c.ruleEntry(rule))
}

func readRule(e *element) (filter.Rule, error) {
	f, filterErr := readFilter(e.child("Filter"))
	action, actionErr := readAction(e.child("Action"))
	return filter.Rule{Name: cmp.Or(e.word("Name"), entity.DefaultRule), Filter: f, Action: action}, cmp.Or(filterErr, actionErr)
}

func readFilter(e *element) (f filter.Filter, err error) {
	if e == nil {
		return filter.Filter{Kind: filter.True}, nil
	}
	for kind, name := range filterTypes {
		if name == e.schemaType() {
			f.Kind = kind
		}
	}
	switch f.Kind {
	case filter.True, filter.False:
	case filter.SQL:
		f.Expression = e.text("SqlExpression")
		f.Parameters, err = readValues(e.child("Parameters"))
	case filter.Correlation:
		for _, field := range f.CorrelationFields() {
			*field.Value = e.text(field.Name)
		}
		f.Properties, err = readValues(e.child("Properties"))
	default:
		err = fault.BadArgument.Errorf("the Filter's type is %.40q, and must be SqlFilter, CorrelationFilter, TrueFilter or FalseFilter", e.schemaType())
	}
	return f, err
}

func readAction(e *element) (*filter.Action, error) {
	switch {
	case e == nil || e.schemaType() == "EmptyRuleAction" || (e.schemaType() == "" && len(e.Children) == 0):
		return nil, nil
	case e.schemaType() != "SqlRuleAction":
		return nil, fault.BadArgument.Errorf("the Action's type is %.40q, and must be SqlRuleAction or EmptyRuleAction", e.schemaType())
	}
	parameters, err := readValues(e.child("Parameters"))
	return &filter.Action{Expression: e.text("SqlExpression"), Parameters: parameters}, err
}

func writeRule(x *writer, rule *filter.Rule) {
	x.element("Filter", func() { writeFilter(x, &rule.Filter) }, "i:type", filterTypes[rule.Filter.Kind])
	if action := rule.Action; action != nil {
		x.element("Action", func() { writeSQL(x, action.Expression, action.Parameters) }, "i:type", "SqlRuleAction")
	} else {
		x.leaf("Action", "", "i:type", "EmptyRuleAction")
	}
	x.leaf("CreatedAt", formatTime(rule.CreatedAt))
	x.leaf("Name", rule.Name)
}

func writeFilter(x *writer, f *filter.Filter) {
	switch f.Kind {
	case filter.True:
		writeSQL(x, "1=1", nil)
	case filter.False:
		writeSQL(x, "1=0", nil)
	case filter.SQL:
		writeSQL(x, f.Expression, f.Parameters)
	case filter.Correlation:
		for _, field := range f.CorrelationFields() {
			x.optional(field.Name, *field.Value)
		}
		writeValues(x, "Properties", f.Properties)
	}
}

func writeSQL(x *writer, expression string, parameters filter.Values) {
	x.leaf("SqlExpression", expression)
	x.leaf("CompatibilityLevel", "20")
	writeValues(x, "Parameters", parameters)
}
