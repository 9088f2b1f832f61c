package primary

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/role"
)

const (
	maxIssuers    = 16
	maxRoles      = 4096
	reloadTimeout = 30 * time.Second
)

// Issuer is an OpenID Connect provider whose access tokens the broker accepts.
type Issuer struct {
	// Issuer is the tokens' "iss" claim, exactly.
	Issuer string `yaml:"issuer" config:"required"`
	// Audiences are the "aud" claims that mean this broker.
	Audiences []string `yaml:"audiences" config:"required"`
	// CA is a PEM file to trust for the provider, in place of the system's roots.
	CA    string `yaml:"ca" config:"path"`
	Roles []Role `yaml:"roles" config:"required"`
}

// Role gives rights to the tokens in which Claim is Value, or a list with Value in it.
type Role struct {
	// Role is "sender", "receiver" or "owner".
	Role string `yaml:"role" config:"required"`
	// Entity is a queue, topic or subscription. Without one, the role is on the whole namespace.
	Entity string `yaml:"entity" config:"nonzero"`
	// Claim is a name such as "oid", "groups" or "realm_access.roles".
	Claim string `yaml:"claim" config:"required"`
	Value string `yaml:"value" config:"required"`
}

// Reload takes the Keys and Identity of c in place of the broker's, and ignores
// the rest. Clients that relied on what has gone lose their links. If c is
// wrong, nothing changes.
func (b *Broker) Reload(c Config) error {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	c.Data = b.config.Data
	issuers, err := c.issuers()
	if err != nil {
		return c.file.Locate(err)
	}
	keys, err := c.keys(datadir.Dir.EnsureRootKey)
	if err != nil {
		return c.file.Locate(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
	defer cancel()
	if err := b.namespace.Declare(ctx, keys, issuers); err != nil {
		return err
	}
	connection, err := c.ConnectionString("")
	if err == nil {
		b.connection.Store(&connection)
	}
	return err
}

func (c *Config) issuers() (issuers []role.Issuer, err error) {
	if len(c.Identity) > maxIssuers {
		return nil, config.At("identity", fmt.Errorf("%d issuers, limit %d", len(c.Identity), maxIssuers))
	}
	for i, configured := range c.Identity {
		issuer, err := configured.convert()
		if role.Find(issuers, issuer.URL) != nil {
			err = config.At("issuer", fmt.Errorf("%q is listed twice", issuer.URL))
		}
		if err != nil {
			return nil, config.At(config.Item("identity", i), err)
		}
		issuers = append(issuers, issuer)
	}
	return issuers, nil
}

func (i Issuer) convert() (issuer role.Issuer, err error) {
	issuer = role.Issuer{URL: i.Issuer, Audiences: i.Audiences}
	if len(i.Audiences) == 0 || slices.Contains(i.Audiences, "") {
		return issuer, config.At("audiences", errors.New("name at least one, or a token for any other service would work here"))
	}
	if len(i.Roles) > maxRoles {
		return issuer, config.At("roles", fmt.Errorf("%d roles, limit %d; bind them to groups", len(i.Roles), maxRoles))
	}
	for n, r := range i.Roles {
		binding, err := r.convert()
		if err != nil {
			return issuer, config.At(config.Item("roles", n), err)
		}
		issuer.Bindings = append(issuer.Bindings, binding)
	}
	issuer.CA, err = readCA(i.CA)
	return issuer, cmp.Or(config.At("issuer", identity.CheckURL(i.Issuer)), config.At("ca", err))
}

// readCA keeps the text, which secondaries get with the catalog.
func readCA(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(text) {
		err = fmt.Errorf("%s holds no PEM certificate", path)
	}
	return string(text), err
}

func (r Role) convert() (role.Binding, error) {
	rights, err := role.Parse(r.Role)
	err = config.At("role", err)
	if r.Entity != "" {
		err = cmp.Or(err, config.At("entity", entity.CheckAny(r.Entity)))
	}
	if r.Claim == "" || r.Value == "" {
		err = cmp.Or(err, errors.New("a role needs a claim and a value, to say who has it"))
	}
	return role.Binding{Claim: r.Claim, Value: r.Value, Entity: r.Entity, Rights: rights}, err
}
