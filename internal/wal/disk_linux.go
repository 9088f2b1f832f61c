package wal

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Sync implements [Disk].
func (SystemDisk) Sync(file *os.File) error {
	return os.NewSyscallError("fdatasync", uninterrupted(func() error { return unix.Fdatasync(int(file.Fd())) }))
}

// Allocate implements [Disk].
func (SystemDisk) Allocate(file *os.File, size int64) error {
	if size == 0 {
		return nil
	}
	err := uninterrupted(func() error { return unix.Fallocate(int(file.Fd()), 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return extend(file, size)
	}
	return os.NewSyscallError("fallocate", err)
}

// Free implements [Disk].
func (SystemDisk) Free(file *os.File) int64 {
	var fs unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &fs) != nil {
		return math.MaxInt64 // Allocate will tell
	}
	return int64(min(fs.Bavail*uint64(fs.Bsize), math.MaxInt64))
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
