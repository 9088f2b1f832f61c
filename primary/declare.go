package primary

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/declare"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
)

// declared gathers and checks the entities of the config and of the file that it names.
func (c *Config) declared() ([]declare.Entity, error) {
	at := declare.Source{File: c.file, Key: "entities"}
	entities, err := c.entitiesInFile()
	if err != nil {
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			err = at.Blame(err)
		}
		return nil, err
	}
	inline, err := convertEntities(c.Entities.Queues, c.Entities.Topics, at)
	if err != nil {
		return nil, err
	}
	entities = append(entities, inline...)
	for _, name := range c.Entities.EnsureQueues {
		if !slices.ContainsFunc(entities, func(e declare.Entity) bool { return e.Kind == entity.Queue && entity.Fold(e.Path) == entity.Fold(name) }) {
			entities = append(entities, declare.Entity{Kind: entity.Queue, Path: name, CreateOnly: true})
		}
	}
	return entities, declare.Check(entities)
}

func (c *Config) entitiesInFile() ([]declare.Entity, error) {
	path := c.Entities.File
	if path == "" {
		return nil, nil
	}
	if kind := strings.ToLower(filepath.Ext(path)); kind == ".json" || kind == ".jsonc" {
		entities, warnings, err := declare.ReadEmulator(path, c.name())
		for _, warning := range warnings {
			c.Logger.Warn(warning.Error())
		}
		return entities, err
	}
	var content struct {
		Queues []Queue `yaml:"queues"`
		Topics []Topic `yaml:"topics"`
	}
	file, err := config.ReadYAML(path, &content)
	if err != nil {
		return nil, err
	}
	return convertEntities(content.Queues, content.Topics, declare.Source{File: file})
}

func convertEntities(queues []Queue, topics []Topic, at declare.Source) (entities []declare.Entity, err error) {
	add := func(at declare.Source, kind entity.Kind, path string, settings any, keys []Key, rules []Rule) {
		e := declare.Entity{Source: at, Kind: kind, Path: path, Settings: declare.SettingsOf(settings, "yaml", at)}
		var bad error
		e.Keys, bad = convertKeys(keys)
		err = cmp.Or(err, at.Blame(bad))
		for i, r := range rules {
			rule := declare.Rule{Source: at.Item("rules", i)}
			rule.Rule, bad = r.convert()
			e.Rules, err = append(e.Rules, rule), cmp.Or(err, rule.Blame(bad))
		}
		entities = append(entities, e)
	}
	for i, q := range queues {
		add(at.Item("queues", i), entity.Queue, q.Name, q, q.Keys, nil)
	}
	for i, t := range topics {
		at := at.Item("topics", i)
		add(at, entity.Topic, t.Name, t, t.Keys, nil)
		for j, s := range t.Subscriptions {
			add(at.Item("subscriptions", j), entity.Subscription, entity.SubscriptionPath(t.Name, s.Name), s, nil, s.Rules)
		}
	}
	return entities, err
}

func (r Rule) convert() (filter.Rule, error) {
	rule := filter.Rule{Name: r.Name, Filter: filter.Filter{Kind: filter.SQL, Expression: r.SQL}}
	if (r.SQL == "") == (r.Correlation == nil) {
		return rule, errors.New("a rule needs either sql or correlation; for every message, write sql: 1=1")
	}
	if c := r.Correlation; c != nil {
		rule.Filter = filter.Filter{
			Kind: filter.Correlation, CorrelationID: c.CorrelationID, MessageID: c.MessageID, To: c.To, ReplyTo: c.ReplyTo,
			Label: c.Subject, SessionID: c.SessionID, ReplyToSessionID: c.ReplyToSessionID,
			ContentType: c.ContentType, Properties: c.Properties,
		}
	}
	if r.Action != "" {
		rule.Action = &filter.Action{Expression: r.Action}
	}
	return rule, nil
}

// applyEntities applies a declaration, and records what it named for the next.
func applyEntities(dir datadir.Dir, admin declare.Admin, entities []declare.Entity) error {
	before := declare.Record{}
	if err := dir.ReadJSON(datadir.Declared, &before); err != nil {
		return err
	}
	if err := declare.Apply(context.Background(), admin, entities, before); err != nil {
		return err
	}
	return dir.WriteJSON(datadir.Declared, declare.RecordOf(entities))
}
