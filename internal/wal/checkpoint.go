package wal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/twinbus/twinbus/internal/blob"
)

const checkpointSuffix = ".checkpoint"

// checkpoint is the manifest's line for the state machine's saved state. Index
// is 0 until there is one.
type checkpoint struct {
	Index uint64 `json:"index"`
	Size  int64  `json:"size"`
	CRC   uint32 `json:"crc"`
}

func (c checkpoint) name() string { return fmt.Sprintf("%020d%s", c.Index, checkpointSuffix) }

// LoadCheckpoint returns the saved state and the index of the last entry in it.
func (l *Log) LoadCheckpoint() (index uint64, state []byte, err error) {
	c := l.state.Checkpoint
	if c.Index == 0 {
		return 0, nil, nil
	}
	path := filepath.Join(l.dir, c.name())
	if state, err = os.ReadFile(path); err != nil {
		return 0, nil, fmt.Errorf("read the checkpoint: %w", err)
	}
	if blob.Checksum(0, state) != c.CRC {
		return 0, nil, &DamageError{File: path, Cause: "the checkpoint fails its checksum"}
	}
	return c.Index, state, nil
}

// Checkpoint saves the state machine as it stood after the entry at index, and
// then reclaims the space of every earlier blob that is not in live, which it
// reorders. That is safe because no later entry can bring a dead blob back. It
// may return [ErrFull], and can then be tried again.
func (l *Log) Checkpoint(index uint64, state []byte, live []blob.Ref) error {
	l.mu.RLock()
	old := l.state.Checkpoint
	l.mu.RUnlock()
	if index > old.Index {
		if err := l.replaceCheckpoint(old, index, state); err != nil {
			return err
		}
	}
	slices.SortFunc(live, blob.Ref.Compare)
	if err := l.reclaim(index, slices.Compact(live)); err != nil {
		return err
	}
	l.space.resize(int64(len(state)))
	return nil
}

func (l *Log) replaceCheckpoint(old checkpoint, index uint64, state []byte) error {
	next := checkpoint{Index: index, Size: int64(len(state)), CRC: blob.Checksum(0, state)}
	if err := l.space.withReserve(func() error { return l.writeFile(next.name(), state) }); err != nil {
		return err
	}
	err := l.change(func(m *manifest) {
		m.Checkpoint = next
		m.Terms = slices.Clone(m.Terms[m.termsThrough(index)-1:])
	})
	if err != nil || old.Index == 0 {
		return err
	}
	return os.Remove(filepath.Join(l.dir, old.name()))
}

func (l *Log) writeFile(name string, content []byte) error {
	file, err := os.OpenFile(filepath.Join(l.dir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = l.disk.Allocate(file, int64(len(content))); err == nil {
		_, err = file.Write(content)
	}
	if err == nil {
		err = l.disk.Sync(file)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return l.disk.SyncDir(l.dir)
}
