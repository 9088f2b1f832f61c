package wal

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// maxEntrySize is far above the largest message with a full batch beside it,
// and keeps every position in a segment within 32 bits.
const maxEntrySize = 1 << 30

// slack is room for an entry's header and a hard state record.
const slack = 4 * headerSize

// Reserve makes sure that an entry of size bytes can be appended. It returns
// [ErrFull] if the disk lacks the room, and then the log is [Log.Full].
func (l *Log) Reserve(size int) error {
	if l.failed != nil {
		return l.failed
	}
	return l.space.check(l.prepare(size + headerSize))
}

// prepare seals the active segment if it is long enough, and allocates room in
// the next. Syncing into allocated room is faster, and cannot run out of space.
func (l *Log) prepare(size int) error {
	if size > maxEntrySize {
		return fmt.Errorf("a write of %d bytes exceeds the log's limit of %d", size, maxEntrySize)
	}
	if l.end >= l.segmentSize {
		if err := l.roll(); err != nil {
			return err
		}
	}
	return l.allocate(int64(size) + slack)
}

func (l *Log) allocate(size int64) error {
	if l.end+size <= l.allocated {
		return nil
	}
	file, upTo := l.active().file, l.end+size+l.space.ahead()
	if err := l.disk.Allocate(file, upTo); err != nil {
		// A failed allocation may keep what it got, which others now need.
		return errors.Join(err, file.Truncate(max(l.allocated, l.end)))
	}
	l.allocated = upTo
	return nil
}

// roll seals the active segment with its table, and starts another.
func (l *Log) roll() error {
	old := l.active()
	table := old.table()
	if err := l.allocate(int64(headerSize + len(table))); err != nil {
		return err
	}
	w := recordWriter{out: l.out, salt: old.Salt, start: l.end, end: l.end}
	l.out.Reset(io.NewOffsetWriter(old.file, l.end))
	w.write(header{kind: kindTable}, table)
	if err := l.flush(old); err != nil {
		return err
	}
	// Now, because a checkpoint may delete the segment as soon as it is sealed.
	l.allocated = w.end
	if err := old.file.Truncate(w.end); err != nil {
		return err
	}
	next, err := l.createSegment(l.last+1, false)
	if err != nil {
		return err
	}
	err = l.change(func(m *manifest) {
		old.TableAt = l.end
		m.Segments = append(slices.Clip(m.Segments), next)
	})
	if err != nil {
		l.failed = err
		return err
	}
	l.end, l.allocated, l.unconfirmed = 0, 0, false
	return nil
}
