package brokertest

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/primary"
)

// Binary builds the twinbus command, which takes a second or two.
func Binary(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "twinbus")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/twinbus/twinbus/cmd/twinbus").CombinedOutput(); err != nil {
		tb.Fatalf("build twinbus: %v\n%s", err, output)
	}
	return path
}

// Process is "twinbus serve", which keeps its data and its ports over restarts.
type Process struct {
	// Dir holds the config file, twinbus.yaml, and the data folder.
	Dir string

	tb         testing.TB
	binary     string
	addresses  datadir.Addresses
	connection string
	trusting   *tls.Config
	command    *exec.Cmd
	exited     chan struct{}
}

// StartProcess runs binary with config, which is YAML without listen and ops.
// It returns once the broker is healthy.
func StartProcess(tb testing.TB, binary, config string) *Process {
	tb.Helper()
	p := &Process{Dir: tb.TempDir(), tb: tb, binary: binary, addresses: datadir.Addresses{Listen: "127.0.0.1:0", Ops: "127.0.0.1:0"}}
	p.must(os.WriteFile(p.ConfigFile(), []byte(cmp.Or(config, "{}")), 0o600))
	tb.Cleanup(p.Kill)
	p.Start()
	return p
}

// ConfigFile is the path of the config file, which a test may rewrite.
func (p *Process) ConfigFile() string { return filepath.Join(p.Dir, "twinbus.yaml") }

// ConnectionString has the Manage right, if any key does.
func (p *Process) ConnectionString() string { return p.connection }

// TLSConfig trusts the broker.
func (p *Process) TLSConfig() *tls.Config { return p.trusting.Clone() }

// OpsAddr is the host and port of /health and /metrics.
func (p *Process) OpsAddr() string { return p.addresses.Ops }

// Start starts the broker again, and returns once it is healthy.
func (p *Process) Start() {
	p.tb.Helper()
	config, err := primary.LoadConfig(p.ConfigFile())
	p.must(err)
	command := exec.Command(p.binary, "serve", "--config", p.ConfigFile(), "--log-level", "warn",
		"--listen", p.addresses.Listen, "--ops", p.addresses.Ops)
	command.Stderr = p.tb.Output()
	p.must(command.Start())
	exited := make(chan struct{})
	p.command, p.exited = command, exited
	go func() {
		defer close(exited)
		_ = command.Wait() // Wait reads the exit code
	}()

	for deadline := time.After(time.Minute); !p.healthy(datadir.Dir(config.Data)); {
		select {
		case <-exited:
			p.tb.Fatalf("the broker ended while starting: %v", command.ProcessState)
		case <-deadline:
			p.tb.Fatal("the broker was not healthy within a minute")
		case <-time.After(10 * time.Millisecond):
		}
	}
	if p.connection == "" {
		p.connection, err = config.ConnectionString("")
		p.must(err)
		p.trusting, err = config.TLSConfig()
		p.must(err)
	}
}

func (p *Process) healthy(data datadir.Dir) bool {
	recorded, err := data.Addresses()
	if err != nil || recorded.Ops == "" {
		return false
	}
	p.addresses = recorded
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	response, err := web.Get(fmt.Sprintf("http://%s/health", recorded.Ops))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Kill ends the broker with SIGKILL, and waits for it.
func (p *Process) Kill() {
	if p.command != nil {
		_ = p.command.Process.Kill() // it may have ended already
		<-p.exited
	}
}

// Restart is [Process.Kill] and then [Process.Start].
func (p *Process) Restart() {
	p.tb.Helper()
	p.Kill()
	p.Start()
}

// Stop sends SIGTERM, and returns the exit code.
func (p *Process) Stop() int {
	p.tb.Helper()
	p.must(p.command.Process.Signal(syscall.SIGTERM))
	return p.Wait()
}

// Wait returns the exit code of a broker that is about to end.
func (p *Process) Wait() int {
	p.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(time.Minute):
		p.tb.Fatal("the broker did not stop within a minute")
	}
	return p.command.ProcessState.ExitCode()
}

func (p *Process) must(err error) {
	p.tb.Helper()
	if err != nil {
		p.tb.Fatal(err)
	}
}
