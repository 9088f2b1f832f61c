// Package example holds the test of the three-region example.
package example

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/twinbus/twinbus/internal/brokertest"
)

// freePorts returns three digits that no port in use starts with. They are below the ports that
// the system and the drills hand out.
func freePorts(t *testing.T) string {
search:
	for _, i := range rand.Perm(19) {
		for port := range 61 {
			l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d%02d", 101+i, port))
			if err != nil {
				continue search
			}
			_ = l.Close()
		}
		return fmt.Sprint(101 + i)
	}
	t.Fatal("no range of ports is free")
	return ""
}

func TestExample(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil || runtime.GOOS == "windows" {
		t.Skip("the example needs bash, and Unix signals")
	}
	scratch := t.TempDir()
	run := exec.Command("./run", "--once")
	run.Env = append(os.Environ(), "TWINBUS="+brokertest.Binary(t), "PORTS="+freePorts(t), "TMPDIR="+scratch)
	output, err := run.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	wants := []string{
		`New York.*\n.*\n1 +us-east .*\n2 +eu-west .*\n3 +eu-central `,
		`\n1 +eu-central .* healthy; .*\n- +eu-west .* unreachable; `,
		`both orders are there\nbefore the outage\nduring the outage\nReceived 2 `,
	}
	if _, err := exec.LookPath("dig"); err == nil {
		wants = append(wants,
			`Europe\n1 1 \d+20 eu-central.devices.bus.test.\n2 1 \d+10 eu-west.devices.bus.test.\n\n`,
			`answer now\n1 1 \d+20 eu-central.devices.bus.test.\n\n`)
	}
	for _, want := range wants {
		if !regexp.MustCompile(want).Match(output) {
			t.Errorf("nothing matches %s in:\n%s", want, output)
		}
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
}
