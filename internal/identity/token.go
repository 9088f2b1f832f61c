package identity

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/twinbus/twinbus/internal/sas"
)

// maxToken has room for Entra ID's 200 groups several times over.
const maxToken = 64 << 10

// algorithms are those with a public key. With any other, whoever can verify a token can make one.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Token is what a JWT says. None of it counts until [Verifier.Verify] agrees.
type Token struct {
	Issuer, Subject string
	Audiences       []string
	Expires         time.Time
	Claims          map[string]any

	text   sas.Secret
	signed *jose.JSONWebSignature
}

// IsJWT tells a JWT, with or without "Bearer" before it, from a shared access signature.
func IsJWT(text sas.Secret) bool {
	bare, labelled := cutBearer(text)
	return labelled || strings.HasPrefix(bare, "ey") // how base64 starts a JSON object
}

func cutBearer(text sas.Secret) (bare string, labelled bool) {
	bare = strings.TrimSpace(string(text))
	if scheme, rest, _ := strings.Cut(bare, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(rest), true
	}
	return bare, false
}

// Peek reads a JWT without verifying it. Its errors never quote the token.
func Peek(text sas.Secret) (*Token, error) {
	bare, _ := cutBearer(text)
	if len(bare) > maxToken {
		return nil, fmt.Errorf("the bearer token has %d bytes, limit %d", len(bare), maxToken)
	}
	signed, err := jose.ParseSignedCompact(bare, algorithms)
	if err != nil {
		return nil, errors.New("the bearer token is not a JWT signed with RSA, ECDSA or Ed25519")
	}
	t := &Token{text: sas.Secret(bare), signed: signed}
	var standard jwt.Claims
	payload := signed.UnsafePayloadWithoutVerification()
	if json.Unmarshal(payload, &standard) != nil || json.Unmarshal(payload, &t.Claims) != nil || standard.Issuer == "" || standard.Expiry == nil {
		return nil, errors.New("the bearer token's claims are malformed, or lack iss or exp")
	}
	t.Issuer, t.Subject, t.Audiences, t.Expires = standard.Issuer, standard.Subject, standard.Audience, standard.Expiry.Time()
	return t, nil
}

// Holds reports whether a claim is this value, or a list that has it. Dots lead
// into objects, as in Keycloak's "realm_access.roles".
func (t *Token) Holds(claim, value string) bool {
	switch held := lookUp(t.Claims, claim).(type) {
	case string:
		isList := claim == "scope" || claim == "scp" // OAuth puts spaces between scopes
		return held == value || isList && slices.Contains(strings.Fields(held), value)
	case []any:
		return slices.Contains(held, any(value))
	}
	return false
}

// lookUp allows for names with dots of their own, such as URLs.
func lookUp(object map[string]any, path string) any {
	if value, found := object[path]; found {
		return value
	}
	for i := range len(path) {
		if path[i] != '.' {
			continue
		}
		if inner, isObject := object[path[:i]].(map[string]any); isObject {
			if value := lookUp(inner, path[i+1:]); value != nil {
				return value
			}
		}
	}
	return nil
}

// GroupsOmitted reports whether Entra ID left the groups out, as it does past 200.
func (t *Token) GroupsOmitted() bool {
	return lookUp(t.Claims, "_claim_names.groups") != nil || t.Claims["hasgroups"] == true
}
