package declare

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
)

// Admin is the part of a namespace that [Apply] needs.
type Admin interface {
	Describe(path string) (entity.Info, error)
	Create(ctx context.Context, d entity.Description, rules []filter.Rule) (entity.Info, error)
	Update(ctx context.Context, d entity.Description) (entity.Info, error)
	Rules(subscription string, skip, top int) ([]filter.Rule, error)
	CreateRule(ctx context.Context, subscription string, r filter.Rule) (filter.Rule, error)
	UpdateRule(ctx context.Context, subscription string, r filter.Rule) (filter.Rule, error)
	DeleteRule(ctx context.Context, subscription, name string) error
}

// inFlight is how many changes may share one sync of the log.
const inFlight = 256

// Apply creates and updates entities, which have passed [Check]; before is the
// record of the last declaration applied. It looks for conflicts before it
// changes anything, and applying again finishes an interrupted run.
func Apply(ctx context.Context, admin Admin, entities []Entity, before Record) error {
	if err := checkTargets(admin, entities); err != nil {
		return err
	}
	changes := make([]change, len(entities))
	for i := range entities {
		var err error
		if changes[i], err = plan(admin, &entities[i], before[entity.Fold(entities[i].Path)]); err != nil {
			return err
		}
	}
	for _, step := range []func(*change, context.Context, Admin) error{(*change).createBare, (*change).finish} {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(inFlight)
		for i := 0; i < len(changes) && ctx.Err() == nil; i++ {
			group.Go(func() error { return changes[i].Blame(step(&changes[i], ctx, admin)) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// createBare makes a queue or topic without its forwarding, whose target may
// not exist yet.
func (c *change) createBare(ctx context.Context, admin Admin) error {
	if !c.create || c.Kind == entity.Subscription {
		return nil
	}
	bare := c.want
	bare.ForwardTo, bare.ForwardDeadLettersTo = "", ""
	c.create, c.update = false, c.want.ForwardTo+c.want.ForwardDeadLettersTo != ""
	_, err := admin.Create(ctx, bare, nil)
	return err
}

func (c *change) finish(ctx context.Context, admin Admin) error {
	if c.create {
		var rules []filter.Rule
		for _, r := range c.Rules {
			rules = append(rules, r.Rule)
		}
		_, err := admin.Create(ctx, c.want, rules)
		return err
	}
	if c.update {
		if _, err := admin.Update(ctx, c.want); err != nil {
			return err
		}
	}
	return c.changeRules(ctx, admin)
}

// changeRules adds before it removes, so that no message meets a gap.
func (c *change) changeRules(ctx context.Context, admin Admin) error {
	for _, r := range c.add {
		put := admin.CreateRule
		if i := slices.IndexFunc(c.remove, func(name string) bool { return entity.Fold(name) == entity.Fold(r.Name) }); i >= 0 {
			put, c.remove = admin.UpdateRule, slices.Delete(c.remove, i, i+1) // $Default returns to its default
		}
		if _, err := put(ctx, c.Path, r.Rule); err != nil {
			return r.Blame(err)
		}
	}
	for _, r := range c.replace {
		if _, err := admin.UpdateRule(ctx, c.Path, r.Rule); err != nil {
			return r.Blame(err)
		}
	}
	for _, name := range c.remove {
		if err := admin.DeleteRule(ctx, c.Path, name); err != nil {
			return err
		}
	}
	return nil
}
