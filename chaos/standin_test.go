package chaos_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/chaos"
	"github.com/twinbus/twinbus/primary"
)

// realBinary names the variable that tells a stand-in where twinbus is.
const realBinary = "TWINBUS_TEST_BINARY"

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// defects are what a stand-in broker does with a message that it has taken
// from its own queue. It then completes the message.
var defects = map[string]func(again func(*azservicebus.Message), m *azservicebus.Message){
	"lossy":       func(func(*azservicebus.Message), *azservicebus.Message) {},
	"duplicating": func(again func(*azservicebus.Message), m *azservicebus.Message) { again(m); again(m) },
	"reordering": func(again func(*azservicebus.Message), m *azservicebus.Message) {
		time.Sleep(500 * time.Millisecond)
		again(m)
	},
	"corrupting": func(again func(*azservicebus.Message), m *azservicebus.Message) {
		m.Body[0]++
		again(m)
	},
}

// standIn runs if the test binary is called by a defect's name. As the primary
// it is a real broker that mishandles its first message, and otherwise twinbus itself.
func standIn(defect string) {
	if len(os.Args) != 4 || os.Args[3] != "primary.yaml" {
		check(syscall.Exec(os.Getenv(realBinary), os.Args, os.Environ()))
	}
	ctx := context.Background()
	config := must(primary.LoadConfig(os.Args[3]))
	client := must(azservicebus.NewClientFromConnectionString(must(primary.Start(config)).ConnectionString(), nil))
	receiver, sender := must(client.NewReceiverForQueue("orders", nil)), must(client.NewSender("orders", nil))
	m := must(receiver.ReceiveMessages(ctx, 1, nil))[0]
	check(receiver.CompleteMessage(ctx, m, nil))
	defects[defect](func(m *azservicebus.Message) { check(sender.SendMessage(ctx, m, nil)) }, m.Message())
	select {}
}

func TestAFaultyBrokerFailsTheDrillByName(t *testing.T) {
	for defect, want := range map[string]string{
		"lossy":       "Kept: 1 of",
		"duplicating": "Once: 1 enqueued twice",
		"reordering":  "In order: 1 overtaken",
		"corrupting":  "Unchanged: 1 of",
	} {
		t.Run(defect, func(t *testing.T) {
			t.Parallel()
			executable := filepath.Join(t.TempDir(), defect)
			check(os.Symlink(must(os.Executable()), executable))
			s := light(defect)
			s.Load.Sessions, s.Patience = 0, 10*time.Second
			// The drill's receiver is kept away at first, so that the stand-in is sure to get a message.
			s.Faults = []chaos.Fault{
				{Kind: chaos.Reset, From: "receivers"},
				{Kind: chaos.Blackhole, From: "receivers", For: time.Second},
			}
			report := must(chaos.Run(t.Context(), s, chaos.Options{Executable: executable}))
			var broken []string
			for _, c := range report.Checks {
				if c.Verdict == chaos.Broken {
					broken = append(broken, c.Name+": "+c.Detail)
				}
			}
			named := slices.ContainsFunc(broken, func(text string) bool { return strings.HasPrefix(text, want) })
			// To send a message again is also to send it late.
			if others := slices.DeleteFunc(report.Broken(), func(name string) bool { return name == "In order" }); report.Passed || !named || len(others) > 1 {
				t.Errorf("passed: %v; broken: %q, want %s", report.Passed, broken, want)
			}
		})
	}
}
