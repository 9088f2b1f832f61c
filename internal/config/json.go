package config

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"
)

// parseJSON gives JSON the shape of YAML, so that one decoder serves both.
func parseJSON(text []byte) (*yaml.Node, error) {
	text = append(text, '\n') // a comment on the last line needs one
	root, err := hujson.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	if !utf8.Valid(text) {
		return nil, errors.New("the text is not UTF-8; save it as UTF-8")
	}
	line, offset := 1, 0
	var convert func(hujson.Value) *yaml.Node
	convert = func(value hujson.Value) *yaml.Node {
		line += bytes.Count(text[offset:value.StartOffset], []byte{'\n'})
		offset = value.StartOffset
		node := &yaml.Node{Line: line}
		switch v := value.Value.(type) {
		case *hujson.Object:
			node.Kind = yaml.MappingNode
			for _, member := range v.Members {
				node.Content = append(node.Content, convert(member.Name), convert(member.Value))
			}
		case *hujson.Array:
			node.Kind = yaml.SequenceNode
			for _, element := range v.Elements {
				node.Content = append(node.Content, convert(element))
			}
		case hujson.Literal:
			node.Kind, node.Value = yaml.ScalarNode, v.String()
			if v.Kind() == '"' {
				node.Tag = "!!str"
			}
		}
		return node
	}
	return convert(root), nil
}
