//go:build !linux

package wal

import (
	"math"
	"os"
)

// Sync implements [Disk].
func (SystemDisk) Sync(file *os.File) error { return file.Sync() }

// Allocate implements [Disk].
func (SystemDisk) Allocate(file *os.File, size int64) error { return extend(file, size) }

// Free implements [Disk]. It does not know, and leaves it to Allocate to tell.
func (SystemDisk) Free(*os.File) int64 { return math.MaxInt64 }
