package adminfront

import (
	"net/http"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// Service Bus calls a key an authorization rule.
const (
	keyElement = "AuthorizationRule"
	keyType    = "SharedAccessAuthorizationRule"
)

func findKey(keys []sas.Key, name string) (key sas.Key, found bool) {
	if i := slices.IndexFunc(keys, func(k sas.Key) bool { return strings.EqualFold(k.Name, name) }); i >= 0 {
		return keys[i], true
	}
	return sas.Key{}, false
}

func readKeys(list *element, current []sas.Key) (keys []sas.Key, err error) {
	for _, e := range list.all(keyElement) {
		key, err := readKey(e, e.word("KeyName"), current)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// readKey makes a secret for each that is empty. One that is left out stays as
// it is, if the key exists: changing a key's rights must not lock its users out.
func readKey(e *element, name string, current []sas.Key) (sas.Key, error) {
	old, exists := findKey(current, name)
	secret := func(element string, old sas.Secret) sas.Secret {
		switch {
		case e.word(element) != "":
			return sas.Secret(e.word(element))
		case exists && e.child(element) == nil:
			return old
		}
		return sas.NewSecret()
	}
	key := sas.Key{Name: name, Primary: secret("PrimaryKey", old.Primary), Secondary: secret("SecondaryKey", old.Secondary)}
	for _, named := range e.child("Rights").all("AccessRights") {
		right, err := sas.ParseRight(strings.TrimSpace(named.Text))
		if err != nil {
			return sas.Key{}, fault.BadArgument.Errorf("key %.80q: %.200v", name, err)
		}
		key.Rights |= right
	}
	return key, nil
}

func writeKeys(x *writer, keys []sas.Key) {
	for _, key := range keys {
		x.element(keyElement, func() { writeKey(x, key) }, "i:type", keyType)
	}
}

func writeKey(x *writer, key sas.Key) {
	x.leaf("ClaimType", "SharedAccessKey")
	x.leaf("ClaimValue", "None")
	x.element("Rights", func() {
		for _, right := range key.Rights.Names() {
			x.leaf("AccessRights", right)
		}
	})
	x.leaf("KeyName", key.Name)
	x.leaf("PrimaryKey", string(key.Primary))
	x.optional("SecondaryKey", string(key.Secondary))
}

// keyEntry dates a key by its namespace, as ATOM needs a date and keys have none.
func (c *call) keyEntry(key sas.Key) entry {
	created := c.namespace.CreatedAt()
	return entry{
		path: keysPath + "/" + key.Name, title: key.Name, published: created, updated: created,
		root: keyElement, content: func(x *writer) { writeKey(x, key) },
	}
}

func (c *call) listKeys() error {
	return sendPage(c, "AuthorizationRules", func(skip, top int) ([]sas.Key, error) {
		keys, err := c.operator.Keys()
		return keys[min(skip, len(keys)):min(skip+top, len(keys))], err
	}, c.keyEntry)
}

func (c *call) noSuchKey() error {
	return fault.NotFound.Errorf("the namespace has no key named %.300q", c.name)
}

func (c *call) getKey() error {
	keys, err := c.operator.Keys()
	if err != nil {
		return err
	}
	key, found := findKey(keys, c.name)
	if !found {
		return c.noSuchKey()
	}
	return c.sendEntry(http.StatusOK, c.keyEntry(key))
}

func (c *call) putKey() error {
	content, err := c.readContent()
	if err != nil {
		return err
	}
	if content.child(keyElement) == nil {
		return wrongContent("an " + keyElement)
	}
	key, err := c.storeKey(content.child(keyElement))
	if err != nil {
		return err
	}
	return c.sendEntry(c.putStatus(), c.keyEntry(key))
}

func (c *call) storeKey(e *element) (sas.Key, error) {
	c.keyChanges.Lock()
	defer c.keyChanges.Unlock()
	keys, err := c.operator.Keys()
	switch _, exists := findKey(keys, c.name); {
	case err != nil:
		return sas.Key{}, err
	case exists && !c.updates():
		return sas.Key{}, fault.AlreadyExists.Errorf("the namespace already has a key named %q; send If-Match: * to change it", c.name)
	case !exists && c.updates():
		return sas.Key{}, c.noSuchKey()
	}
	key, err := readKey(e, c.name, keys)
	if err != nil {
		return sas.Key{}, err
	}
	return key, c.operator.PutKey(c.r.Context(), key)
}

func (c *call) deleteKey() error {
	c.keyChanges.Lock()
	defer c.keyChanges.Unlock()
	return c.operator.DeleteKey(c.r.Context(), c.name)
}
