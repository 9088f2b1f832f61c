package stream

import "strings"

// TokenCredentials, in the answer to put-token, holds [Credentials] as text.
const TokenCredentials = "twinbus:credentials"

// Credential names what a broker found a token to prove. Tokens with equal
// credentials may share a stream.
type Credential struct {
	// Holder stands for a key's secret, or for an issuer's subject.
	Holder string
	// Grounds stands for the keys or role bindings that give the holder its rights.
	Grounds string
}

// Credentials are one token's, by the lower-case name of the namespace that knows it.
type Credentials map[string]Credential

func (c Credentials) String() string {
	var entries []string
	for namespace, credential := range c {
		entries = append(entries, namespace+":"+credential.Holder+":"+credential.Grounds)
	}
	return strings.Join(entries, ",")
}

// ParseCredentials reads what [Credentials.String] wrote, and skips anything else.
func ParseCredentials(text string) Credentials {
	c := Credentials{}
	for entry := range strings.SplitSeq(text, ",") {
		if parts := strings.Split(entry, ":"); len(parts) == 3 {
			c[parts[0]] = Credential{parts[1], parts[2]}
		}
	}
	return c
}
