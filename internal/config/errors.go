package config

import (
	"errors"
	"fmt"
	"strings"
)

// keyError is a fault in one key's value.
type keyError struct {
	key string
	err error
}

func (e *keyError) Error() string {
	if e.key == "" {
		return e.err.Error()
	}
	return e.key + ": " + e.err.Error()
}

func (e *keyError) Unwrap() error { return e.err }

// At blames err on a key such as "keys[0].rights", and returns nil for nil.
// Calls nest: the outer key leads to the inner one.
func At(key string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := err.(*keyError); ok { //nolint:errorlint // a wrapped one has been put into words already
		return &keyError{Join(key, inner.key), inner.err}
	}
	return &keyError{key, err}
}

// Join makes the key of something inside parent.
func Join(parent, child string) string {
	if parent == "" || child == "" || child[0] == '[' {
		return parent + child
	}
	return parent + "." + child
}

// Item makes the key of a list's i'th item.
func Item(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

// Locate puts the file and line in front of an error from [At]; an absent key
// gets the line of what should hold it. Other errors, and all errors if the
// file is nil, come back as they are.
func (f *File) Locate(err error) error {
	blamed, ok := errors.AsType[*keyError](err)
	if _, done := errors.AsType[locatedError](err); f == nil || !ok || done {
		return err
	}
	key := blamed.key
	for key != "" && f.lines[key] == 0 {
		key = key[:max(strings.LastIndexAny(key, ".["), 0)]
	}
	return locatedError{fmt.Errorf("%s:%d: %w", f.path, f.lines[key], err)}
}

// locatedError keeps a file that names another from claiming that one's errors.
type locatedError struct{ error }

func (e locatedError) Unwrap() error { return e.error }
