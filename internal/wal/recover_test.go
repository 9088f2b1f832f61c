package wal

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTornWriteIsCut(t *testing.T) {
	tears := map[string]func(content []byte, at int) []byte{
		"the file ends early": func(content []byte, at int) []byte { return content[:at] },
		"the rest is zeros":   func(content []byte, at int) []byte { clear(content[at:]); return content },
		"one part is missing": func(content []byte, at int) []byte { content[at] ^= 0xff; return content },
	}
	for name, tear := range tears {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.append([]byte("acknowledged"))
			for offset := 0; offset < headerSize+20; offset += 3 {
				start, path := int(f.end), f.active().file.Name()
				f.term++ // so that the write has a second record, which may outlive the first
				delete(f.live, f.append(filler('t', 20))[0])
				f.close()
				f.edit(path, func(content []byte) []byte { return tear(content, start+offset) })
				f.must(f.open())
				if f.must(f.verify()); f.last != 1 {
					t.Fatalf("torn at +%d: the log ends at %d, want 1", offset, f.last)
				}
			}
		})
	}
}

// busyStore leaves every kind of file behind, closed cleanly.
func busyStore(t *testing.T) *fixture {
	t.Helper()
	f := newFixture(t)
	for i := range 150 {
		if refs := f.append(filler(byte(i), 1500)); i < 60 && i%10 != 0 {
			delete(f.live, refs[0])
		}
		if i == 100 {
			f.checkpoint()
		}
	}
	f.must(f.Confirm())
	f.close()
	return f
}

// readAll does what a restart and a full drain would.
func (f *fixture) readAll() error {
	if err := f.open(); err != nil {
		return err
	}
	defer f.close()
	cut, _, err := f.LoadCheckpoint()
	if err != nil {
		return err
	}
	if _, err := f.Entries(cut+1, f.last+1, math.MaxUint64); err != nil {
		return err
	}
	return f.verify()
}

func TestAFlippedBitIsNamedOrHarmless(t *testing.T) {
	f, random := busyStore(t), rand.New(rand.NewPCG(1, 0))
	paths := slices.Concat(f.files("*"+logSuffix), f.files("*"+keptSuffix), f.files("*"+checkpointSuffix))
	originals := map[string][]byte{}
	for _, path := range append(paths, filepath.Join(f.disk.dir, metaName)) {
		var err error
		originals[path], err = os.ReadFile(path)
		f.must(err)
	}
	for _, path := range paths {
		named := 0
		for range 25 {
			at := random.IntN(len(originals[path]))
			f.edit(path, func(content []byte) []byte { content[at] ^= 1 << random.IntN(8); return content })
			if err := f.readAll(); err != nil {
				if damage, ok := errors.AsType[*DamageError](err); !ok || damage.File != path {
					t.Fatalf("a flip at %d of %s: %v", at, path, err)
				}
				named++
			}
			for path, content := range originals {
				f.must(os.WriteFile(path, content, 0o600))
			}
		}
		if named == 0 {
			t.Errorf("no flip in %s was noticed", path)
		}
	}
}

func TestDamageToTheLastEntryIsNotTakenForATear(t *testing.T) {
	f := newFixture(t)
	f.append([]byte("acknowledged"))
	f.must(f.Confirm())
	path := f.active().file.Name()
	f.close()
	f.edit(path, func(content []byte) []byte { content[headerSize+6] ^= 1; return content })
	if damage, ok := errors.AsType[*DamageError](f.open()); !ok || damage.File != path || damage.Offset != 0 {
		t.Errorf("got %v, want damage at the start of %s", damage, path)
	}
}

func TestMissingFilesAreNamedAndNothingIsDeleted(t *testing.T) {
	for _, pattern := range []string{metaName, "*" + logSuffix, "*" + keptSuffix, "*" + checkpointSuffix} {
		t.Run(pattern, func(t *testing.T) {
			f := busyStore(t)
			lost := f.files(pattern)[0]
			f.must(os.Remove(lost))
			before := f.files("0*")
			if err := f.readAll(); err == nil || !strings.Contains(err.Error(), lost) {
				t.Errorf("got %v, want an error that names %s", err, lost)
			}
			if after := f.files("0*"); !slices.Equal(before, after) {
				t.Errorf("files went from %v to %v", before, after)
			}
		})
	}
}

func TestAnOlderManifestIsRefused(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(f.disk.dir, metaName)
	old, err := os.ReadFile(path)
	f.must(err)
	for range 50 {
		f.append(filler('m', 2000))
	}
	f.close()
	f.must(os.WriteFile(path, old, 0o600))
	if _, ok := errors.AsType[*DamageError](f.open()); !ok {
		t.Error("the store opened without its newest segment")
	}
}

func TestStraysOfACrashAreRemoved(t *testing.T) {
	f := busyStore(t)
	strays := map[string]string{"000000000000.log": "replaced", "000000000098.log": "", "000000000099.kept": "half", "00000000000000000150.checkpoint": "half"}
	for name, content := range strays {
		f.must(os.WriteFile(filepath.Join(f.disk.dir, name), []byte(content), 0o600))
	}
	f.must(os.WriteFile(filepath.Join(f.disk.dir, "notes.log"), []byte("not ours"), 0o600))
	f.must(f.readAll())
	for name := range strays {
		if len(f.files(name)) > 0 {
			t.Errorf("%s is still there", name)
		}
	}
	if len(f.files("notes.log")) == 0 {
		t.Error("someone else's file was deleted")
	}
}
