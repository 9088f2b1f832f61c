package namespace

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// nameCredentials names what a verified token has proved, in each namespace
// where it has. A name is the same in every region, and for every renewal.
func (n *Namespace) nameCredentials(text sas.Secret, p proof) stream.Credentials {
	proved := p.credentials
	holder := digest("key", proved[0].name, string(proved[0].secret))
	if token, err := identity.Peek(text); err == nil {
		holder = digest("identity", token.Issuer, token.Subject)
	}
	grounds := map[string][]string{}
	for _, c := range proved {
		namespace := cmp.Or(c.partner, n.name)
		grounds[namespace] = append(grounds[namespace], c.fingerprint)
	}
	names := stream.Credentials{}
	for namespace, fingerprints := range grounds {
		slices.Sort(fingerprints)
		if p.withheld&sas.Send != 0 { // or a gateway would send for it on another caller's token
			fingerprints = append(fingerprints, "cannot send")
		}
		names[strings.ToLower(namespace)] = stream.Credential{Holder: holder, Grounds: digest(fingerprints...)}
	}
	return names
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}
