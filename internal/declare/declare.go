// Package declare brings a namespace into line with a list of entities.
//
// A declaration decides what it names. What it named last time and no longer
// does returns to its default, and what it has never named is left to the admin
// API. No entity is ever deleted.
package declare

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/sas"
)

// Source is the place where something was declared. File is nil for Go code.
type Source struct {
	File *config.File
	Key  string
}

// In is the place of a key within s.
func (s Source) In(key string) Source { return Source{s.File, config.Join(s.Key, key)} }

// Item is the place of the i'th item of a list within s.
func (s Source) Item(list string, i int) Source { return s.In(config.Item(list, i)) }

// Blame names the place in err, unless that is nil.
func (s Source) Blame(err error) error { return s.File.Locate(config.At(s.Key, err)) }

// Entity is one declared queue, topic or subscription.
type Entity struct {
	Source
	Kind     entity.Kind
	Path     string
	Settings []Setting
	Keys     []sas.Key
	// Rules, if there are any, replace a subscription's $Default.
	Rules []Rule
	// CreateOnly leaves an entity that exists as earlier declarations made it.
	CreateOnly bool
}

// Rule is one declared rule.
type Rule struct {
	Source
	filter.Rule
}

// Setting is a value for the field of [entity.Description] called Field.
type Setting struct {
	Source
	Field string
	Value reflect.Value
}

// SettingsOf takes a setting from each field of a struct that is not zero and
// has a namesake in [entity.Description], lists aside. The tag holds its key.
func SettingsOf(declaration any, tag string, at Source) (settings []Setting) {
	value := reflect.ValueOf(declaration)
	for _, field := range reflect.VisibleFields(value.Type()) {
		given := value.FieldByIndex(field.Index)
		if given.IsZero() || given.Kind() == reflect.Slice {
			continue
		}
		if _, ok := reflect.TypeFor[entity.Description]().FieldByName(field.Name); ok {
			settings = append(settings, Setting{at.In(field.Tag.Get(tag)), field.Name, reflect.Indirect(given)})
		}
	}
	return settings
}

// forever stands for any span too long for a time.Duration.
var forever = entity.Never.Std()

func (s Setting) applyTo(d *entity.Description) {
	value := s.Value
	if span, ok := reflect.TypeAssert[time.Duration](value); ok {
		value = reflect.ValueOf(span.Milliseconds())
		if span >= forever {
			value = reflect.ValueOf(entity.Never)
		}
	}
	field := fieldOf(d, s.Field)
	field.Set(value.Convert(field.Type()))
}

func fieldOf(d *entity.Description, name string) reflect.Value {
	return reflect.ValueOf(d).Elem().FieldByName(name)
}

// Check reports the first mistake that shows without asking a namespace.
func Check(entities []Entity) error {
	first := make(map[string]Source, len(entities))
	for _, e := range entities {
		if earlier, ok := first[entity.Fold(e.Path)]; ok {
			return e.Blame(fmt.Errorf("%q is also declared at %s; names ignore case", e.Path, earlier.Key))
		}
		first[entity.Fold(e.Path)] = e.Source
		if err := e.check(); err != nil {
			return err
		}
	}
	return nil
}

func (e *Entity) check() error {
	d := entity.New(e.Kind, e.Path)
	d.Keys = e.Keys
	if err := d.Check(); err != nil {
		return e.Blame(err)
	}
	for _, s := range e.Settings { // one at a time, to blame the right key
		s.applyTo(&d)
		if err := d.Check(); err != nil {
			return s.Blame(err)
		}
	}
	names := make(map[string]bool, len(e.Rules))
	for _, r := range e.Rules {
		if _, err := filter.Compile(r.Rule); err != nil {
			return r.Blame(err)
		}
		if names[strings.ToLower(r.Name)] {
			return r.Blame(errors.New("an earlier rule has the same name"))
		}
		names[strings.ToLower(r.Name)] = true
	}
	return nil
}
