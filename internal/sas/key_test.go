package sas

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
)

func TestCheckKeys(t *testing.T) {
	good := Key{Name: "a", Primary: NewSecret(), Rights: Send}
	if err := CheckKeys([]Key{good, {"b", "x", "y", AllRights}}); err != nil {
		t.Error(err)
	}
	for want, keys := range map[string][]Key{
		"its name must be":          {{"a b", "x", "", Send}},
		"its secret is empty":       {{"a", "", "y", Send}},
		"longer than 256":           {{"a", "x", Secret(strings.Repeat("y", 257)), Send}},
		"holds a ';'":               {{"a", "x;", "", Send}},
		"no rights":                 {{"a", "x", "", 0}},
		"also have send and listen": {{"a", "x", "", Manage | Send}},
		`two keys are named "A"`:    {good, {"A", "x", "", Send}},
		"13 keys, limit 12":         slices.Repeat([]Key{good}, 13),
	} {
		if err := CheckKeys(keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestRights(t *testing.T) {
	if right, err := ParseRight("LISTEN"); err != nil || (right|Manage).String() != "Manage, Listen" {
		t.Errorf("got %v, %v", right, err)
	}
	if _, err := ParseRight("read"); err == nil {
		t.Error("read was taken for a right")
	}
}

func TestSecretsDoNotPrint(t *testing.T) {
	key := Key{Name: "a", Primary: "PRIVATE"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s %q %v", key, key, key, key.Primary, key.Primary, Connection{Key: "PRIVATE"})
	for _, handler := range []slog.Handler{slog.NewTextHandler(&out, nil), slog.NewJSONHandler(&out, nil)} {
		slog.New(handler).Info("", "secret", key.Primary, "key", key, "connection", Connection{Key: "PRIVATE"})
	}
	if strings.Contains(out.String(), "PRIVATE") {
		t.Error(out.String())
	}
}

func TestFingerprints(t *testing.T) {
	want := Fingerprint("q", "k", "s")
	if Fingerprint("Q", "K", "s") != want {
		t.Error("the case of a name changes the fingerprint")
	}
	if slices.Contains([]string{Fingerprint("", "k", "s"), Fingerprint("q", "j", "s"), Fingerprint("q", "k", "S"), Fingerprint("qk", "", "s")}, want) {
		t.Error("two keys share a fingerprint")
	}
}
