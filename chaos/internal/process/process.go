// Package process runs a drill's servers as child processes in a scratch
// folder, and sees that neither outlives the drill, even one that is killed.
package process

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

const startTimeout = 30 * time.Second

// Process is one server, which can be killed and started again.
type Process struct {
	group  *Group
	name   string
	args   []string
	health string

	mu      sync.Mutex
	running *run // nil unless it ought to be running
}

type run struct {
	*os.Process
	exited chan struct{}
}

// Start runs the server, and waits until it reports good health.
func (p *Process) Start(ctx context.Context) error {
	r, err := p.spawn()
	if err != nil {
		return fmt.Errorf("start the %s: %w", p.name, err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("it was not ready within %v", startTimeout))
	defer cancel()
	for !p.healthy(ctx) {
		select {
		case <-r.exited:
			return p.Err()
		case <-ctx.Done():
			return fmt.Errorf("start the %s: %w%s", p.name, context.Cause(ctx), p.lastWords())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

func (p *Process) spawn() (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		return nil, errors.New("it is running already")
	}
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(p.group.executable, p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.group.Dir, log, log
	cmd.SysProcAttr = detached()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	r := &run{cmd.Process, make(chan struct{})}
	p.running = r
	p.group.tellKeeper(r.Pid)
	go func() {
		defer close(r.exited)
		_ = cmd.Wait()
		p.group.tellKeeper(-r.Pid)
	}()
	return r, nil
}

func (p *Process) healthy(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.health+"/health", nil)
	if err != nil {
		return false
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Kill ends the server with no chance to tidy up, and waits until it has gone.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		_ = p.running.Kill() // fails only if it has gone already
		<-p.running.exited
		p.running = nil
	}
}

// Freeze stops the server in its tracks, with its sockets open, or thaws it.
func (p *Process) Freeze(frozen bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running == nil {
		return fmt.Errorf("the %s is not running", p.name)
	}
	return freeze(p.running.Process, frozen)
}

// Err reports a server that has exited though nobody killed it.
func (p *Process) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running == nil {
		return nil
	}
	select {
	case <-p.running.exited:
		return fmt.Errorf("the %s exited by itself%s", p.name, p.lastWords())
	default:
		return nil
	}
}

func (p *Process) logPath() string { return filepath.Join(p.group.Dir, p.name+".log") }

func (p *Process) lastWords() string {
	const most = 4 << 10
	log, _ := os.ReadFile(p.logPath())
	return "; its log ends:\n" + string(log[max(len(log)-most, 0):])
}

var handedOut sync.Map

// FreeAddress returns an unused loopback address. Its port is below those that
// systems give to outgoing connections, one of which could otherwise take it
// while its server is down.
func FreeAddress() (string, error) {
	const lowest, count = 12000, 20000
	err := errors.New("all have been used")
	for range 1000 {
		address := "127.0.0.1:" + strconv.Itoa(lowest+rand.IntN(count))
		if _, taken := handedOut.LoadOrStore(address, true); taken {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}
