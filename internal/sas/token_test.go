package sas

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// signature follows the documented recipe, apart from the code under test.
func signature(secret, resource, expiry string) string {
	h := hmac.New(sha256.New, []byte(secret))
	h.Write([]byte(resource + "\n" + expiry))
	return base64.StdEncoding.EncodeToString(h.Sum(nil))
}

func TestTokensInEachSDKsStyle(t *testing.T) {
	const secret, expiry = "c2VjcmV0", "2000000000" // looks like base64, and must not be decoded
	lowerHex := strings.NewReplacer("+", "%2b", "/", "%2f", "=", "%3d").Replace
	for _, tc := range []struct {
		name, sr, resource string
		escape             func(string) string
	}{
		{"all in lower case", "amqps%3a%2f%2fhost%2forders", "amqps://host/orders", lowerHex},
		{"case kept", "sb%3A%2F%2Fhost%2FOrders", "sb://host/Orders", url.QueryEscape},
		{"nothing escaped", "sb://host/a", "sb://host/a", func(s string) string { return s }},
	} {
		sig := tc.escape(signature(secret, tc.sr, expiry))
		token, err := ParseToken(Secret("SharedAccessSignature skn=a+b%2Fc&se=" + expiry + "&sig=" + sig + "&sr=" + tc.sr))
		if err != nil || token.Resource != tc.resource || token.KeyName != "a+b/c" || token.Expires.Unix() != 2e9 {
			t.Errorf("%s: got %+v, %v", tc.name, token, err)
		}
		if !token.SignedWith(secret) || token.SignedWith("secret") {
			t.Errorf("%s: the signature is judged wrongly", tc.name)
		}
	}
}

func TestSignedTokensParse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringN(1, 20, -1)
		resource, name, secret := text.Draw(t, "resource"), rapid.StringMatching(`[a-z+%/é]{1,8}`).Draw(t, "name"), Secret(text.Draw(t, "secret"))
		token, err := ParseToken(Sign(resource, name, secret, time.Unix(2e9, 0)))
		if err != nil || token.Resource != resource || token.KeyName != name || !token.SignedWith(secret) {
			t.Fatalf("got %+v, %v", token, err)
		}
	})
}

func TestAChangedTokenLosesItsSignature(t *testing.T) {
	signed := string(Sign("sb://host/a", "k", "secret", time.Unix(2e9, 0)))
	for _, changed := range []string{
		strings.Replace(signed, "%2Fa&", "%2Fb&", 1), strings.Replace(signed, "se=2", "se=3", 1), signed + "&sr=sb://host/", signed + "&se=3000000000",
	} {
		if token, err := ParseToken(Secret(changed)); err != nil || token.SignedWith("secret") {
			t.Errorf("%s: signed %v, error %v", changed, token.SignedWith("secret"), err)
		}
	}
}

func TestBadTokensAreRefusedWithoutBeingQuoted(t *testing.T) {
	for text, want := range map[Secret]string{
		"Bearer PRIVATE": "does not start with",
		tokenPrefix + "sr=a&sig=PRIVATE=&se=soon&skn=k": "expiry (se)",
		tokenPrefix + "sr=%zz&sig=PRIVATE=&se=1&skn=k":  "resource (sr)",
		tokenPrefix + "sr=a&sig=PRIVATE=&se=1":          "key name (skn)",
		tokenPrefix + "sr=a&sig=PRIVATE!&se=1&skn=k":    "signature (sig)",
		tokenPrefix + "sr=a&se=1&skn=k":                 "signature (sig)",
	} {
		if _, err := ParseToken(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "PRIVATE") {
			t.Errorf("%s: got %v, want %s", string(text), err, want)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(string(Sign("sb://host/a", "k", "secret", time.Unix(2e9, 0))))
	f.Add(tokenPrefix + "sr=a&sig=AA==&se=9223372036854775807&skn=k")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(Secret(text))
		if year := token.Expires.UTC().Year(); err == nil && (token.KeyName == "" || token.Resource == "" || year > 9999 || token.SignedWith("other")) {
			t.Fatalf("accepted %+v", token)
		}
	})
}
