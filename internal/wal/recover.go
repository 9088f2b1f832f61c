package wal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// LocalID is the Raft id of the only voter in a new store.
const LocalID = 1

// recover brings the folder and the manifest into agreement.
func (l *Log) recover() error {
	found, err := l.meta.load(&l.state)
	if err != nil {
		return err
	}
	if err := l.openSegments(); err != nil {
		return err
	}
	strays, err := l.findStrays()
	if err != nil {
		return err
	}
	if found {
		if err := l.scanActive(); err != nil {
			return err
		}
	}
	// Only now, so that a damaged store is left as it was found.
	for _, path := range strays {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if !found {
		return l.create()
	}
	return nil
}

func (l *Log) create() error {
	first, err := l.createSegment(1, false)
	if err != nil {
		return err
	}
	if err := l.disk.SyncDir(filepath.Dir(l.dir)); err != nil {
		return errors.Join(err, first.remove())
	}
	return l.change(func(m *manifest) {
		m.Identity, m.Voters, m.Segments = randomNumber(), []uint64{LocalID}, []*segment{first}
	})
}

func (l *Log) openSegments() (err error) {
	for i, s := range l.state.Segments {
		if s.file, err = os.OpenFile(filepath.Join(l.dir, s.name()), os.O_RDWR, 0); err != nil {
			return fmt.Errorf("open a segment of the log: %w", err)
		}
		if i+1 < len(l.state.Segments) {
			if err := s.loadTable(); err != nil {
				return err
			}
			s.forget(l.state.Segments[i+1].First)
		}
	}
	return nil
}

// findStrays lists our files that the manifest does not name. A segment is
// named before it is written to, so a newer one with content proves that the
// manifest is lost or stale.
func (l *Log) findStrays() (strays []string, err error) {
	files, err := os.ReadDir(l.dir)
	if err != nil {
		return nil, err
	}
	current := map[string]bool{l.state.Checkpoint.name(): true}
	var active string
	for _, s := range l.state.Segments {
		active = s.name()
		current[active] = true
	}
	for _, file := range files {
		name := file.Name()
		number, suffix := strings.TrimSuffix(name, filepath.Ext(name)), filepath.Ext(name)
		if current[name] || strings.Trim(number, "0123456789") != "" ||
			!slices.Contains([]string{logSuffix, keptSuffix, checkpointSuffix}, suffix) {
			continue
		}
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		if info.Size() > 0 && (active == "" || suffix == logSuffix && name > active) {
			return nil, &DamageError{File: filepath.Join(l.dir, metaName), Cause: "it does not know of " + name}
		}
		strays = append(strays, filepath.Join(l.dir, name))
	}
	return strays, nil
}

// scanActive finds the end of the log.
func (l *Log) scanActive() error {
	s := l.active()
	content, err := os.ReadFile(s.file.Name())
	if err != nil {
		return err
	}
	l.last = s.First - 1
	for {
		h, data, intact := parseRecord(content[l.end:], s.Salt)
		if !intact || h.kind == kindTable { // a table here is from a roll that did not finish
			break
		}
		if err := l.replay(s, h, data); err != nil {
			return err
		}
		l.end += headerSize + int64(len(data))
	}
	if writtenAfter(content, l.end, s.Salt) {
		return s.damage(l.end, "a record fails its checksum, and later writes follow it")
	}
	if l.last < l.state.Checkpoint.Index {
		return s.damage(l.end, "the log ends before its checkpoint")
	}
	l.state.Raft.Commit = min(max(l.state.Raft.Commit, l.state.Checkpoint.Index), l.last)
	l.state.Terms = l.state.Terms[:l.state.termsThrough(l.last)]
	l.allocated = l.end
	if err := s.file.Truncate(l.end); err != nil {
		return err
	}
	// A killed process can leave whole records that were never synced.
	return l.disk.Sync(s.file)
}

func (l *Log) replay(s *segment, h header, data []byte) error {
	switch {
	case h.kind == kindHardState:
		if h.term >= l.state.Raft.Term {
			l.state.Raft = hardState{Term: h.term, Vote: little.Uint64(data), Commit: h.index}
		}
	case h.index > l.last+1 && len(s.extents) > 0: // the first may lie above First, if a later one replaced it
		return s.damage(l.end, fmt.Sprintf("entry %d follows entry %d", h.index, l.last))
	default:
		l.state.Terms = l.state.Terms[:l.state.termsThrough(h.index-1)]
		l.track(s, h.index, h.term, l.end+headerSize)
	}
	l.unconfirmed = true // the next write settles whether the last was torn
	return nil
}

// writtenAfter reports whether content holds a record from a write that began
// after position. Each write is synced before the next begins, so if there is
// one, a bad record at position was once whole: it is damaged, not torn.
func writtenAfter(content []byte, position int64, salt uint64) bool {
	mark := little.AppendUint64(nil, salt)
	for rest := content[position:]; ; rest = rest[1:] {
		i := bytes.Index(rest, mark)
		if i < 0 {
			return false
		}
		rest = rest[i:]
		if h, _, intact := parseRecord(rest, salt); intact && int64(h.start) > position {
			return true
		}
	}
}
