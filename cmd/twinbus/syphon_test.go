package main_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func (s shell) eventuallyPrints(line, pattern string) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		output, _ := s.command(line).CombinedOutput()
		if regexp.MustCompile(pattern).Match(output) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%s: got %q, want %s", line, output, pattern)
		}
	}
}

func TestSyphonCommands(t *testing.T) {
	t.Parallel()
	s := shell{t: t, binary: brokertest.Binary(t), dir: t.TempDir()}
	config := brokertest.Queues("orders")
	config.Namespace = "shop"
	home := brokertest.Start(t, config)
	away := brokertest.Start(t, primary.Config{Namespace: "standby", SecondaryFor: []primary.Partner{{Namespace: "shop", Connection: home.ConnectionString()}}})
	s.env = []string{"TWINBUS_CONNECTION_STRING=" + away.ConnectionString()}

	paired, err := client.New(home.ConnectionString(), away.ConnectionString(), nil)
	s.must(err)
	defer paired.Close(t.Context())
	paired.ForceFailover()
	sender, err := paired.NewSender("orders", nil)
	s.must(err)
	park := func() { s.must(sender.SendMessage(t.Context(), &azservicebus.Message{Body: []byte("order")}, nil)) }

	// The syphon inside the secondary.
	s.eventuallyPrints("syphon status", `^shop: running\n[ND]`)
	for deadline := time.Now().Add(time.Minute); !paired.State().Destinations[0].Secondary.Up; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the client never reached the secondary: %+v", paired.State())
		}
	}
	s.eventuallyPrints("syphon pause", `^shop: paused\n`)
	park()
	s.eventuallyPrints("syphon status", `orders +1 +\d+s +not draining +0 +0`)
	s.fails("syphon limit fast", "whole number")

	// One by itself, which drains and exits.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	s.must(free.Close())
	write := func(name, secondary, ops string) {
		text := fmt.Sprintf("namespace: shop\nprimary: %q\nsecondary: %q\nops: %v\n", home.ConnectionString(), secondary, ops)
		s.must(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
	}
	write("syphon.yaml", away.ConnectionString(), free.Addr().String())
	s.eventuallyPrints("syphon --config syphon.yaml --drain", `orders +0 +0s +0s +1 +0`)

	park()
	admin := brokertest.Admin(t, home)
	_, err = admin.DeleteQueue(t.Context(), "orders", nil)
	s.must(err)
	s.fails("syphon --config syphon.yaml --drain", "the dead-letter queues hold 1 messages")
	s.fails("syphon redrive --config syphon.yaml", "1  The messaging entity 'orders' could not be found.")
	_, err = admin.CreateQueue(t.Context(), "orders", nil)
	s.must(err)
	s.prints("syphon redrive --json", `[{"namespace":"shop","delivered":1,"left":0}]`+"\n")

	// One by itself, which is steered at its ops address.
	output, stop := s.background("syphon --config syphon.yaml")
	s.await(output, "connected to the primary")
	s.eventuallyPrints("syphon limit 50 --config syphon.yaml", `^shop: running, limited to 50 messages a second\n`)
	wrong, err := sas.ParseConnection(away.ConnectionString())
	s.must(err)
	wrong.Key = sas.NewSecret()
	write("wrong.yaml", wrong.Reveal(), free.Addr().String())
	s.fails("syphon pause --config wrong.yaml", "401 Unauthorized")
	stop()

	write("open.yaml", away.ConnectionString(), "0.0.0.0:9674")
	s.fails("syphon --config open.yaml", `open.yaml:4: ops: is not on loopback`)
}
