package chaos_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/chaos"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/drillpoint"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
	"github.com/twinbus/twinbus/syphon"
)

func TestMain(m *testing.M) {
	if name := filepath.Base(os.Args[0]); defects[name] != nil {
		standIn(name)
	}
	dir := must(os.MkdirTemp("", "twinbus-test-"))
	defer os.RemoveAll(dir)
	check(os.Setenv(realBinary, filepath.Join(dir, "twinbus")))
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", twinbus(), "../cmd/twinbus").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build twinbus: %v\n%s", err, output))
	}
	// Drills mostly wait, so more can run at once than there are processors.
	check(flag.Set("test.parallel", "4"))
	m.Run()
}

func twinbus() string { return os.Getenv(realBinary) }

// light is a scenario that a busy machine can keep up with.
func light(name string) chaos.Scenario {
	s := chaos.NewScenario(name)
	s.Duration, s.Patience = time.Second, time.Minute
	s.Load.Senders, s.Load.Sessions, s.Load.Rate, s.Load.Timeout = 2, 3, 200, time.Minute
	return s
}

func expectPass(t *testing.T, r *chaos.Report) {
	t.Helper()
	if !r.Passed || r.Acknowledged == 0 || r.Delivered != r.Acknowledged || r.Recovery == nil {
		t.Errorf("%+v\n%+v\n%+v", r.Counts, r.Checks, r.Events)
	}
}

// command runs twinbus with a temporary folder of its own, which it returns.
func command(t *testing.T, args ...string) (cmd *exec.Cmd, scratch string) {
	cmd, scratch = exec.CommandContext(t.Context(), twinbus(), args...), t.TempDir()
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "TMPDIR="+scratch)
	return cmd, scratch
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	cmd, scratch := command(t, "demo")
	output, err := cmd.CombinedOutput()
	story := regexp.MustCompile(`(?s)primary is killed\n.*failed over.*running again.*went back.*acknowledged +([\d,]+) +lost +0 .*delivered +([\d,]+) +duplicated +0 `)
	if counts := story.FindSubmatch(output); err != nil || counts == nil || !bytes.Equal(counts[1], counts[2]) {
		t.Errorf("%v:\n%s", err, output)
	}
	if left := append(must(os.ReadDir(scratch)), must(os.ReadDir(cmd.Dir))...); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestEveryKindOfFault(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	s := light("everything")
	s.Regions.Syphons, s.Regions.RoundTrip, s.Load.Batch, s.Expect.MinFailovers = 1, 10*ms, 3, 1
	s.Faults = []chaos.Fault{
		{Kind: chaos.FullDisk, At: 200 * ms, For: 600 * ms},
		{Kind: chaos.Blackhole, Only: "replies", At: 1000 * ms, For: 600 * ms},
		{Kind: chaos.Reset, At: 1500 * ms},
		{Kind: chaos.Kill, Target: "syphon", At: 1800 * ms, For: 100 * ms},
		{Kind: chaos.Freeze, At: 2000 * ms, For: 500 * ms},
		{Kind: chaos.Delay, Target: "secondary", Delay: 100 * ms, At: 2500 * ms, For: 500 * ms},
		{Kind: chaos.Bandwidth, Bandwidth: 20_000, At: 2500 * ms, For: 500 * ms},
		{Kind: chaos.Kill, At: 3000 * ms, For: 200 * ms},
		{Kind: chaos.Kill, Target: "secondary", At: 3100 * ms, For: 200 * ms},
	}
	r := must(chaos.Run(t.Context(), s, chaos.Options{Executable: twinbus()}))
	if expectPass(t, r); len(r.Faults) != len(s.Faults) {
		t.Errorf("played %+v", r.Faults)
	}
}

func TestWithoutStampsFewerPromisesAreJudged(t *testing.T) {
	for _, side := range []string{"primary", "secondary"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			s := light("hosted")
			s.Regions.Primary.Stamps, s.Regions.Secondary.Stamps, s.Expect.MinFailovers = side != "primary", side != "secondary", 1
			s.Faults = []chaos.Fault{{Kind: chaos.Blackhole, Only: "replies", At: 200 * time.Millisecond, For: 4500 * time.Millisecond}}
			r := must(chaos.Run(t.Context(), s, chaos.Options{Executable: twinbus()}))
			expectPass(t, r)
			var verdicts []chaos.Verdict
			for _, c := range r.Checks[:5] {
				verdicts = append(verdicts, c.Verdict)
			}
			if got := fmt.Sprint(verdicts); got != "[held held not promised not promised held]" {
				t.Error(got)
			}
		})
	}
}

