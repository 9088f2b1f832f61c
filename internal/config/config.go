// Package config reads the files that users write into Go structs, and says
// exactly where a mistake is.
//
// A field's key is its yaml tag (its json tag in a JSON file), or else its name.
// A config tag can add, with commas between them:
//
//	required   the key must be there
//	nonzero    if the key is there, its value cannot be zero or empty
//	path       a relative path starts at the file's folder
//	shorthand  a lone value, in place of the whole struct, goes to this field
//
// A [time.Duration] is written as 1m30s or as PT1M30S, and a list of one can be
// written as that one.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize has room for the largest namespace, written out at length.
const maxFileSize = 64 << 20

// File is a file that has been decoded. It remembers the line of each key.
type File struct {
	// Warnings name the keys that [ReadJSON] ignored.
	Warnings []error

	path  string
	lines map[string]int
}

// Load is [ReadYAML] for a caller that will have no later error to locate.
func Load(path string, into any) error {
	_, err := ReadYAML(path, into)
	return err
}

// Parse is [Load] for YAML that is already in memory.
func Parse(name string, data []byte, into any) error {
	_, err := yamlFormat.decode(name, data, into)
	return err
}

// ReadYAML fills a struct from a YAML file; fields whose keys are absent keep
// their values. An unknown key is an error. In a value, ${NAME} stands for an
// environment variable, and $${ for ${ itself. If the struct has a method
// Check() error, that has the last word; see [At].
func ReadYAML(path string, into any) (*File, error) { return yamlFormat.read(path, into) }

// ReadJSON is [ReadYAML] for a JSON file that was written for another program.
// It allows comments, trailing commas and keys in any case, only warns of
// unknown keys, and leaves ${NAME} alone.
func ReadJSON(path string, into any) (*File, error) { return jsonFormat.read(path, into) }

type format struct {
	tag     string
	parse   func([]byte) (*yaml.Node, error)
	foreign bool
}

var (
	yamlFormat = format{tag: "yaml", parse: parseYAML}
	jsonFormat = format{tag: "json", parse: parseJSON, foreign: true}
)

func (f format) read(path string, into any) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", path, maxFileSize>>20)
	}
	return f.decode(path, data, into)
}

func (f format) decode(path string, data []byte, into any) (*File, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, fmt.Errorf("%s: the file is empty", path)
	}
	root, err := f.parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	d := decoder{format: f, file: &File{path: path, lines: map[string]int{"": root.Line}}}
	err = d.value(root, reflect.ValueOf(into).Elem(), "", nil)
	if checker, ok := into.(interface{ Check() error }); ok && err == nil {
		err = At("", checker.Check())
	}
	if err != nil {
		return nil, d.file.Locate(err)
	}
	return d.file, nil
}

func parseYAML(text []byte) (*yaml.Node, error) {
	documents := yaml.NewDecoder(bytes.NewReader(text))
	root := &yaml.Node{Kind: yaml.MappingNode, Line: 1}
	for found := false; ; {
		var document yaml.Node
		err := documents.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"): // the error quotes the value, which may be a secret
			return nil, errors.New("not valid YAML: a value starts with *, and names no anchor; quote it if it is text")
		case err != nil:
			return nil, fmt.Errorf("not valid YAML: %s (indent with plain spaces, and quote a value that holds ${NAME} or a colon)",
				strings.TrimPrefix(err.Error(), "yaml: "))
		case isNull(document.Content[0]):
		case found:
			return nil, fmt.Errorf("line %d: a second document starts here; remove the ---", document.Line)
		default:
			root, found = document.Content[0], true
		}
	}
}
