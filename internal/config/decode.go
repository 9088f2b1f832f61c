package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These bound what aliases and merges can unfold into.
const (
	maxValues = 4 << 20
	maxDepth  = 64
)

type decoder struct {
	format
	file          *File
	values, depth int
}

// options are the words of a field's config tag.
type options []string

func (o options) has(option string) bool { return slices.Contains(o, option) }

type field struct {
	key     string
	index   []int
	holds   reflect.Type
	options options
}

func (d *decoder) fieldsOf(t reflect.Type) (fields []field) {
	for _, f := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(f.Tag.Get(d.tag), ",")
		if f.IsExported() && !f.Anonymous && key != "-" {
			fields = append(fields, field{cmp.Or(key, f.Name), f.Index, f.Type, strings.Split(f.Tag.Get("config"), ",")})
		}
	}
	return fields
}

func (d *decoder) find(fields []field, key string) int {
	return slices.IndexFunc(fields, func(f field) bool {
		return f.key == key || d.foreign && strings.EqualFold(f.key, key)
	})
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func resolve(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// enter counts a step into the tree; the caller steps out again.
func (d *decoder) enter() error {
	d.values++
	d.depth++
	if d.values > maxValues || d.depth > maxDepth {
		return fmt.Errorf("the file unfolds past the limit of %d values, or of %d levels", maxValues, maxDepth)
	}
	return nil
}

func (d *decoder) value(n *yaml.Node, into reflect.Value, key string, opts options) error {
	if err := d.enter(); err != nil {
		return At(key, err)
	}
	defer func() { d.depth-- }()
	n = resolve(n)
	switch kind := into.Kind(); {
	case isNull(n) && kind != reflect.Struct:
		return nil
	case kind == reflect.Pointer:
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		return d.value(n, into.Elem(), key, opts)
	case textUnmarshaler(into) != nil:
	case kind == reflect.Struct:
		return d.object(n, into, key)
	case kind == reflect.Slice:
		return d.list(n, into, key, opts)
	case kind == reflect.Map:
		return d.dictionary(n, into, key)
	}
	return At(key, d.scalar(n, into, opts))
}

func (d *decoder) list(n *yaml.Node, into reflect.Value, key string, opts options) error {
	items := n.Content
	switch n.Kind {
	case yaml.ScalarNode:
		items = []*yaml.Node{n}
	case yaml.MappingNode:
		return At(key, errors.New("expected a list"))
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		itemKey := Item(key, i)
		d.file.lines[itemKey] = item.Line
		if err := d.value(item, into.Index(i), itemKey, opts); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) dictionary(n *yaml.Node, into reflect.Value, key string) error {
	members, err := d.members(n, key)
	if err != nil {
		return err
	}
	into.Set(reflect.MakeMap(into.Type()))
	for _, m := range members {
		item, itemKey := reflect.New(into.Type().Elem()).Elem(), Join(key, m.name)
		if err := cmp.Or(d.place(itemKey, m), d.value(m.value, item, itemKey, nil)); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(m.name).Convert(into.Type().Key()), item)
	}
	return nil
}

func (d *decoder) object(n *yaml.Node, into reflect.Value, key string) error {
	fields := d.fieldsOf(into.Type())
	members, err := d.members(n, key)
	if i := slices.IndexFunc(fields, func(f field) bool { return f.options.has("shorthand") }); i >= 0 && n.Kind == yaml.ScalarNode {
		members, err = []member{{fields[i].key, n.Line, n}}, nil
	}
	if err != nil {
		return err
	}
	given := make([]bool, len(fields))
	for _, m := range members {
		i := d.find(fields, m.name)
		if i < 0 {
			if err := d.unknown(m, fields, key); err != nil {
				return err
			}
			continue
		}
		f, fieldKey := fields[i], Join(key, fields[i].key)
		given[i] = !isNull(resolve(m.value))
		if err := d.place(fieldKey, m); err != nil {
			return err
		}
		if !given[i] {
			if d.foreign || holdsMany(f.holds) {
				continue
			}
			return At(fieldKey, errors.New("this key has no value; give it one, or remove it"))
		}
		if err := d.value(m.value, into.FieldByIndex(f.index), fieldKey, f.options); err != nil {
			return err
		}
	}
	for i, f := range fields {
		if !given[i] && f.options.has("required") {
			return At(Join(key, f.key), errors.New("this key is required"))
		}
	}
	return nil
}

// holdsMany is true of a type for which nothing at all is a natural value.
func holdsMany(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
}

// place records a key's line, which must be its only one.
func (d *decoder) place(key string, m member) error {
	first := d.file.lines[key]
	d.file.lines[key] = m.line
	if first != 0 {
		return At(key, fmt.Errorf("this key is also on line %d", first))
	}
	return nil
}

func (d *decoder) unknown(m member, fields []field, parent string) error {
	// With no space after its colon, a key swallows its value, which may be a secret.
	name, _, joined := strings.Cut(m.name, ":")
	key := Join(parent, fmt.Sprintf("%.40s", name))
	var known []string
	for _, f := range fields {
		known = append(known, f.key)
	}
	advice := "the keys here are " + strings.Join(known, ", ")
	for _, f := range fields {
		if f.holds.Kind() == reflect.Struct && d.find(d.fieldsOf(f.holds), name) >= 0 {
			advice = "it belongs under " + f.key
		}
	}
	if joined {
		advice = "put a space after the colon"
	}
	if !d.foreign {
		d.file.lines[key] = m.line
		return At(key, errors.New("unknown key; "+advice))
	}
	d.file.Warnings = append(d.file.Warnings, fmt.Errorf("%s:%d: %s: unknown key, ignored; %s", d.file.path, m.line, key, advice))
	return nil
}

type member struct {
	name  string
	line  int
	value *yaml.Node
}

// members lists a mapping's own keys, and then those that it takes from others with <<.
func (d *decoder) members(n *yaml.Node, key string) ([]member, error) {
	if err := d.enter(); err != nil {
		return nil, At(key, err)
	}
	defer func() { d.depth-- }()
	if n.Kind != yaml.MappingNode && !isNull(n) {
		return nil, At(key, errors.New("expected keys with values"))
	}
	var members []member
	var merged []*yaml.Node
	taken := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch name, value := resolve(pair[0]), resolve(pair[1]); {
		case name.ShortTag() != "!!merge":
			members, taken[name.Value] = append(members, member{name.Value, pair[0].Line, value}), true
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	d.values += len(members)
	for _, source := range merged {
		inherited, err := d.members(resolve(source), key)
		if err != nil {
			return nil, err
		}
		for _, m := range inherited {
			if !taken[m.name] {
				members, taken[m.name] = append(members, m), true
			}
		}
	}
	return members, nil
}
