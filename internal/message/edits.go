package message

import (
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Edits are changes to a message's properties, made by a settlement or a rule's
// action. They are kept beside the message, so that its stored bytes never
// change and every subscription can share them.
//
// The encoding is stored in the log: a run of AMQP values in threes, which are
// the section's descriptor, the key or position, and a list holding the new
// value (an empty one, to remove it).
type Edits string

type edit struct {
	section uint64
	key     codec.Raw
	value   codec.Raw // nil to remove
}

// SetProperty sets an application property; see [codec.Append] for the types.
func (e Edits) SetProperty(name string, value any) Edits {
	return e.with(applicationSection, name, value)
}

// SetProperties sets each application property whose name is a string or symbol.
func (e Edits) SetProperties(properties codec.Map) Edits {
	b := []byte(e)
	for _, p := range properties {
		if name, ok := codec.Text(p.Key); ok {
			b = append(b, Edits("").SetProperty(name, p.Value)...)
		}
	}
	return Edits(b)
}

// RemoveProperty removes an application property.
func (e Edits) RemoveProperty(name string) Edits { return e.with(applicationSection, name) }

// SetAnnotation sets a message annotation.
func (e Edits) SetAnnotation(name string, value any) Edits {
	return e.with(annotationsSection, codec.Symbol(name), value)
}

// SetField sets a field of the properties section; nil clears it.
func (e Edits) SetField(f Field, value any) Edits { return e.with(propertiesSection, uint8(f), value) }

// SetTimeToLive sets the message's life, in milliseconds.
func (e Edits) SetTimeToLive(ms int64) Edits {
	return e.with(headerSection, uint8(headerTTL), uint32(min(max(ms, 1), math.MaxUint32)))
}

func (e Edits) with(section uint64, key any, value ...any) Edits {
	return e + Edits(codec.Append(codec.Append(codec.AppendUlong(nil, section), key), value))
}

// Then returns e followed by later, less the edits that later ones replace.
func (e Edits) Then(later Edits) Edits {
	if e == "" || later == "" {
		return e + later
	}
	var b []byte
	for _, change := range (e + later).effective() {
		b = append(codec.AppendUlong(b, change.section), change.key...)
		if change.value == nil {
			b = codec.Append(b, []any{})
		} else {
			b = codec.Append(b, []any{change.value})
		}
	}
	return Edits(b)
}

// effective decodes the edits, keeping only the last for each key.
func (e Edits) effective() (changes []edit) {
	type target struct {
		section uint64
		key     string
	}
	positions := map[target]int{}
	for rest := codec.Items(e); len(rest) > 0; {
		section, _ := rest.Next().Uint()
		change := edit{section: section, key: rest.Next()}
		if value, _ := rest.Next().List(); len(value) > 0 {
			change.value = value.Next()
		}
		if i, repeated := positions[target{section, string(change.key)}]; repeated {
			changes[i] = change
			continue
		}
		positions[target{section, string(change.key)}] = len(changes)
		changes = append(changes, change)
	}
	return changes
}

// Edited returns the message with the edits made. It shares the body.
func (m *Message) Edited(e Edits) Message {
	if e == "" {
		return *m
	}
	var bySection [applicationSection - headerSection + 1][]edit
	for _, change := range e.effective() {
		bySection[change.section-headerSection] = append(bySection[change.section-headerSection], change)
	}
	of := func(section int) []edit { return bySection[section-headerSection] }
	return Message{
		Header:      editList(m.Header, of(headerSection)),
		Annotations: editMap(m.Annotations, of(annotationsSection)),
		Properties:  editList(m.Properties, of(propertiesSection)),
		Application: editMap(m.Application, of(applicationSection)),
		Body:        m.Body,
	}
}

func editList(list codec.Items, changes []edit) codec.Items {
	if len(changes) == 0 {
		return list
	}
	var values []codec.Raw
	for len(list) > 0 {
		values = append(values, list.Next())
	}
	for _, change := range changes {
		position, _ := change.key.Uint()
		for uint64(len(values)) <= position {
			values = append(values, nil)
		}
		values[position] = change.value
	}
	var b []byte
	for _, value := range values {
		b = codec.AppendRaw(b, value)
	}
	return b
}

func editMap(pairs codec.Items, changes []edit) codec.Items {
	if len(changes) == 0 {
		return pairs
	}
	changed := make(map[string]bool, len(changes))
	for _, change := range changes {
		name, _ := change.key.Text()
		changed[string(name)] = true
	}
	var b []byte
	for key, value := range pairs.Pairs() {
		if name, named := key.Text(); !named || !changed[string(name)] {
			b = append(append(b, key...), value...)
		}
	}
	for _, change := range changes {
		if change.value != nil {
			b = append(append(b, change.key...), change.value...)
		}
	}
	return b
}
