package namespace

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// maxScopes leaves room for a token on every entity and its management node.
const maxScopes = 4 * entity.MaxEntities

// Caller is a client, and the credentials that it has proved. It is safe for
// concurrent use.
type Caller struct {
	// Host, if set, is a name that the next tokens may use for this broker with no scheme or port.
	Host string

	ns       *Namespace
	operator bool

	transactionBytes atomic.Int64

	mu     sync.Mutex
	grants map[string][]grant // by the folded path that they cover
}

// grant is proof of one secret. It holds no rights itself: they are looked up
// at each check, so that a change to the key counts at once.
type grant struct {
	credential
	terms
}

// terms are the limits that a token puts on its credential. A key that was presented whole has none.
type terms struct {
	expires  time.Time
	withheld sas.Rights
	alone    bool // it covers nothing beneath its scope but the management node
}

type credential struct {
	partner     string // whose key it is; "" for this namespace's
	owner, name string
	secret      sas.Secret
	member      membership // in place of name and secret, for an identity
	fingerprint string
}

func (g grant) expired(now time.Time) bool { return !g.expires.IsZero() && !now.Before(g.expires) }

// NewCaller returns a caller with no rights.
func (n *Namespace) NewCaller() *Caller { return &Caller{ns: n} }

// Operator returns a caller with every right, for code in this process.
func (n *Namespace) Operator() *Caller { return &Caller{ns: n, operator: true} }

// unauthorized words a refusal as Service Bus does; its SDKs look for the sub-code.
func unauthorized(format string, args ...any) error {
	return fault.Unauthorized.Errorf("Unauthorized access. "+format+". SubCode=40100", args...)
}

// AddKey verifies a key that is presented whole, as by SASL PLAIN.
func (c *Caller) AddKey(name string, secret sas.Secret) error {
	proved := c.ns.prove(name, secret.Equal, keyring.owners)
	if len(proved) == 0 {
		return unauthorized("There is no key %.300q with that secret", name)
	}
	return c.add("", proved, terms{})
}

// prove finds the keys of this name, among those of the given owners, that have
// a secret which passes the test.
func (n *Namespace) prove(name string, passes func(sas.Secret) bool, owners func(keyring) []string) (proved []credential) {
	for partner, ring := range n.keyrings {
		for _, owner := range owners(ring) {
			key, found := findKey(ring, owner, name)
			if i := slices.IndexFunc(key.Secrets(), passes); found && i >= 0 {
				secret := key.Secrets()[i]
				proved = append(proved, credential{
					partner: partner, owner: owner, name: key.Name, secret: secret, fingerprint: sas.Fingerprint(owner, key.Name, secret),
				})
			}
		}
	}
	return proved
}

func (c *Caller) add(scope string, proved []credential, limits terms) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.grants == nil {
		c.grants = map[string][]grant{}
	}
	if c.grants[scope] == nil && len(c.grants) >= maxScopes {
		return fault.QuotaExceeded.Errorf("this connection has tokens for %d resources, which is the limit", maxScopes)
	}
	// A new slice, because checks read the old one without the lock.
	grants := slices.DeleteFunc(slices.Clone(c.grants[scope]), func(g grant) bool { return slices.Contains(proved, g.credential) })
	for _, credential := range proved {
		grants = append(grants, grant{credential, limits})
	}
	c.grants[scope] = grants
	return nil
}

// Authenticated reports whether the caller has proved any credential.
func (c *Caller) Authenticated() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.operator || c.grants != nil
}

// NextExpiry is when the next of the caller's tokens expires, or the zero time.
// Its links should be checked then. It also drops the tokens that have expired.
func (c *Caller) NextExpiry() (next time.Time) {
	now := time.Now()
	expired := func(g grant) bool { return g.expired(now) }
	c.mu.Lock()
	defer c.mu.Unlock()
	for scope, grants := range c.grants {
		if slices.ContainsFunc(grants, expired) {
			if c.grants[scope] = slices.DeleteFunc(slices.Clone(grants), expired); len(c.grants[scope]) == 0 {
				delete(c.grants, scope)
			}
		}
		for _, g := range c.grants[scope] {
			if !g.expires.IsZero() && (next.IsZero() || g.expires.Before(next)) {
				next = g.expires
			}
		}
	}
	return next
}
