package config

import (
	"encoding"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/twinbus/twinbus/internal/entity"
)

// padded matches a postcode or an account number, which YAML would read as octal.
var padded = regexp.MustCompile(`^[-+]?0[0-9_]+$`)

func (d *decoder) scalar(n *yaml.Node, into reflect.Value, opts options) error {
	if n.Kind != yaml.ScalarNode {
		return errors.New("expected a single value")
	}
	if into.Kind() == reflect.Interface && n.ShortTag() != "!!str" {
		if padded.MatchString(n.Value) {
			return errors.New("this starts with a zero; quote it if it is text, and otherwise drop the zero")
		}
		return n.Decode(into.Addr().Interface())
	}
	text := n.Value
	if !d.foreign {
		var err error
		if text, err = expand(text); err != nil {
			return err
		}
	}
	if opts.has("path") && text != "" && !filepath.IsAbs(text) {
		text = filepath.Join(filepath.Dir(d.file.path), text)
	}
	if custom := textUnmarshaler(into); custom != nil {
		return custom.UnmarshalText([]byte(text))
	}
	// Quote the value as it was written: the environment holds secrets.
	if want, err := set(into, text); err != nil {
		return fmt.Errorf("%.40q is not %s", n.Value, want)
	}
	if opts.has("nonzero") && into.IsZero() {
		return errors.New("this cannot be zero or empty")
	}
	return nil
}

func textUnmarshaler(v reflect.Value) encoding.TextUnmarshaler {
	custom, _ := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
	return custom
}

// set parses text as the type of into, and says what that type wants.
func set(into reflect.Value, text string) (want string, err error) {
	trimmed := strings.TrimSpace(text)
	switch {
	case into.Type() == reflect.TypeFor[time.Duration]():
		span, err := parseDuration(trimmed)
		into.SetInt(int64(span))
		return "a duration such as 30s, 1h30m, PT5M or P14D", err
	case into.Kind() == reflect.Bool:
		var truth bool
		err := (&yaml.Node{Kind: yaml.ScalarNode, Value: trimmed}).Decode(&truth)
		into.SetBool(truth)
		return "true or false", err
	case into.CanInt():
		number, err := strconv.ParseInt(trimmed, 10, into.Type().Bits())
		into.SetInt(number)
		return "a whole number", err
	case into.CanUint():
		number, err := strconv.ParseUint(trimmed, 10, into.Type().Bits())
		into.SetUint(number)
		return "a whole number, 0 or more", err
	case into.CanFloat():
		number, err := strconv.ParseFloat(trimmed, into.Type().Bits())
		into.SetFloat(number)
		return "a number", err
	default:
		into.Set(reflect.ValueOf(text).Convert(into.Type()))
		return "text", nil
	}
}

func parseDuration(text string) (time.Duration, error) {
	if span, err := entity.ParseDuration(text); err == nil {
		return span.Std(), nil
	}
	return time.ParseDuration(text)
}

var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)\}|\$\{`)

// expand replaces each ${NAME}. It runs after parsing, so whatever a variable
// holds stays the text of one value.
func expand(text string) (string, error) {
	var err error
	expanded := reference.ReplaceAllStringFunc(text, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			err = errors.New("write ${NAME} for an environment variable, or $${ for ${ itself")
			return ""
		}
		name := match[2 : len(match)-1]
		value, isSet := os.LookupEnv(name)
		if !isSet {
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return value
	})
	return expanded, err
}