func TestWithBothRegionsDownTheDrillFailsAndWritesItsReports(t *testing.T) {
	t.Parallel()
	cmd, _ := command(t, "drill", "both.yaml", "--json", "-", "--junit", "junit.xml", "--html", "report.html")
	check(os.WriteFile(filepath.Join(cmd.Dir, "both.yaml"), []byte(`
duration: 1s
patience: 1m
load: {senders: 2, rate: 100, timeout: 300ms}
faults:
  - {kind: kill, at: 300ms, for: 1500ms}
  - {kind: kill, target: secondary, at: 300ms, for: 1500ms}
`), 0o600))
	var progress strings.Builder
	cmd.Stderr = &progress
	output, err := cmd.Output()
	if cmd.ProcessState.ExitCode() != 1 || !strings.HasSuffix(progress.String(), "drill both failed: Available\n") {
		t.Fatalf("%v:\n%s", err, &progress)
	}
	var report map[string]any
	check(json.Unmarshal(output, &report))
	if got := fmt.Sprint(report["passed"], report["lost"], report["duplicated"], report["reordered"]); got != "false 0 0 0" {
		t.Error(got)
	}
	for _, key := range []string{"acknowledged", "delivered", "send_errors", "longest_send_ms"} {
		if n, _ := report[key].(float64); n <= 0 {
			t.Errorf("%s is %v", key, report[key])
		}
	}
	for name, want := range map[string]string{"junit.xml": `failures="1"`, "report.html": "Failed: Available"} {
		if !bytes.Contains(must(os.ReadFile(filepath.Join(cmd.Dir, name))), []byte(want)) {
			t.Errorf("%s lacks %q", name, want)
		}
	}
}

func TestAKilledDrillLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	cmd, scratch := command(t, "drill", "frozen.yaml")
	check(os.WriteFile(filepath.Join(cmd.Dir, "frozen.yaml"), []byte("{load: {rate: 50}, faults: [{kind: freeze, at: 0s, for: 5m}]}"), 0o600))
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	for lines.Scan() && !strings.Contains(lines.Text(), "the primary is frozen") {
	}
	var ports []string
	for _, path := range must(filepath.Glob(filepath.Join(scratch, "*", "*.yaml"))) {
		ports = append(ports, must(primary.LoadConfig(path)).Listen...)
	}
	listening := func(address string) bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}
	if len(ports) != 2 || !listening(ports[0]) || !listening(ports[1]) {
		t.Fatalf("the regions are not at %v", ports)
	}
	check(cmd.Process.Kill())
	_ = cmd.Wait()
	until(t, "all is gone", func() bool { return len(must(os.ReadDir(scratch))) == 0 && !slices.ContainsFunc(ports, listening) })
}

func deploy(t *testing.T, drills bool) (*primary.Broker, *chaos.Deployment) {
	home := brokertest.Start(t, primary.Config{Namespace: "shop", Drills: drills})
	away := brokertest.Start(t, primary.Config{Namespace: "standby", SecondaryFor: []primary.Partner{{Namespace: "shop", Connection: home.ConnectionString()}}})
	return home, &chaos.Deployment{Primary: home.ConnectionString(), Secondary: away.ConnectionString()}
}

func TestADrillOnARunningDeployment(t *testing.T) {
	t.Parallel()
	home, deployment := deploy(t, true)
	s := light("live")
	s.Expect.MinFailovers, s.Faults = 1, []chaos.Fault{{Kind: chaos.Kill, At: 200 * time.Millisecond, For: 1500 * time.Millisecond}}
	r := must(chaos.Run(t.Context(), s, chaos.Options{Deployment: deployment}))
	if expectPass(t, r); !strings.Contains(fmt.Sprint(r.NotTested), "no process was killed") {
		t.Errorf("not tested: %q", r.NotTested)
	}
	key := must(sas.ParseConnection(deployment.Primary))
	if bytes.Contains(must(json.Marshal(r)), []byte(key.Key)) {
		t.Error("the report holds the key")
	}

	// An interrupted drill ends its fault, and takes its queue away once all that it parked is home.
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s.Faults[0].For = drillpoint.MaxDuration
	_, err := chaos.Run(ctx, s, chaos.Options{Deployment: deployment, Watch: func(p chaos.Progress) {
		if p.Parking > 0 && p.Lost > 50 {
			interrupt()
		}
	}})
	var faults []drillpoint.Fault
	check(control.Client{Connection: key}.Call(t.Context(), http.MethodGet, drillpoint.Path, nil, &faults))
	queues := must(brokertest.Admin(t, home).NewListQueuesPager(nil).NextPage(t.Context())).Queues
	if !errors.Is(err, context.Canceled) || len(faults)+len(queues) > 0 {
		t.Errorf("%v; it left the faults %v and the queues %v", err, faults, queues)
	}
	var syphons []syphon.Status
	check(control.Client{Connection: must(sas.ParseConnection(deployment.Secondary))}.Call(t.Context(), http.MethodGet, syphon.ControlPath, nil, &syphons))
	for _, d := range syphons[0].Destinations {
		if d.DeadLettered > 0 || d.Delivered == 0 {
			t.Errorf("the queue went too soon: %+v", d)
		}
	}
}

func TestADeploymentRefusesDrills(t *testing.T) {
	t.Parallel()
	_, closed := deploy(t, false)
	_, open := deploy(t, true)
	wrong := must(sas.ParseConnection(open.Primary))
	wrong.Key = sas.NewSecret()
	for _, tc := range []struct {
		name, drill, want string
		deployment        *chaos.Deployment
	}{
		{"unless it is configured for them", "crash", `needs "drills: true"`, closed},
		{"with a wrong key", "crash", "Manage right", &chaos.Deployment{Primary: wrong.Reveal(), Secondary: open.Secondary}},
		{"that need faults which it cannot play", "lost-ack", "cannot run on a deployment", open},
	} {
		if _, err := chaos.Run(t.Context(), must(chaos.LoadScenario(tc.drill)), chaos.Options{Deployment: tc.deployment}); !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.want)
		}
	}
}
