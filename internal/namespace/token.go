package namespace

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// TokenInfo is what a paired sender learns when a broker accepts its token.
type TokenInfo struct {
	Namespace string
	// Partners are the namespaces for which the token may park.
	Partners       []string
	TransferQueues int
	Expires        time.Time
	Credentials    stream.Credentials
}

// AddToken verifies a shared access signature or a JWT for an audience, which
// is a URI or a path.
func (c *Caller) AddToken(audience string, text sas.Secret) (TokenInfo, error) {
	prove := c.proveSignature
	if identity.IsJWT(text) {
		prove = c.ns.proveIdentity
	}
	p, err := prove(entity.Fold(entity.PathOf(audience)), text)
	if err != nil {
		return TokenInfo{}, err
	}
	if !time.Now().Before(p.expires) {
		return TokenInfo{}, fault.Unauthorized.Errorf("ExpiredToken: The token is expired. Expiration time: '%s'", p.expires.UTC().Format(time.RFC3339))
	}
	if err := c.add(p.scope, p.credentials, p.terms); err != nil {
		return TokenInfo{}, err
	}
	info := c.ns.tokenInfo(p.credentials)
	info.Expires, info.Credentials = p.expires, c.ns.nameCredentials(text, p)
	return info, nil
}

// AddParkingToken is [Caller.AddToken] for a sender that has come to park. Its
// credential may be one that this broker has had no chance to copy.
func (c *Caller) AddParkingToken(audience string, text sas.Secret) (TokenInfo, error) {
	info, err := c.AddToken(audience, text)
	if errors.As(err, new(unknownError)) {
		for _, partner := range c.ns.standby.Partners() {
			if !c.ns.standby.Confirmed(partner) {
				return info, c.ns.doubt(partner, err)
			}
		}
	}
	return info, err
}

// unknownError refuses a token that another catalog might accept.
type unknownError struct{ error }

func (e unknownError) Unwrap() error { return e.error }

// proof is what a token has shown.
type proof struct {
	scope       string
	credentials []credential
	terms
}

// narrow turns proof for one of an entity's doors into proof for that entity alone.
func (p *proof) narrow(path string, withheld sas.Rights) {
	p.scope, p.alone, p.withheld = path, true, p.withheld|withheld
}

func (c *Caller) proveSignature(path string, text sas.Secret) (proof, error) {
	token, err := sas.ParseToken(text)
	if err != nil {
		return proof{}, unauthorized("%v", err)
	}
	p := proof{scope: c.scopeOf(token.Resource), terms: terms{expires: token.Expires, withheld: token.Withheld}}
	if strings.HasPrefix(token.Resource, "http") && c.ns.isRESTPath(p.scope, path) {
		p.narrow(path, sas.Manage)
	}
	// A token for the management node can schedule any message, so it may as well
	// send: it is all that a gateway has, from some SDKs, to schedule in a stream.
	if path != "" && p.scope == path+"/$management" {
		p.narrow(path, sas.Manage|sas.Listen)
	}
	if !entity.Covers(p.scope, path) {
		return p, unauthorized("The token is for %.300q, and does not cover %.300q", p.scope, path)
	}
	p.credentials = c.ns.prove(token.KeyName, token.SignedWith, func(keyring) []string {
		return slices.DeleteFunc(slices.Collect(ancestry(path)), func(owner string) bool { return !owns(owner, path) })
	})
	if len(p.credentials) == 0 {
		return p, unknownError{unauthorized("The token has an invalid signature, or there is no key %.300q for %.300q", token.KeyName, path)}
	}
	return p, nil
}

// isRESTPath reports whether a scope is where the REST API serves an entity, and
// not itself an entity's name. Much code in the wild signs a request's whole URL.
func (n *Namespace) isRESTPath(scope, path string) bool {
	if rest, beneath := strings.CutPrefix(scope, path); !beneath || rest != "/messages" && rest != "/messages/head" {
		return false
	}
	for _, ring := range n.keyrings {
		if _, exists := ring.keysOf(scope); exists {
			return false
		}
	}
	return true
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
