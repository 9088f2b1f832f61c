package namespace

import (
	"context"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/sas"
)

// manage commits a change to the entity at path, or to the namespace, once the
// caller's right and the given checks have passed.
func (c *Caller) manage(ctx context.Context, path string, change machine.Change, checks ...error) error {
	if err := c.Can(path, sas.Manage); err != nil {
		return err
	}
	for _, err := range checks {
		if err != nil {
			return err
		}
	}
	for _, rule := range change.Rules {
		if _, err := filter.Compile(rule); err != nil {
			return err
		}
	}
	return c.ns.change(ctx, change)
}

// Create makes an entity. A subscription starts with the given rules or, for
// nil, with one that takes every message.
func (c *Caller) Create(ctx context.Context, d entity.Description, rules []filter.Rule) (entity.Info, error) {
	switch {
	case d.Kind != entity.Subscription:
		rules = nil
	case rules == nil:
		rules = []filter.Rule{filter.Default()}
	}
	return c.put(ctx, machine.Change{Op: machine.OpCreate, Description: &d, Rules: rules})
}

// Update replaces an entity's settings.
func (c *Caller) Update(ctx context.Context, d entity.Description) (entity.Info, error) {
	return c.put(ctx, machine.Change{Op: machine.OpUpdate, Description: &d})
}

func (c *Caller) put(ctx context.Context, change machine.Change) (entity.Info, error) {
	d := change.Description
	if err := c.manage(ctx, d.Path, change, d.Check()); err != nil {
		return entity.Info{}, err
	}
	return c.ns.Operator().Describe(d.Path) // the change may have taken the caller's own key
}

// Delete removes an entity, with its messages and its subscriptions.
func (c *Caller) Delete(ctx context.Context, path string) error {
	return c.manage(ctx, path, machine.Change{Op: machine.OpDelete, Path: path})
}

// Describe reports an entity's settings and counts.
func (c *Caller) Describe(path string) (entity.Info, error) {
	if err := c.Can(path, sas.Manage); err != nil {
		return entity.Info{}, err
	}
	infos, err := c.ns.shard.Describe(func(m *machine.Machine) ([]*machine.Entity, error) {
		e, err := m.Find(path)
		if err != nil {
			return nil, err
		}
		return []*machine.Entity{e}, nil
	})
	if err != nil {
		return entity.Info{}, err
	}
	return infos[0], nil
}

// List reports a page of the queues, the topics or a topic's subscriptions, by name.
func (c *Caller) List(kind entity.Kind, topic string, skip, top int) ([]entity.Info, error) {
	if kind != entity.Subscription {
		topic = "" // the list is the namespace's, and shows every entity's keys
	}
	if err := c.Can(topic, sas.Manage); err != nil {
		return nil, err
	}
	return c.ns.shard.Describe(func(m *machine.Machine) ([]*machine.Entity, error) {
		if kind != entity.Subscription {
			return m.Directory(kind).Page(skip, top), nil
		}
		e, err := m.Find(topic)
		if err != nil || e.Kind != entity.Topic {
			return nil, fault.NoSuchEntity(topic)
		}
		return e.Subscriptions.Page(skip, top), nil
	})
}

// CreateRule adds a rule to a subscription.
func (c *Caller) CreateRule(ctx context.Context, subscription string, rule filter.Rule) (filter.Rule, error) {
	return c.putRule(ctx, machine.OpCreateRule, subscription, rule)
}

// UpdateRule replaces a subscription's rule.
func (c *Caller) UpdateRule(ctx context.Context, subscription string, rule filter.Rule) (filter.Rule, error) {
	return c.putRule(ctx, machine.OpUpdateRule, subscription, rule)
}

func (c *Caller) putRule(ctx context.Context, op machine.Op, subscription string, rule filter.Rule) (filter.Rule, error) {
	if err := c.manage(ctx, subscription, machine.Change{Op: op, Path: subscription, Rules: []filter.Rule{rule}}); err != nil {
		return filter.Rule{}, err
	}
	return c.Rule(subscription, rule.Name)
}

// DeleteRule removes a subscription's rule.
func (c *Caller) DeleteRule(ctx context.Context, subscription, name string) error {
	return c.manage(ctx, subscription, machine.Change{Op: machine.OpDeleteRule, Path: subscription, Name: name})
}

// inspect is [shard.Shard.View] for a caller with Manage on path.
func (c *Caller) inspect(path string, look func(*machine.Machine) error) error {
	if err := c.Can(path, sas.Manage); err != nil {
		return err
	}
	return c.ns.shard.View(look)
}

// Rule returns a subscription's rule.
func (c *Caller) Rule(subscription, name string) (rule filter.Rule, err error) {
	err = c.inspect(subscription, func(m *machine.Machine) error {
		_, found, err := m.FindRule(subscription, name)
		if err == nil {
			rule = found.Rule()
		}
		return err
	})
	return rule, err
}

// Rules lists a page of a subscription's rules, by name.
func (c *Caller) Rules(subscription string, skip, top int) (rules []filter.Rule, err error) {
	err = c.inspect(subscription, func(m *machine.Machine) error {
		e, err := m.FindSubscription(subscription)
		if err == nil {
			rules = rulesOf(e, skip, top)
		}
		return err
	})
	return rules, err
}

func rulesOf(e *machine.Entity, skip, top int) (rules []filter.Rule) {
	for _, rule := range e.Rules.Page(skip, top) {
		rules = append(rules, rule.Rule())
	}
	return rules
}

// Keys lists the namespace's keys.
func (c *Caller) Keys() (keys []sas.Key, err error) {
	err = c.inspect("", func(m *machine.Machine) error {
		keys = m.Keys()
		return nil
	})
	return keys, err
}

// PutKey adds or replaces a key of the namespace, unless that is a configured one.
func (c *Caller) PutKey(ctx context.Context, key sas.Key) error {
	err := key.Check()
	if err != nil {
		err = fault.BadArgument.Errorf("%v", err)
	}
	return c.manage(ctx, "", machine.Change{Op: machine.OpPutKey, Keys: []sas.Key{key}}, err)
}

// DeleteKey removes a key of the namespace, unless that is a configured one.
func (c *Caller) DeleteKey(ctx context.Context, name string) error {
	return c.manage(ctx, "", machine.Change{Op: machine.OpDeleteKey, Name: name})
}
