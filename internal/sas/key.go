// Package sas implements shared access signatures: keys, the tokens that they
// sign, and the connection strings that carry either.
package sas

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"strings"
)

// RootKeyName is the name that Service Bus gives a namespace's first key.
const RootKeyName = "RootManageSharedAccessKey"

// MaxKeys is the most keys on one namespace, queue or topic.
const MaxKeys = 12

const maxKeyLength = 256

// Rights is a set of rights.
type Rights uint8

// The rights. A key with Manage also holds the other two.
const (
	Manage Rights = 1 << iota
	Send
	Listen

	AllRights = Manage | Send | Listen
)

var rightNames = []string{"Manage", "Send", "Listen"}

// ParseRight reads the name of one right, in any case.
func ParseRight(name string) (Rights, error) {
	for i, known := range rightNames {
		if strings.EqualFold(name, known) {
			return 1 << i, nil
		}
	}
	return 0, fmt.Errorf("%q is not a right; use manage, send or listen", name)
}

// ParseRights reads a list of rights, in which Manage stands for all.
func ParseRights(names []string) (rights Rights, err error) {
	for _, name := range names {
		right, err := ParseRight(name)
		if err != nil {
			return 0, err
		}
		if rights |= right; right == Manage {
			rights = AllRights
		}
	}
	return rights, nil
}

// Names lists the rights as Service Bus spells them.
func (r Rights) Names() (names []string) {
	for i, name := range rightNames {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (r Rights) String() string { return strings.Join(r.Names(), ", ") }

// Secret is a key or a token. It prints as a placeholder, so that it cannot
// slip into a log or an error.
type Secret string

// NewSecret returns 256 random bits, in the form of Service Bus's own keys.
func NewSecret() Secret {
	var bits [32]byte
	_, _ = rand.Read(bits[:]) // documented never to fail
	return Secret(base64.StdEncoding.EncodeToString(bits[:]))
}

func (Secret) String() string { return "(secret)" }

// GoString hides the secret from %#v too.
func (s Secret) GoString() string { return s.String() }

// LogValue hides the secret from a JSON log, which ignores String.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// Equal compares in constant time.
func (s Secret) Equal(other Secret) bool {
	return subtle.ConstantTimeCompare([]byte(s), []byte(other)) == 1
}

// Key is an authorization rule. Either secret proves it, so that one can be
// replaced while clients use the other.
type Key struct {
	Name      string `json:"name"`
	Primary   Secret `json:"primary"`
	Secondary Secret `json:"secondary,omitempty"`
	Rights    Rights `json:"rights"`
}

// LogValue logs the key by its name alone.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.Name) }

// Secrets lists the secrets that are set.
func (k Key) Secrets() []Secret {
	if k.Secondary == "" {
		return []Secret{k.Primary}
	}
	return []Secret{k.Primary, k.Secondary}
}

// Check reports what is wrong with the key, if anything.
func (k Key) Check() error {
	var err error
	switch {
	case k.Name == "" || len(k.Name) > maxKeyLength || strings.ContainsAny(k.Name, ";&= "):
		err = fmt.Errorf("its name must be 1 to %d characters, without spaces, ';', '&' or '='", maxKeyLength)
	case k.Primary == "":
		err = errors.New("its secret is empty")
	case max(len(k.Primary), len(k.Secondary)) > maxKeyLength:
		err = fmt.Errorf("its secret is longer than %d characters", maxKeyLength)
	case strings.Contains(string(k.Primary+k.Secondary), ";"):
		err = errors.New("its secret holds a ';', which a connection string cannot carry")
	case k.Rights == 0:
		err = errors.New("it has no rights")
	case k.Rights&Manage != 0 && k.Rights != AllRights:
		err = errors.New("a key with the manage right must also have send and listen")
	default:
		return nil
	}
	return fmt.Errorf("key %q: %w", k.Name, err)
}

// CheckKeys reports what is wrong with the keys of one namespace or entity.
func CheckKeys(keys []Key) error {
	if len(keys) > MaxKeys {
		return fmt.Errorf("%d keys, limit %d", len(keys), MaxKeys)
	}
	for i, key := range keys {
		if err := key.Check(); err != nil {
			return err
		}
		for _, earlier := range keys[:i] {
			if strings.EqualFold(earlier.Name, key.Name) {
				return fmt.Errorf("two keys are named %q", key.Name)
			}
		}
	}
	return nil
}

// Fingerprint names one secret of the key called name on an entity (or on the
// namespace, for ""), without giving the secret away.
func Fingerprint(entity, name string, secret Secret) string {
	sum := sha256.Sum256([]byte(strings.ToLower(entity+"\n"+name+"\n") + string(secret)))
	return hex.EncodeToString(sum[:16])
}
