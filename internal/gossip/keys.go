package gossip

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/memberlist"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/twinbus/twinbus/internal/config"
)

const (
	keySize      = 32
	howToMakeKey = `make a key with "twinbus router keygen"`
)

// NewKey returns a random key in the form that [Config] takes.
func NewKey() string {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // never fails
	return base64.StdEncoding.EncodeToString(key)
}

func decodeKeys(texts []string) (keys [][]byte, err error) {
	for i, text := range texts {
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
		if err != nil || len(key) != keySize {
			return nil, fmt.Errorf("key %d is not %d bytes in base64; %s", i+1, keySize, howToMakeKey)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// readKeys returns at least one key.
func (c *Config) readKeys() ([][]byte, error) {
	if c.KeyFile == "" {
		return decodeKeys(c.Keys)
	}
	var keys [][]byte
	content, err := os.ReadFile(c.KeyFile)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err == nil {
		keys, err = decodeKeys(strings.Fields(string(content)))
	}
	if err == nil && len(keys) == 0 {
		err = errors.New("the file holds no key; " + howToMakeKey)
	}
	return keys, config.At("key-file", err)
}

// reloadKeys keeps the keys in use while the file is unreadable, as it may be half written.
func (m *Member) reloadKeys() {
	keys, err := m.config.readKeys()
	if err == nil && !slices.EqualFunc(keys, m.keys, bytes.Equal) {
		m.keys, err = keys, install(m.keyring, keys)
		m.logger.Info("the gossip keys have changed", "keys", len(keys))
	}
	if err != nil && !m.keysFailing {
		m.logger.Warn("keeping the gossip keys in use", "error", err)
	}
	m.keysFailing = err != nil
}

func install(ring *memberlist.Keyring, keys [][]byte) (err error) {
	// RemoveKey edits in place a slice that packets are being decrypted with, unless the key is
	// last. So the keys to keep are brought to the front, and the others are taken off the end.
	for _, key := range slices.Backward(keys) {
		err = errors.Join(err, ring.AddKey(key), ring.UseKey(key))
	}
	for _, old := range slices.Backward(ring.GetKeys()) {
		if !slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, old) }) {
			err = errors.Join(err, ring.RemoveKey(old))
		}
	}
	return err
}
