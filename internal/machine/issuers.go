package machine

import (
	"reflect"

	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Issuers returns the identity providers that the namespace trusts. They are
// never changed in place.
func (m *Machine) Issuers() []role.Issuer { return m.issuers }

// declareIssuers replaces them, and notes who loses the right to send.
func (m *Machine) declareIssuers(issuers []role.Issuer) {
	if reflect.DeepEqual(issuers, m.issuers) {
		return
	}
	for fingerprint := range role.Senders(m.issuers) {
		m.revoked.Put(sorted.String(fingerprint), revocation{m.now, m.quiet})
	}
	for fingerprint := range role.Senders(issuers) {
		m.revoked.Delete(sorted.String(fingerprint))
	}
	m.issuers = issuers
	m.version++
}
