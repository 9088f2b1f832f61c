package wal

import (
	"errors"
	"os"
	"runtime"
)

// Disk is the calls on which durability and free space depend.
type Disk interface {
	// Sync makes what was written to the file durable.
	Sync(file *os.File) error
	// SyncDir makes the names in a folder durable.
	SyncDir(dir string) error
	// Allocate grows the file to size bytes, if it is shorter.
	Allocate(file *os.File, size int64) error
	// Free is the room left on the disk that holds the file.
	Free(file *os.File) int64
}

// SystemDisk is the operating system's [Disk].
type SystemDisk struct{}

// SyncDir implements [Disk].
func (SystemDisk) SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a folder
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// extend is Allocate where the file system has nothing better.
func extend(file *os.File, size int64) error {
	info, err := file.Stat()
	if err != nil || info.Size() >= size {
		return err
	}
	return file.Truncate(size)
}
