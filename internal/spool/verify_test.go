package spool_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/spool"
)

func TestDamagedFileIsAnErrorAndNoPanic(t *testing.T) {
	const sends = 40
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "spool.db")
	s, err := spool.Open(path, 1<<20)
	check(err)
	for range sends {
		_, err = s.Lane("orders").Append([][]byte{make([]byte, 1000)}, false, func(error) {})
		check(err)
	}
	check(s.Close())
	whole, err := os.ReadFile(path)
	check(err)

	refused, page := 0, os.Getpagesize()
	for at := 2 * page; at < len(whole); at += page { // past the two pages that say which commit is the last
		blanked := slices.Clone(whole)
		clear(blanked[at : at+page])
		for _, damaged := range [][]byte{blanked, whole[:at]} {
			check(os.WriteFile(path, damaged, 0o600))
			if s, err = spool.Open(path, 1<<20); err != nil {
				if refused++; !strings.Contains(err.Error(), path) {
					t.Errorf("the error does not name the file: %v", err)
				}
				continue
			}
			if usage, _ := s.Usage(); usage.Sends != sends {
				t.Errorf("with damage at %d it opened, and has %d sends", at, usage.Sends)
			}
			check(s.Close())
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}
