package namespace

import (
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/sas"
)

// rights is what a credential may do now: nothing, if its secret has been replaced.
func (n *Namespace) rights(c credential) sas.Rights {
	if c.member.issuer != "" {
		return c.member.rights(n.keyring(c.partner))
	}
	if key, found := findKey(n.keyring(c.partner), c.owner, c.name); found && slices.Contains(key.Secrets(), c.secret) {
		return key.Rights
	}
	return 0
}

// find looks for a grant of a right on a path, by a key of this namespace (for
// partner "") or of a partner's.
func (c *Caller) find(partner, path string, right sas.Rights) (grant, bool) {
	if c.operator {
		return grant{}, true
	}
	path, now := entity.Fold(path), time.Now()
	for scope := range ancestry(path) {
		c.mu.Lock()
		grants := c.grants[scope]
		c.mu.Unlock()
		for _, g := range grants {
			if g.alone && strings.TrimSuffix(path, "/$management") != scope {
				continue
			}
			if g.partner == partner && !g.expired(now) && owns(g.owner, path) && c.ns.rights(g.credential)&^g.withheld&right != 0 {
				return g, true
			}
		}
	}
	return grant{}, false
}

// Credited reports whether any of the caller's credentials still works.
func (c *Caller) Credited() bool {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, grants := range c.grants {
		if slices.ContainsFunc(grants, func(g grant) bool { return !g.expired(now) && c.ns.rights(g.credential) != 0 }) {
			return true
		}
	}
	return c.operator
}

func lacking(right sas.Rights, path string) error {
	return unauthorized("'%v' claim(s) are required to perform this operation on %.300q", right, path)
}

// Can reports why the caller lacks a right on a path of this namespace, if it
// does. The path need not exist.
func (c *Caller) Can(path string, right sas.Rights) error {
	if _, found := c.find("", path, right); !found {
		return lacking(right, path)
	}
	return nil
}

// CanManageNamespace is [Caller.Can] for Manage on the whole namespace.
func (c *Caller) CanManageNamespace() error { return c.Can("", sas.Manage) }

// authorize checks a right at an address. A transfer queue holds the secret ids
// of streams, so reading one takes Manage, here or on the partner.
func (c *Caller) authorize(a entity.Address, right sas.Rights) error {
	partner, _, transfer := entity.SplitTransfer(a.Path)
	if !transfer {
		return c.Can(a.String(), right)
	}
	if _, found := c.find(c.ns.partnerNamed(partner), a.String(), sas.Manage); found {
		return nil
	}
	return c.Can(a.String(), sas.Manage)
}
