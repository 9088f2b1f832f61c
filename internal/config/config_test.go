package config_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/twinbus/twinbus/internal/config"
)

type shop struct {
	Name   string         `yaml:"name"`
	Data   string         `yaml:"data" config:"path"`
	Open   *bool          `yaml:"open"`
	Wait   time.Duration  `yaml:"wait"`
	Host   netip.Addr     `yaml:"host"`
	Tills  []till         `yaml:"tills"`
	Labels map[string]any `yaml:"labels"`
}

type till struct {
	Name  string `yaml:"name" config:"required,shorthand"`
	Float int    `yaml:"float" config:"nonzero"`
}

func (s *shop) Check() error {
	for i, t := range s.Tills {
		if t.Float > 100 {
			return config.At(config.Item("tills", i), config.At("float", errors.New("too much")))
		}
	}
	return nil
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEveryWayOfSavingGivesTheSameResult(t *testing.T) {
	t.Setenv("SHOP", "x: [é] # ${OTHER}")
	const text = `name: ${SHOP} $${KEPT}
data: ./data
open: no
wait: PT1M30S
host: 127.0.0.1
tills:
  - &first {name: a, float: 010}
  - {<<: *first, name: b}
  - c
labels: {size: 3, code: "3"}
`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for name, saved := range map[string]string{
		"plain":            text,
		"BOM":              "\ufeff" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(text),
		"document marks":   "---\n" + text + "---\n",
	} {
		t.Run(name, func(t *testing.T) {
			path := write(t, "shop.yaml", saved)
			var got shop
			if err := config.Load(path, &got); err != nil {
				t.Fatal(err)
			}
			want := shop{
				Name: "x: [é] # ${OTHER} ${KEPT}", Data: filepath.Join(filepath.Dir(path), "data"),
				Open: new(false), Wait: 90 * time.Second, Host: netip.MustParseAddr("127.0.0.1"),
				Tills: []till{{"a", 10}, {"b", 10}, {"c", 0}}, Labels: map[string]any{"size": 3, "code": "3"},
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestErrorsNameTheFileLineAndKey(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	for _, tc := range []struct{ name, text, want string }{
		{"unknown key", "name: a\ntitle: b", "f.yaml:2: title: unknown key; the keys here are name, data,"},
		{"nested unknown key", "tills:\n- name: a\n  flot: 1", "f.yaml:3: tills[0].flot: unknown key"},
		{"key joined to its value", "tills: [{name:hunter2}]", "f.yaml:1: tills[0].name: unknown key; put a space"},
		{"repeated key", "name: a\n\nname: b", "f.yaml:3: name: this key is also on line 1"},
		{"missing key", "\ntills:\n- float: 1", "f.yaml:3: tills[0].name: this key is required"},
		{"empty item", "tills:\n- {}", "f.yaml:2: tills[0].name: this key is required"},
		{"no value", "tills:\ndata:", "f.yaml:2: data: this key has no value"},
		{"empty file", "\r\n", "f.yaml: the file is empty"},
		{"zero", "tills: [{name: a, float: 0}]", "f.yaml:1: tills[0].float: this cannot be zero"},
		{"bad number", "tills:\n- name: a\n  float: ${SECRET}", `f.yaml:3: tills[0].float: "${SECRET}" is not a whole number`},
		{"duration with no unit", "wait: 30", `f.yaml:1: wait: "30" is not a duration`},
		{"bad truth", "open: maybe", `f.yaml:1: open: "maybe" is not true or false`},
		{"unset variable", "\nname: ${NOT_SET_ANYWHERE}", "f.yaml:2: name: the environment variable NOT_SET_ANYWHERE is not set"},
		{"shell default", "name: ${A:-hunter2}", "f.yaml:1: name: write ${NAME}"},
		{"leading zero", "labels: {zip: 01234}", "f.yaml:1: labels.zip: this starts with a zero"},
		{"list for a value", "name: [a]", "f.yaml:1: name: expected a single value"},
		{"mapping for a list", "tills: {name: a}", "f.yaml:1: tills: expected a list"},
		{"not a mapping", "hunter2", "f.yaml:1: expected keys with values"},
		{"own check", "tills:\n- a\n- name: b\n  float: 101", "f.yaml:4: tills[1].float: too much"},
		{"secret with a star", "name: *hunter2", "f.yaml: not valid YAML: a value starts with *"},
		{"tab", "tills:\n\t- a", "f.yaml: not valid YAML: line 2"},
		{"two documents", "name: a\n---\nname: b", "f.yaml: line 2: a second document"},
		{"merge of itself", "tills: [&a {<<: *a}]", "f.yaml:1: tills[0]: the file unfolds past the limit"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			err := config.Parse("f.yaml", []byte(tc.text), new(shop))
			if err == nil || !strings.HasPrefix(err.Error(), tc.want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v, want %s...", err, tc.want)
			}
		})
	}
}

func TestForeignJSON(t *testing.T) {
	var got struct {
		Name       string
		Properties struct{ Count int }
	}
	file, err := config.ReadJSON(write(t, "c.json", "\ufeff"+`{ // a comment
	"NAME": "${KEPT} \ud83d\ude8c",
	"Count": 1, /* misplaced */
	"properties": {"count": "2",},
} // the end`), &got)
	if err != nil {
		t.Fatal(err)
	}
	if got.Name != "${KEPT} 🚌" || got.Properties.Count != 2 {
		t.Errorf("got %+v", got)
	}
	const want = "c.json:3: Count: unknown key, ignored; it belongs under Properties"
	if len(file.Warnings) != 1 || !strings.HasSuffix(file.Warnings[0].Error(), want) {
		t.Errorf("got warnings %v, want %s", file.Warnings, want)
	}
	if err := file.Locate(config.At("Properties.Count", errors.New("late"))); !strings.HasSuffix(err.Error(), "c.json:4: Properties.Count: late") {
		t.Errorf("a later error reads %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("name: a\ntills: [&a {name: b}, {<<: [*a]}]\nlabels: {a: 1.5}\nwait: P1D")
	f.Fuzz(func(t *testing.T, text string) {
		if err := config.Parse("f.yaml", []byte(text), new(shop)); err != nil && !strings.HasPrefix(err.Error(), "f.yaml:") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
