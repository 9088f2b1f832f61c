package adminfront

import (
	"errors"
	"net/http"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
)

func rootOf(kind entity.Kind) string { return kind.Title() + "Description" }

func entityEntry(info entity.Info) entry {
	title := info.Path
	if info.Kind == entity.Subscription {
		_, title, _ = entity.SplitSubscription(info.Path)
		if info.AccessedAt.IsZero() {
			info.AccessedAt = info.CreatedAt // as Service Bus reports it
		}
	}
	return entry{
		path: info.Path, title: title, published: info.CreatedAt, updated: info.UpdatedAt,
		root: rootOf(info.Kind), content: func(x *writer) { writeDescription(x, &info) },
	}
}

func listEntities(kind entity.Kind) func(*call) error {
	return func(c *call) error {
		list := func(skip, top int) ([]entity.Info, error) { return c.operator.List(kind, c.entity, skip, top) }
		return sendPage(c, kind.Title()+"s", list, entityEntry)
	}
}

func (c *call) getEntity() error {
	info, err := c.operator.Describe(c.entity)
	switch {
	case errors.Is(err, fault.NotFound) && c.kind == queueOrTopic:
		return c.sendNoEntity()
	case err != nil:
		return err
	}
	return c.sendEntry(http.StatusOK, entityEntry(info))
}

func (c *call) deleteEntity() error { return c.operator.Delete(c.r.Context(), c.entity) }

func (c *call) putEntity() error {
	kind, description, err := c.readDescription()
	if err != nil {
		return err
	}
	var current entity.Info
	if c.updates() {
		if current, err = c.operator.Describe(c.entity); err != nil {
			return err
		}
	}
	d := entity.New(kind, c.entity)
	if err := readSettings(description, &d, &current.Description); err != nil {
		return err
	}
	if err := c.authorizeForwarding(&d); err != nil {
		return err
	}
	info, err := c.storeEntity(d, description.child("DefaultRuleDescription"))
	if err != nil {
		return err
	}
	return c.sendEntry(c.putStatus(), entityEntry(info))
}

// readDescription finds the description, whose element tells a queue from a topic.
func (c *call) readDescription() (entity.Kind, *element, error) {
	content, err := c.readContent()
	if err != nil {
		return "", nil, err
	}
	kinds, wanted := []entity.Kind{entity.Queue, entity.Topic}, "a QueueDescription or a TopicDescription"
	if c.kind == oneSubscription {
		kinds, wanted = []entity.Kind{entity.Subscription}, "a SubscriptionDescription"
	}
	for _, kind := range kinds {
		if description := content.child(rootOf(kind)); description != nil {
			return kind, description, nil
		}
	}
	return "", nil, wrongContent(wanted)
}

func wrongContent(wanted string) error {
	return fault.BadArgument.Errorf("for this path the entry's content must be %s", wanted)
}

func (c *call) storeEntity(d entity.Description, firstRule *element) (entity.Info, error) {
	if c.updates() {
		return c.operator.Update(c.r.Context(), d)
	}
	var rules []filter.Rule
	if firstRule != nil && d.Kind == entity.Subscription {
		rule, err := readRule(firstRule)
		if err != nil {
			return entity.Info{}, err
		}
		rules = []filter.Rule{rule}
	}
	return c.operator.Create(c.r.Context(), d, rules)
}
