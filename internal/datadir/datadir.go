// Package datadir guards a broker's data folder and keeps the small files in it.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gofrs/flock"

	"github.com/twinbus/twinbus/internal/sas"
)

// The names of what a data folder holds.
const (
	Namespace = "namespace"
	Secondary = "secondary"
	Declared  = "declared.json"
	// CA is the certificate that clients trust when the broker makes its own.
	CA = "ca.pem"

	lockFile      = "lock"
	rootKeyFile   = "root.key"
	addressesFile = "addresses.json"
)

// Dir is the path of a data folder. Only the holder of its lock may write to it.
type Dir string

// Path is the path of a file in the folder.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Lock makes the folder if need be, and claims it until the result is closed or
// the process ends.
func (d Dir) Lock() (io.Closer, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	lock := flock.New(d.Path(lockFile))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("the data folder %s is in use by another broker; stop that one, or choose another folder", d)
	}
	return lock, nil
}

// Write replaces a file durably, whole or not at all. Only its owner can read it.
func (d Dir) Write(name string, content []byte) error {
	draft := d.Path(name + ".new")
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	if err := os.Rename(draft, d.Path(name)); err != nil || runtime.GOOS == "windows" { // which cannot sync a folder
		return err
	}
	folder, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// WriteJSON is [Dir.Write] for a value. It leaves an equal file alone, so that
// a broker can restart on a full disk.
func (d Dir) WriteJSON(name string, value any) error {
	content, err := json.Marshal(value)
	if old, _ := os.ReadFile(d.Path(name)); err != nil || string(old) == string(content) {
		return err
	}
	return d.Write(name, content)
}

// ReadJSON undoes [Dir.WriteJSON]. With no such file, it leaves value as it is.
func (d Dir) ReadJSON(name string, value any) error {
	content, err := os.ReadFile(d.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(content, value); err != nil {
		return fmt.Errorf("%s is damaged; delete it, and the broker will write it again: %w", d.Path(name), err)
	}
	return nil
}

// RootKey reads the key of a broker that is configured with none.
func (d Dir) RootKey() (sas.Key, error) {
	content, err := os.ReadFile(d.Path(rootKeyFile))
	if err != nil {
		return sas.Key{}, err
	}
	key := sas.Key{Name: sas.RootKeyName, Primary: sas.Secret(strings.TrimSpace(string(content))), Rights: sas.AllRights}
	if err := key.Check(); err != nil {
		return sas.Key{}, fmt.Errorf("%s: %w; delete the file to get a new key", d.Path(rootKeyFile), err)
	}
	return key, nil
}

// EnsureRootKey is [Dir.RootKey], making a random key the first time.
func (d Dir) EnsureRootKey() (sas.Key, error) {
	if key, err := d.RootKey(); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := d.Write(rootKeyFile, []byte(sas.NewSecret()+"\n")); err != nil {
		return sas.Key{}, err
	}
	return d.RootKey()
}

// Addresses say where the folder's broker listened when it last started, for
// tools on the same machine.
type Addresses struct {
	// Listen is the first listener, as an address that can be dialled.
	Listen string `json:"listen"`
	// Plain is true if that listener can be used without TLS.
	Plain bool   `json:"plain"`
	Ops   string `json:"ops,omitempty"`
}

// Addresses are zero if no broker has started in the folder.
func (d Dir) Addresses() (a Addresses, err error) {
	err = d.ReadJSON(addressesFile, &a)
	return a, err
}

// SetAddresses records where the broker listens.
func (d Dir) SetAddresses(a Addresses) error { return d.WriteJSON(addressesFile, a) }
