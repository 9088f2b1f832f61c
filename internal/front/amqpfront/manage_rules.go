package amqpfront

import (
	"context"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/filter"
)

// The descriptors in a listing of rules. Those of filters really are a digit shorter.
const (
	ruleCode              uint64 = 0x13700000004
	emptyActionCode       uint64 = 0x13700000005
	sqlActionCode         uint64 = 0x13700000006
	sqlFilterCode         uint64 = 0x1370000006
	trueFilterCode        uint64 = 0x1370000007
	falseFilterCode       uint64 = 0x1370000008
	correlationFilterCode uint64 = 0x1370000009

	compatibilityLevel int32 = 20
)

const ruleDescription = "rule-description"

func addRule(ctx context.Context, c *call) (codec.Map, error) {
	rule, description := filter.Rule{Name: c.Text("rule-name")}, c.OptionalMap(ruleDescription)
	if c.Err != nil {
		return nil, c.Err
	}
	var err error
	if rule.Filter, err = readFilter(c, description); err != nil {
		return nil, err
	}
	action, _ := description.Get("sql-rule-action").(codec.Map)
	if expression, _ := codec.Text(action.Get("expression")); expression != "" {
		rule.Action = &filter.Action{Expression: expression}
	}
	return nil, c.node.AddRule(ctx, rule)
}

func readFilter(c *call, description codec.Map) (f filter.Filter, err error) {
	sql, _ := description.Get("sql-filter").(codec.Map)
	if expression, isSQL := codec.Text(sql.Get("expression")); isSQL {
		// AMQP has no other way to ask for the true and false filters.
		switch expression {
		case "1=1":
			return filter.Filter{Kind: filter.True}, nil
		case "1=0":
			return filter.Filter{Kind: filter.False}, nil
		}
		return filter.Filter{Kind: filter.SQL, Expression: expression}, nil
	}
	correlation, ok := description.Get("correlation-filter").(codec.Map)
	c.Require(ok, ruleDescription, `a map that holds a "sql-filter" or a "correlation-filter"`)
	f.Kind = filter.Correlation
	for _, field := range f.CorrelationFields() {
		value := correlation.Get(field.Key)
		*field.Value, ok = codec.Text(value)
		c.Require(ok || value == nil, field.Key, "a string")
	}
	properties, ok := correlation.Get("properties").(codec.Map)
	if c.Require(ok || correlation.Get("properties") == nil, "properties", "a map"); c.Err != nil {
		return f, c.Err
	}
	f.Properties, err = filter.ValuesOf(properties)
	return f, err
}

func removeRule(ctx context.Context, c *call) (codec.Map, error) {
	name := c.Text("rule-name")
	if c.Err != nil {
		return nil, c.Err
	}
	return nil, c.node.RemoveRule(ctx, name)
}

func listRules(_ context.Context, c *call) (codec.Map, error) {
	skip, top := c.Count("skip"), c.Count("top")
	if c.Err != nil {
		return nil, c.Err
	}
	rules, err := c.node.Rules(skip, top)
	return listing("rules", rules, func(r *filter.Rule) codec.Map {
		action := describedList(emptyActionCode)
		if r.Action != nil {
			action = describedList(sqlActionCode, r.Action.Expression, compatibilityLevel)
		}
		return single(ruleDescription, describedList(ruleCode, describeFilter(&r.Filter), action, r.Name, r.CreatedAt))
	}), err
}

func describeFilter(f *filter.Filter) codec.Described {
	switch f.Kind {
	case filter.True:
		return describedList(trueFilterCode)
	case filter.False:
		return describedList(falseFilterCode)
	case filter.SQL:
		return describedList(sqlFilterCode, f.Expression, compatibilityLevel)
	default:
		var fields []any
		for _, field := range f.CorrelationFields() {
			if *field.Value == "" {
				fields = append(fields, nil)
			} else {
				fields = append(fields, *field.Value)
			}
		}
		return describedList(correlationFilterCode, append(fields, f.Properties.Map())...)
	}
}

func describedList(code uint64, fields ...any) codec.Described {
	return codec.Described{Descriptor: code, Value: fields}
}
