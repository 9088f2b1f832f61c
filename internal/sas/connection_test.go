package sas

import (
	"strings"
	"testing"
	"time"
)

func TestParseConnection(t *testing.T) {
	for _, tc := range []struct {
		text    string
		want    Connection
		address string
	}{
		{"Endpoint=sb://host/;SharedAccessKeyName=k;SharedAccessKey=a+b==", Connection{Host: "host", KeyName: "k", Key: "a+b=="}, "host:5671"},
		{
			" endpoint=sb://[::1]; SHAREDACCESSKEYNAME=k;SharedAccessKey=s;EntityPath=q;UseDevelopmentEmulator=True;Other=1;\r\n",
			Connection{Host: "[::1]", KeyName: "k", Key: "s", EntityPath: "q", Plain: true}, "[::1]:5672",
		},
		{"Endpoint=sb://host:1;SharedAccessSignature=Shared sr=a&se=1", Connection{Host: "host:1", Signature: "Shared sr=a&se=1"}, "host:1"},
	} {
		if got, err := ParseConnection(tc.text); err != nil || got != tc.want || got.Address() != tc.address {
			t.Errorf("%s: got %s at %s, %v", tc.text, got.Reveal(), got.Address(), err)
		}
	}
}

func TestBadConnectionStringsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"SharedAccessKeyName=k;SharedAccessKey=PRIVATE":        "has no Endpoint",
		"Endpoint=sb://host,SharedAccessKey=PRIVATE":           "needs SharedAccessKeyName",
		"Endpoint=host;SharedAccessKey=PRIVATE":                "must look like sb://host:port",
		"Endpoint=sb://host;SharedAccessKey=PRIVATE":           "needs SharedAccessKeyName",
		"Endpoint=sb://host;UseDevelopmentEmulator=yesPRIVATE": "must be true or false",
	} {
		if _, err := ParseConnection(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "PRIVATE") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestConnectionTokens(t *testing.T) {
	token, err := ParseToken(Connection{Host: "host", KeyName: "k", Key: "s"}.Token("q", time.Unix(5, 0)))
	if err != nil || token.Resource != "sb://host/q" || !token.SignedWith("s") {
		t.Errorf("got %+v, %v", token, err)
	}
	if got := (Connection{Signature: "ready"}).Token("q", time.Unix(5, 0)); got != "ready" {
		t.Errorf("got %s in place of the ready-made token", string(got))
	}
}

func FuzzParseConnection(f *testing.F) {
	f.Add("Endpoint=sb://host:1/;SharedAccessKeyName=k;SharedAccessKey=s;EntityPath=q;UseDevelopmentEmulator=true")
	f.Add("Endpoint=sb://[::1];SharedAccessSignature=SharedAccessSignature sr=a")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := ParseConnection(text)
		if err != nil {
			return
		}
		if again, err := ParseConnection(c.Reveal()); err != nil || again.Reveal() != c.Reveal() {
			t.Fatalf("%q came back as %q: %v", c.Reveal(), again.Reveal(), err)
		}
	})
}
