//go:build !unix

package process

import (
	"errors"
	"os"
	"syscall"
)

func detached() *syscall.SysProcAttr { return nil }

func freeze(*os.Process, bool) error {
	return errors.New("this system cannot freeze a process; use a blackhole fault")
}
