package main_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/brokertest"
)

const routeFile = `ops: %s
routes:
  - name: gather
    from: {connection: "${FROM}", entity: out}
    to: {connection: "${TO}", entity: orders}
    secret: 0123456789abcdef
    rate: %d
`

func TestRouteSurvivesSIGKILLOfEveryPart(t *testing.T) {
	t.Parallel()
	const messages, sessions = 3000, 7
	s := shell{t: t, binary: brokertest.Binary(t), dir: t.TempDir()}
	from := brokertest.StartProcess(t, s.binary, "entities: {queues: [{name: out, requires-session: true}]}")
	to := brokertest.StartProcess(t, s.binary, "entities: {queues: [orders]}")
	s.env = []string{"FROM=" + from.ConnectionString(), "TO=" + to.ConnectionString()}
	write := func(name, text string) { s.must(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600)) }

	sender, err := brokertest.Client(t, from).NewSender("out", nil)
	s.must(err)
	for i := 0; i < messages; {
		batch, err := sender.NewMessageBatch(t.Context(), nil)
		s.must(err)
		for ; batch.NumMessages() < 500; i++ {
			s.must(batch.AddMessage(&azservicebus.Message{Body: fmt.Append(nil, i), SessionID: new(fmt.Sprint(i % sessions))}, nil))
		}
		s.must(sender.SendMessageBatch(t.Context(), batch, nil))
	}

	var arrived int32
	awaitMore := func() {
		t.Helper()
		admin, want := brokertest.Admin(t, to), min(arrived+150, messages)
		for deadline := time.Now().Add(time.Minute); arrived < want; time.Sleep(5 * time.Millisecond) {
			queue, err := admin.GetQueueRuntimeProperties(t.Context(), "orders", nil)
			s.must(err)
			if arrived = queue.ActiveMessageCount; time.Now().After(deadline) {
				t.Fatalf("only %d messages have arrived", arrived)
			}
		}
	}
	var ops string
	start := func() *exec.Cmd {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		s.must(err)
		s.must(free.Close())
		ops = free.Addr().String()
		name := strings.ReplaceAll(ops, ":", "-") + ".yaml"
		write(name, fmt.Sprintf(routeFile, ops, 1000))
		syphon := s.command("syphon --config " + name)
		s.must(syphon.Start())
		t.Cleanup(func() { _, _ = syphon.Process.Kill(), syphon.Wait() }) // it may be dead already
		return syphon
	}
	for _, broker := range []*brokertest.Process{from, to} {
		first, second := start(), start()
		awaitMore()
		s.must(first.Process.Kill())
		awaitMore()
		broker.Restart()
		awaitMore()
		s.must(second.Process.Kill())
	}

	last := start()
	for page, deadline := "", time.Now().Add(time.Minute); !strings.Contains(page, `twinbus_route_working{end="destination",route="gather"} 1`); time.Sleep(10 * time.Millisecond) {
		if response, err := http.Get("http://" + ops + "/metrics"); err == nil {
			text, _ := io.ReadAll(response.Body)
			page = string(text)
			s.must(response.Body.Close())
		}
		if time.Now().After(deadline) {
			t.Fatalf("the metrics are %q", page)
		}
	}
	s.must(last.Process.Kill())
	write("fast.yaml", fmt.Sprintf(routeFile, ops, 0))
	s.eventuallyPrints("syphon --config fast.yaml --drain --timeout 1m", `gather: \d+ moved, 0 dead-lettered`)

	receiver, err := brokertest.Client(t, to).NewReceiverForQueue("orders", nil)
	s.must(err)
	var next [sessions]int
	for total := 0; ; {
		page, err := receiver.PeekMessages(t.Context(), 250, nil)
		s.must(err)
		for _, m := range page {
			n, _ := strconv.Atoi(string(m.Body))
			if n/sessions != next[n%sessions] {
				t.Fatalf("session %d has its message %d in place of %d", n%sessions, n/sessions, next[n%sessions])
			}
			next[n%sessions]++
		}
		if total += len(page); len(page) == 0 {
			if total != messages {
				t.Errorf("%d messages arrived, want %d", total, messages)
			}
			break
		}
	}

	good := fmt.Sprintf(routeFile, ops, 0)
	for text, want := range map[string]string{
		strings.Replace(good, "0123456789abcdef", "short", 1):                         "bad.yaml:6: routes[0].secret: must have 16",
		strings.Replace(good, "entity: orders", "entity: t/subscriptions/s", 1):       "routes[0].to.entity: must be a queue or topic",
		strings.Replace(good, `"${TO}", entity: orders`, `"${FROM}", entity: OUT`, 1): "round for ever",
		strings.Replace(good, "entity: out", "entity: out/$DeadLetterQueue", 1):       "routes[0].from.entity",
		good + strings.SplitN(good, "\n", 3)[2]:                                       "routes[1].name: an earlier route",
		good + "rate: 5\n":                                                            "only the settings in its own entry",
		good + "namespace: shop\n":                                                    "primary: this key is required",
	} {
		write("bad.yaml", text)
		s.fails("syphon --config bad.yaml", want)
	}
}
