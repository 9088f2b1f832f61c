//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/prometheus/procfs"

	"github.com/twinbus/twinbus/internal/load"
)

const user, queue = "bench", "bench"

// broker is a running server with one empty queue.
type broker struct {
	name   string
	target load.Target
	*process
}

func newBroker(name, port, password, address string) *broker {
	dial := func(ctx context.Context) (*amqp.Conn, error) {
		return amqp.Dial(ctx, "amqp://127.0.0.1:"+port, &amqp.ConnOptions{SASLType: amqp.SASLTypePlain(user, password)})
	}
	return &broker{name: name, target: load.Target{Dial: dial, Address: address}}
}

func startTwinbus(ctx context.Context, running *processes, binary, scratch string) (*broker, error) {
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	password, config := rand.Text(), filepath.Join(scratch, "twinbus.yaml")
	err = os.WriteFile(config, fmt.Appendf(nil, `listen: 127.0.0.1:%s
keys: [{name: %s, key: %s, rights: [send, listen]}]
entities: {queues: [{name: %s, max-size-mb: 8192}]}
`, ports[0], user, password, queue), 0o600)
	if err != nil {
		return nil, err
	}
	b := newBroker("Twinbus", ports[0], password, queue)
	if b.process, err = running.start(exec.Command(binary, "serve", "--config", config), scratch); err != nil {
		return nil, err
	}
	return b, b.awaitQueue(ctx)
}

// awaitQueue waits until a sender can attach.
func (b *broker) awaitQueue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		err := b.attach(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-b.exited:
		case <-ctx.Done():
		}
		log, _ := os.ReadFile(b.log)
		return fmt.Errorf("%s did not start: %w\n%s", b.name, err, log[max(len(log)-4000, 0):])
	}
}

func (b *broker) attach(ctx context.Context) error {
	conn, err := b.target.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err == nil {
		_, err = session.NewSender(ctx, b.target.Address, nil)
	}
	return err
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		held, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer held.Close() // not before the rest are chosen, so that they differ
		_, port, _ := net.SplitHostPort(held.Addr().String())
		ports = append(ports, port)
	}
	return ports, nil
}

type process struct {
	pid    int
	log    string
	exited chan struct{}
}

// cpu is the time that the process has used so far.
func (p *process) cpu() (time.Duration, error) {
	proc, err := procfs.NewProc(p.pid)
	if err != nil {
		return 0, fmt.Errorf("the broker has gone: %w", err)
	}
	stat, err := proc.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

type processes []*process

// start runs a command in a process group of its own, with its output in scratch.
func (all *processes) start(command *exec.Cmd, scratch string) (*process, error) {
	log, err := os.Create(filepath.Join(scratch, filepath.Base(command.Path)+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command.Stdout, command.Stderr = log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &process{command.Process.Pid, log.Name(), make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = command.Wait() // it ends by being killed
	}()
	*all = append(*all, p)
	return p, nil
}

func (all *processes) kill() {
	for _, p := range slices.Backward(*all) {
		select {
		case <-p.exited:
		default:
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
			<-p.exited
		}
	}
}
