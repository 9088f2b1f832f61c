package machine

import (
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/sorted"
)

func (m *Machine) time() time.Time { return time.UnixMilli(m.now).UTC() }

func ruleKey(name string) sorted.String { return sorted.String(entity.Fold(name)) }

// FindSubscription returns the subscription at a path.
func (m *Machine) FindSubscription(path string) (*Entity, error) {
	e, err := m.Find(path)
	if err == nil && e.Kind != entity.Subscription {
		return nil, fault.NotAllowed.Errorf("%q is a %s, and only a subscription has rules", path, e.Kind)
	}
	return e, err
}

// FindRule returns a subscription's rule.
func (m *Machine) FindRule(path, name string) (*Entity, *Rule, error) {
	e, err := m.FindSubscription(path)
	if err != nil {
		return nil, nil, err
	}
	rule := e.Rules.Value(ruleKey(name))
	if rule == nil {
		return nil, nil, fault.NoSuchEntity(e.Path + "/Rules/" + name)
	}
	return e, rule, nil
}

func (m *Machine) putRule(path string, rule filter.Rule, replace bool) error {
	e, err := m.FindSubscription(path)
	if err != nil {
		return err
	}
	rule.CreatedAt = m.time()
	var old *Rule
	if replace {
		if _, old, err = m.FindRule(path, rule.Name); err != nil {
			return err
		}
		rule.CreatedAt = old.Rule().CreatedAt
		e.removeRule(old)
	}
	if err := e.addRule(rule); err != nil {
		if old != nil {
			_ = e.addRule(old.Rule()) // it fitted a moment ago
		}
		return err
	}
	e.touch(m.now)
	m.version++
	return nil
}

func (m *Machine) deleteRule(path, name string) error {
	e, rule, err := m.FindRule(path, name)
	if err == nil {
		e.removeRule(rule)
		e.touch(m.now)
		m.version++
	}
	return err
}

func (e *Entity) addRule(rule filter.Rule) error {
	if e.Rules.Get(ruleKey(rule.Name)) != nil {
		return fault.AlreadyExists.Errorf("The messaging entity '%s/Rules/%s' already exists.", e.Path, rule.Name)
	}
	compiled, err := filter.Compile(rule)
	if err != nil {
		return err
	}
	if err := e.Topic.table.Add(e.ID, compiled); err != nil {
		return err
	}
	e.Rules.Put(ruleKey(rule.Name), &Rule{compiled, encode(rule)})
	return nil
}

func (e *Entity) removeRule(rule *Rule) {
	e.Topic.table.Remove(e.ID, rule.Compiled)
	e.Rules.Delete(ruleKey(rule.Rule().Name))
}
