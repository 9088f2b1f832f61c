package sas

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	tokenPrefix = "SharedAccessSignature "
	// lastSecond, in the year 9999, keeps a far-off expiry from overflowing.
	lastSecond = 253402300799
	// rightsQuery ends a resource with the only rights that its token has, where the signature covers them.
	rightsQuery = "?rights="
)

// Token is a parsed shared access signature, not yet verified.
type Token struct {
	KeyName string
	// Resource is the URI that the token covers, with everything beneath it.
	Resource string
	Expires  time.Time
	// Withheld are the rights of its key that the token does not pass on.
	Withheld Rights

	// The signature covers these two byte for byte as the token spells them.
	resource, expiry string
	signature        []byte
}

// Sign makes a token for a resource URI.
func Sign(resource, keyName string, secret Secret, expires time.Time) Secret {
	resource = url.QueryEscape(resource)
	expiry := strconv.FormatInt(expires.Unix(), 10)
	signature := base64.StdEncoding.EncodeToString(mac(secret, resource, expiry))
	return Secret(fmt.Sprintf("%ssr=%s&sig=%s&se=%s&skn=%s",
		tokenPrefix, resource, url.QueryEscape(signature), expiry, url.PathEscape(keyName)))
}

// Limit returns a resource whose tokens have no rights but these, whatever key signs them.
func Limit(resource string, rights Rights) string {
	if rights == AllRights {
		return resource
	}
	return resource + rightsQuery + strings.Join(rights.Names(), ",")
}

// ParseToken reads a token. Its errors never quote the token.
func ParseToken(text Secret) (Token, error) {
	query, ok := strings.CutPrefix(strings.TrimSpace(string(text)), tokenPrefix)
	if !ok {
		return Token{}, fmt.Errorf("the token does not start with %q", tokenPrefix)
	}
	var t Token
	var signature, keyName string
	for field := range strings.SplitSeq(query, "&") {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "sr":
			t.resource = value
		case "se":
			t.expiry = value
		case "sig":
			signature = value
		case "skn":
			keyName = value
		}
	}
	seconds, err := strconv.ParseInt(t.expiry, 10, 64)
	if err != nil {
		return Token{}, errors.New("the token's expiry (se) is not a number of seconds")
	}
	t.Expires = time.Unix(min(max(seconds, 0), lastSecond), 0)
	if t.Resource, err = url.QueryUnescape(t.resource); err != nil || t.Resource == "" {
		return Token{}, errors.New("the token's resource (sr) is missing or badly escaped")
	}
	if _, names, limited := strings.Cut(t.Resource, rightsQuery); limited {
		rights, err := ParseRights(strings.Split(names, ","))
		if err != nil {
			return Token{}, errors.New("the token's resource (sr) names a right other than manage, send and listen")
		}
		t.Withheld = AllRights &^ rights
	}
	// PathUnescape, because some clients leave a '+' as it is.
	if t.KeyName, err = url.PathUnescape(keyName); err != nil || t.KeyName == "" {
		return Token{}, errors.New("the token's key name (skn) is missing or badly escaped")
	}
	if signature, err = url.PathUnescape(signature); err == nil {
		t.signature, err = base64.StdEncoding.DecodeString(signature)
	}
	if err != nil || len(t.signature) == 0 {
		return Token{}, errors.New("the token's signature (sig) is missing or not base64")
	}
	return t, nil
}

// SignedWith reports whether secret made the token's signature.
func (t Token) SignedWith(secret Secret) bool {
	return hmac.Equal(t.signature, mac(secret, t.resource, t.expiry))
}

func mac(secret Secret, resource, expiry string) []byte {
	h := hmac.New(sha256.New, []byte(secret))
	h.Write([]byte(resource + "\n" + expiry))
	return h.Sum(nil)
}
