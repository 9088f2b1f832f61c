package machine

import (
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/sorted"
)

// Key is one of the namespace's own keys.
type Key struct {
	sas.Key
	// Declared keys come from the config file, and change only there.
	Declared bool `json:"declared,omitempty"`
}

// revocation is when a secret lost the right to send, by both clocks.
type revocation struct{ at, quiet int64 }

// Keys returns the namespace's keys.
func (m *Machine) Keys() []sas.Key { return plain(m.keys) }

func plain(keys []Key) []sas.Key {
	out := make([]sas.Key, len(keys))
	for i, key := range keys {
		out[i] = key.Key
	}
	return out
}

func named(name string) func(Key) bool {
	return func(key Key) bool { return strings.EqualFold(key.Name, name) }
}

// declareKeys replaces the config file's keys. They win over others of the same name.
func (m *Machine) declareKeys(declared []sas.Key) {
	keys := slices.DeleteFunc(slices.Clone(m.keys), func(key Key) bool { return key.Declared })
	for i, key := range declared {
		keys = slices.Insert(slices.DeleteFunc(keys, named(key.Name)), i, Key{key, true})
	}
	m.setKeys(keys)
}

// putKey adds, replaces or, for a nil key, deletes the key called name.
func (m *Machine) putKey(name string, key *sas.Key) error {
	keys := slices.Clone(m.keys)
	switch i := slices.IndexFunc(keys, named(name)); {
	case i >= 0 && keys[i].Declared:
		return fault.BadArgument.Errorf("key %q comes from the broker's configuration; change it there", name)
	case i < 0 && key == nil:
		return fault.NotFound.Errorf("the namespace has no key %q", name)
	case i < 0:
		keys = append(keys, Key{Key: *key})
	case key == nil:
		keys = slices.Delete(keys, i, i+1)
	default:
		keys[i].Key = *key
	}
	if len(keys) > max(sas.MaxKeys, len(m.keys)) {
		return fault.QuotaExceeded.Errorf("the namespace has %d keys already, which is the limit", sas.MaxKeys)
	}
	m.setKeys(keys)
	return nil
}

func (m *Machine) setKeys(keys []Key) {
	if !slices.Equal(keys, m.keys) {
		m.noteRevocations("", m.Keys(), plain(keys))
		m.keys = keys
		m.version++
	}
}

// noteRevocations records which secrets of an entity, or of the namespace, lose
// the right to send as its keys change.
func (m *Machine) noteRevocations(path string, before, after []sas.Key) {
	eachSender := func(keys []sas.Key, do func(fingerprint sorted.String)) {
		for _, key := range keys {
			for _, secret := range key.Secrets() {
				if key.Rights&sas.Send != 0 {
					do(sorted.String(sas.Fingerprint(path, key.Name, secret)))
				}
			}
		}
	}
	eachSender(before, func(fingerprint sorted.String) { m.revoked.Put(fingerprint, revocation{m.now, m.quiet}) })
	eachSender(after, func(fingerprint sorted.String) { m.revoked.Delete(fingerprint) })
}

// checkRevoked refuses a send that a secondary admitted on a key which, unknown
// to it, had been revoked.
func (m *Machine) checkRevoked(e *Entity, admittedBy []byte, parkedAt int64) error {
	if len(admittedBy) == 0 {
		return nil
	}
	if r := m.revoked.Get(sorted.String(admittedBy)); r != nil && r.at < parkedAt {
		return fault.Revoked.Errorf("the key that parked this send for %q had lost the right to send at %s",
			e.Path, time.UnixMilli(r.at).UTC().Format(time.RFC3339))
	}
	return nil
}
