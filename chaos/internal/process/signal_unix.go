//go:build unix

package process

import (
	"os"
	"syscall"
)

// detached keeps the terminal's Ctrl-C from a child, which its parent must stop in order.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func freeze(p *os.Process, frozen bool) error {
	if frozen {
		return p.Signal(syscall.SIGSTOP)
	}
	return p.Signal(syscall.SIGCONT)
}
