package namespace

import (
	"net/netip"
	"slices"
	"strings"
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
	expires time.Time // zero for a key that was presented whole
}

type credential struct {
	partner     string // whose key it is; "" for this namespace's
	owner, name string
	secret      sas.Secret
	fingerprint string
}

func (g grant) expired(now time.Time) bool { return !g.expires.IsZero() && !now.Before(g.expires) }

// NewCaller returns a caller with no rights.
func (n *Namespace) NewCaller() *Caller { return &Caller{ns: n} }

// Operator returns a caller with every right, for code in this process.
func (n *Namespace) Operator() *Caller { return &Caller{ns: n, operator: true} }

// TokenInfo is what a paired sender learns when a broker accepts its token.
type TokenInfo struct {
	Namespace string
	// Partners are the namespaces for which the token may park.
	Partners       []string
	TransferQueues int
}

// unauthorized words a refusal as Service Bus does; its SDKs look for the sub-code.
func unauthorized(format string, args ...any) error {
	return fault.Unauthorized.Errorf("Unauthorized access. "+format+". SubCode=40100", args...)
}

// AddToken verifies a token for an audience, which is a URI or a path.
func (c *Caller) AddToken(audience string, text sas.Secret) (TokenInfo, error) {
	token, err := sas.ParseToken(text)
	if err != nil {
		return TokenInfo{}, unauthorized("%v", err)
	}
	path, scope := entity.Fold(entity.PathOf(audience)), c.scopeOf(token.Resource)
	if !entity.Covers(scope, path) {
		return TokenInfo{}, unauthorized("The token is for %.300q, and does not cover %.300q", scope, path)
	}
	proved := c.ns.prove(token.KeyName, token.SignedWith, func(keyring) []string {
		return slices.DeleteFunc(slices.Collect(ancestry(path)), func(owner string) bool { return !owns(owner, path) })
	})
	switch {
	case len(proved) == 0:
		return TokenInfo{}, unauthorized("The token has an invalid signature, or there is no key %.300q for %.300q", token.KeyName, path)
	case !time.Now().Before(token.Expires):
		return TokenInfo{}, fault.Unauthorized.Errorf("ExpiredToken: The token is expired. Expiration time: '%s'", token.Expires.UTC().Format(time.RFC3339))
	}
	if err := c.add(scope, proved, token.Expires); err != nil {
		return TokenInfo{}, err
	}
	return c.ns.tokenInfo(proved), nil
}

// scopeOf is the folded path that a token's resource covers. Without a scheme,
// "orders.v2" could be a host or an entity, and to take an entity for a host
// would widen its token to the whole namespace. So a host must be evident.
func (c *Caller) scopeOf(resource string) string {
	path := entity.Fold(entity.PathOf(resource))
	first, rest, _ := strings.Cut(path, "/")
	_, notIP := netip.ParseAddr(first)
	evident := strings.Contains(first, ":") || notIP == nil || first == "localhost" ||
		first == entity.Fold(c.Host) || c.ns.isHost != nil && c.ns.isHost(first)
	if strings.Contains(resource, "://") || !evident {
		return path
	}
	return rest
}

// AddKey verifies a key that is presented whole, as by SASL PLAIN.
func (c *Caller) AddKey(name string, secret sas.Secret) error {
	proved := c.ns.prove(name, secret.Equal, keyring.owners)
	if len(proved) == 0 {
		return unauthorized("There is no key %.300q with that secret", name)
	}
	return c.add("", proved, time.Time{})
}

// prove finds the keys of this name, among those of the given owners, that have
// a secret which passes the test.
func (n *Namespace) prove(name string, passes func(sas.Secret) bool, owners func(keyring) []string) (proved []credential) {
	for partner, ring := range n.keyrings {
		for _, owner := range owners(ring) {
			key, found := findKey(ring, owner, name)
			if i := slices.IndexFunc(key.Secrets(), passes); found && i >= 0 {
				secret := key.Secrets()[i]
				proved = append(proved, credential{partner, owner, key.Name, secret, sas.Fingerprint(owner, key.Name, secret)})
			}
		}
	}
	return proved
}

func (c *Caller) add(scope string, proved []credential, expires time.Time) error {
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
		grants = append(grants, grant{credential, expires})
	}
	c.grants[scope] = grants
	return nil
}

func (n *Namespace) tokenInfo(proved []credential) TokenInfo {
	if n.noStamps {
		return TokenInfo{}
	}
	info := TokenInfo{Namespace: n.name, TransferQueues: n.standby.TransferQueues()}
	for _, partner := range n.standby.Partners() {
		if slices.ContainsFunc(proved, func(c credential) bool {
			return c.partner == partner || c.partner == "" && c.owner == "" && n.rights(c)&sas.Manage != 0
		}) {
			info.Partners = append(info.Partners, partner)
		}
	}
	return info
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
