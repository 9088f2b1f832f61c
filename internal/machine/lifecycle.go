package machine

import (
	"slices"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/sorted"
)

func (m *Machine) create(d *entity.Description, rules []filter.Rule) error {
	if err := m.checkCreate(d); err != nil {
		return err
	}
	e := m.register(m.lastID+1, *d)
	for _, rule := range rules {
		rule.CreatedAt = m.time()
		if err := e.addRule(rule); err != nil {
			m.unregister(e)
			return err
		}
	}
	m.lastID++
	e.CreatedAt, e.UpdatedAt = m.now, m.now
	m.noteRevocations(e.Path, nil, e.Keys)
	m.version++
	return nil
}

func (m *Machine) checkCreate(d *entity.Description) error {
	if _, err := m.Find(d.Path); err == nil {
		return fault.AlreadyExists.Errorf("The messaging entity '%s' already exists.", d.Path)
	}
	if d.Kind == entity.Subscription {
		path, _, _ := entity.SplitSubscription(d.Path)
		switch topic, err := m.Find(path); {
		case err != nil:
			return err
		case topic.Kind != entity.Topic:
			return fault.BadArgument.Errorf("%q is a %s, and only a topic has subscriptions", path, topic.Kind)
		case topic.Subscriptions.Len() >= entity.MaxSubscriptions:
			return fault.QuotaExceeded.Errorf("topic %q has %d subscriptions already, which is the limit", path, entity.MaxSubscriptions)
		}
	} else if _, _, transfer := entity.SplitTransfer(d.Path); !transfer && m.queues.Len()+m.topics.Len() >= entity.MaxEntities {
		return fault.QuotaExceeded.Errorf("the namespace has %d queues and topics already, which is the limit", entity.MaxEntities)
	}
	return m.checkTargets(&entity.Description{}, d)
}

// checkTargets wants each forwarding target that is being set to exist.
func (m *Machine) checkTargets(old, d *entity.Description) error {
	for _, target := range []string{d.ForwardTo, d.ForwardDeadLettersTo} {
		if target == "" || target == old.ForwardTo || target == old.ForwardDeadLettersTo {
			continue
		}
		if to, err := m.Find(entity.PathOf(target)); err != nil || to.Kind == entity.Subscription || to.Transfer {
			return fault.BadArgument.Errorf("%q cannot forward to %q, which is not a queue or a topic of this namespace", d.Path, target)
		}
	}
	return nil
}

// register makes an entity and enters it in every index.
func (m *Machine) register(id uint64, d entity.Description) *Entity {
	e := &Entity{ID: id}
	for sub := range e.Queues {
		e.Queues[sub].Entity, e.Queues[sub].Subqueue = e, entity.Subqueue(sub)
	}
	if d.Kind == entity.Subscription {
		path, name, _ := entity.SplitSubscription(d.Path)
		e.Topic = m.byPath[entity.Fold(path)]
		d.Path = entity.SubscriptionPath(e.Topic.Path, name)
	} else {
		_, _, e.Transfer = entity.SplitTransfer(d.Path)
	}
	e.describe(d)
	m.byID.Put(sorted.Int(id), e)
	m.byPath[entity.Fold(e.Path)] = e
	if !e.Transfer {
		m.directoryOf(e).Put(e.listedAs(), e)
	}
	return e
}

func (m *Machine) unregister(e *Entity) {
	for rule := range e.Rules.Values() {
		e.Topic.table.Remove(e.ID, rule.Compiled)
	}
	m.byID.Delete(sorted.Int(e.ID))
	delete(m.byPath, entity.Fold(e.Path))
	m.directoryOf(e).Delete(e.listedAs())
}

func (m *Machine) directoryOf(e *Entity) *Directory {
	if e.Topic != nil {
		return &e.Topic.Subscriptions
	}
	return m.Directory(e.Kind)
}

func (e *Entity) listedAs() sorted.String { return sorted.String(entity.Fold(e.Path)) }

func (e *Entity) describe(d entity.Description) { e.Description, e.settings = d, encode(d) }

func (m *Machine) update(d *entity.Description) error {
	e, err := m.Find(d.Path)
	if err != nil {
		return err
	}
	old := e.Description
	if err := old.CheckUpdate(d); err != nil {
		return err
	}
	if err := m.checkTargets(&old, d); err != nil {
		return err
	}
	d.Path = e.Path
	e.describe(*d)
	e.UpdatedAt = m.now
	m.retarget(e.Main(), old.ForwardTo, d.ForwardTo)
	m.retarget(&e.Queues[entity.DeadLetters], old.ForwardDeadLettersTo, d.ForwardDeadLettersTo)
	m.noteRevocations(e.Path, old.Keys, d.Keys)
	m.version++
	if m.Observer != nil {
		m.Observer.Updated(e)
	}
	return nil
}

// retarget starts or stops moving the messages that a queue holds already.
func (m *Machine) retarget(q *Queue, old, target string) {
	switch {
	case target == "":
		m.setForwardFrom(q, 0)
	case target != old && q.Messages.Len() > 0:
		m.setForwardFrom(q, 1)
	}
}

func (m *Machine) delete(e *Entity) {
	for _, subscription := range slices.Collect(e.Subscriptions.Values()) {
		m.delete(subscription)
	}
	if m.Observer != nil {
		m.Observer.Deleting(e)
	}
	for seq, s := range e.Scheduled.All() {
		m.alarms.Delete(alarm{s.At, e.ID, seq})
	}
	for sub := range e.Queues {
		m.setForwardFrom(&e.Queues[sub], 0)
		if e.Topic != nil {
			e.Queues[sub].refundAll()
		}
	}
	m.unregister(e)
	m.noteRevocations(e.Path, e.Keys, nil)
	m.version++
}

// refundAll gives a deleted subscription's share of the quota back to its topic.
func (q *Queue) refundAll() {
	for seq, msg := range q.Messages.All() {
		q.Entity.refund(msg.Body)
		q.setEdits(seq, "")
	}
	for s := range q.Sessions.Values() {
		q.setState(s, blob.Ref{}, 0)
	}
}
