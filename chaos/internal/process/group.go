package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// KeeperCommand is the argument with which the executable must call [Keep].
const KeeperCommand = "drill-keeper"

const folderPrefix = "twinbus-drill-"

// Group is some servers, their folder, and the keeper: one more process, which
// clears the others away if the pipe from its parent ever closes.
type Group struct {
	// Dir is the scratch folder, and each server's working directory.
	Dir string

	executable string
	keeper     *exec.Cmd
	toKeeper   io.WriteCloser
	processes  []*Process
}

// NewGroup makes a scratch folder and starts its keeper.
func NewGroup(executable string) (*Group, error) {
	dir, err := os.MkdirTemp("", folderPrefix)
	if err != nil {
		return nil, fmt.Errorf("make a scratch folder: %w", err)
	}
	g := &Group{Dir: dir, executable: executable, keeper: exec.Command(executable, KeeperCommand, dir)}
	g.keeper.SysProcAttr = detached()
	if g.toKeeper, err = g.keeper.StdinPipe(); err == nil {
		err = g.keeper.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("run %s: %w", executable, err), os.Remove(dir))
	}
	return g, nil
}

// Add describes a server, which answers GET /health at the health address.
func (g *Group) Add(name, health string, args ...string) *Process {
	p := &Process{group: g, name: name, args: args, health: health}
	g.processes = append(g.processes, p)
	return p
}

// tellKeeper announces a process that has started or, negated, one that has ended.
func (g *Group) tellKeeper(pid int) { _, _ = fmt.Fprintln(g.toKeeper, pid) }

// Err reports the servers that have exited though nobody killed them.
func (g *Group) Err() (err error) {
	for _, p := range g.processes {
		err = errors.Join(err, p.Err())
	}
	return err
}

// SaveLogs copies each server's log into a folder.
func (g *Group) SaveLogs(dir string) error {
	err := os.MkdirAll(dir, 0o750)
	for _, p := range g.processes {
		if log, missing := os.ReadFile(p.logPath()); missing == nil {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, p.name+".log"), log, 0o600))
		}
	}
	return err
}

// Close kills the servers and removes the folder.
func (g *Group) Close() error {
	for _, p := range g.processes {
		p.Kill()
	}
	_ = g.toKeeper.Close()
	_ = g.keeper.Wait()
	return os.RemoveAll(g.Dir)
}

// Keep is the keeper's whole life. It follows the news from its parent until
// that ends, then kills what still runs and removes the folder.
func Keep(news io.Reader, dir string) (err error) {
	if !strings.HasPrefix(filepath.Base(dir), folderPrefix) {
		return fmt.Errorf("%s is not a drill's scratch folder", dir)
	}
	running := map[int]*os.Process{}
	for {
		var pid int
		if _, err := fmt.Fscanln(news, &pid); err != nil {
			break
		}
		if pid <= 0 {
			delete(running, -pid)
		} else if p, err := os.FindProcess(pid); err == nil {
			running[pid] = p
		}
	}
	for _, p := range running {
		_ = p.Kill()
	}
	// A dying server may still finish making a file.
	for range 100 {
		if err = os.RemoveAll(dir); err == nil {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	return err
}
