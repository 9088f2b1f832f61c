package declare

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/sas"
)

// Record is what a declaration named, by folded path. It holds no values.
type Record map[string]Named

// Named is what a declaration named of one entity.
type Named struct {
	Settings []string `json:"settings,omitempty"`
	Keys     []string `json:"keys,omitempty"`
	Rules    []string `json:"rules,omitempty"`
}

// RecordOf is the record to keep once entities have been applied.
func RecordOf(entities []Entity) Record {
	record := Record{}
	for _, e := range entities {
		var named Named
		for _, s := range e.Settings {
			named.Settings = append(named.Settings, s.Field)
		}
		for _, k := range e.Keys {
			named.Keys = append(named.Keys, k.Name)
		}
		for _, r := range e.Rules {
			named.Rules = append(named.Rules, r.Name)
		}
		record[entity.Fold(e.Path)] = named
	}
	return record
}

// change is what one entity needs.
type change struct {
	*Entity
	want           entity.Description
	create, update bool
	// Rules of a subscription that exists.
	add, replace []Rule
	remove       []string
}

func plan(admin Admin, e *Entity, before Named) (change, error) {
	c := change{Entity: e, want: entity.New(e.Kind, e.Path)}
	current, err := admin.Describe(e.Path)
	if errors.Is(err, fault.NotFound) {
		c.create = true
		c.merge(Named{})
		return c, nil
	} else if err != nil {
		return c, e.Blame(err)
	}
	if e.CreateOnly {
		before = Named{}
	}
	c.want, c.want.Kind = current.Description, e.Kind
	c.merge(before)
	if err := errors.Join(current.CheckUpdate(&c.want), c.want.Check()); err != nil {
		return c, e.Blame(err)
	}
	c.update = !sameJSON(c.want, current.Description)
	if e.Kind == entity.Subscription && len(e.Rules)+len(before.Rules) > 0 {
		rules, err := admin.Rules(e.Path, 0, math.MaxInt32)
		if err != nil {
			return c, e.Blame(err)
		}
		c.mergeRules(rules, before.Rules)
	}
	return c, nil
}

func (c *change) merge(before Named) {
	defaults := entity.New(c.Kind, c.Path)
	for _, name := range before.Settings {
		if field := fieldOf(&c.want, name); field.IsValid() {
			field.Set(fieldOf(&defaults, name))
		}
	}
	for _, s := range c.Settings {
		s.applyTo(&c.want)
	}
	others := slices.DeleteFunc(slices.Clone(c.want.Keys), func(k sas.Key) bool {
		same := func(name string) bool { return strings.EqualFold(name, k.Name) }
		return slices.ContainsFunc(before.Keys, same) || slices.ContainsFunc(c.Keys, func(k sas.Key) bool { return same(k.Name) })
	})
	c.want.Keys = slices.Concat(c.Keys, others)
}

func (c *change) mergeRules(current []filter.Rule, before []string) {
	undeclared := make(map[string]filter.Rule, len(current))
	for _, r := range current {
		undeclared[entity.Fold(r.Name)] = r
	}
	for _, r := range c.Rules {
		old, exists := undeclared[entity.Fold(r.Name)]
		delete(undeclared, entity.Fold(r.Name))
		if !exists {
			c.add = append(c.add, r)
		} else if !sameJSON(old.Filter, r.Filter) || !sameJSON(old.Action, r.Action) {
			c.replace = append(c.replace, r)
		}
	}
	// A $Default that passes everything would make the declared rules pointless.
	if len(c.Rules) > 0 && undeclared[entity.Fold(entity.DefaultRule)].Filter.Kind == filter.True {
		before = append(slices.Clone(before), entity.DefaultRule)
	}
	for _, name := range before {
		if _, exists := undeclared[entity.Fold(name)]; exists {
			delete(undeclared, entity.Fold(name))
			c.remove = append(c.remove, name)
		}
	}
	// With no rule left the subscription would silently get nothing, unlike a new one.
	if len(c.Rules)+len(undeclared) == 0 && len(c.remove) > 0 {
		c.add = append(c.add, Rule{c.Source, filter.Default()})
	}
}

// sameJSON compares in the form that the log stores, in which an int is an int64.
func sameJSON(a, b any) bool {
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

// checkTargets makes sure that each declared forwarding has somewhere to go.
func checkTargets(admin Admin, entities []Entity) error {
	kinds := make(map[string]entity.Kind, len(entities))
	for _, e := range entities {
		kinds[entity.Fold(e.Path)] = e.Kind
	}
	for _, e := range entities {
		for _, s := range e.Settings {
			if !strings.HasPrefix(s.Field, "Forward") {
				continue
			}
			target := entity.PathOf(s.Value.String())
			kind, declared := kinds[entity.Fold(target)]
			if !declared {
				existing, _ := admin.Describe(target) // no kind, if there is none
				kind = existing.Kind
			}
			if kind != entity.Queue && kind != entity.Topic {
				return s.Blame(fmt.Errorf("there is no queue or topic %q to forward to; declare it too", target))
			}
		}
	}
	return nil
}
