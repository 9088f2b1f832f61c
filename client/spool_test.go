package client_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/primary"
)

// spooling gives a client the spool in dir, which acknowledges after a while.
func spooling(dir string, after time.Duration) func(*client.Options) {
	return func(o *client.Options) { o.Spool = &client.Spool{Path: filepath.Join(dir, "spool.db"), After: after} }
}

func (p *pair) offline() (end func()) {
	endSecondary, endPrimary := p.toSecondary.Apply(dead), p.cutOff(dead)
	return func() {
		endPrimary()
		endSecondary()
	}
}

func drainSpool(t testing.TB, c *client.Client) error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return c.DrainSpool(ctx)
}

func TestSpoolLeavesTheAnswerToARegionThatGivesOne(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	c := p.client(spooling(t.TempDir(), patience))
	send(t, p.sender(c, "orders"), text("a"))
	if got := p.bodies("orders"); len(got) != 1 {
		t.Errorf("acknowledged before the primary had it: %q", got)
	}
	for path, want := range map[string]error{"sessions": client.ErrInvalid, "missing": client.ErrNotFound} {
		if err := must(c.NewSender(path, nil)).SendMessage(t.Context(), text("x"), nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v", path, err)
		}
	}
	check(t, drainSpool(t, c))
}

func TestSpoolFollowsWhatAnEarlierLifeParked(t *testing.T) {
	t.Parallel()
	p, dir := newPair(t), t.TempDir()
	first := p.client(spooling(dir, time.Millisecond))
	s := p.sender(first, "sessions")
	check(t, p.syphon.Pause(t.Context()))
	endOutage := p.cutOff(dead)
	send(t, s, inSession("parked"))
	check(t, drainSpool(t, first))
	endOffline := p.toSecondary.Apply(dead)
	p.await(first, "sessions", "no link", func(d client.DestinationState) bool { return !d.Secondary.Up })
	send(t, s, inSession("spooled"))
	check(t, first.Close(t.Context()))
	endOutage()
	endOffline()

	second := p.client(spooling(dir, time.Millisecond))
	check(t, drainSpool(t, second))
	p.syphon.Resume()
	s = must(second.NewSender("sessions", nil))
	want := []string{"parked", "spooled"}
	eventually(t, func() error { // it must find its way back though the sends never pause
		want = append(want, fmt.Sprint(len(want)))
		if send(t, s, inSession(want[len(want)-1])); stateOf(second, "sessions").Route != client.Direct {
			return errors.New("still parked")
		}
		return nil
	})
	p.awaitBodies("sessions", want...)
}

// Two transfer queues are syphoned side by side, so a stream that changed queue would lose its order.
func TestSpoolKeepsItsTransferQueueWhenMoreAreAdded(t *testing.T) {
	t.Parallel()
	var standby *primary.Config
	p, dir := newPair(t, func(_, second *primary.Config) {
		standby, second.Data, second.TransferQueues.Count = second, t.TempDir(), 1
	}), t.TempDir()
	check(t, p.syphon.Pause(t.Context()))
	p.cutOff(dead)
	park := func(body string) {
		c := p.client(spooling(dir, patience), func(o *client.Options) { o.CanaryEvery = -1 })
		send(t, must(c.NewSender("sessions", nil)), inSession(body))
		check(t, c.Close(t.Context()))
	}
	park("first")
	check(t, p.secondary.Close())
	standby.TransferQueues.Count = 32
	p.secondary = brokertest.Start(t, *standby)
	p.secondaryString = through(proxy(t, p.secondary), p.primary)
	park("second")
	p.reader = dial(t, p.secondary.ConnectionString())
	if parked := p.stored(entity.TransferPath(primaryName, 0)); len(parked) != 2 {
		t.Errorf("the first transfer queue has %d of the 2 sends", len(parked))
	}
}

func TestRefusedSendsAreKeptUntilDealtWith(t *testing.T) {
	t.Parallel()
	p, dir := newPair(t), t.TempDir()
	end := p.offline()
	c := p.client(spooling(dir, time.Millisecond))
	send(t, must(c.NewSender("sessions", nil)), inSession("before"), text("no session"), inSession("after"))
	send(t, must(c.NewSender("missing", nil)), text("early"))
	end()
	if err := drainSpool(t, c); err == nil || !strings.Contains(err.Error(), "2 refused") {
		t.Errorf("the drain said %v", err)
	}
	p.awaitEvent(client.SpoolRefused, client.ErrInvalid)
	p.awaitBodies("sessions", "before", "after")
	check(t, c.Close(t.Context()))

	c = p.client(spooling(dir, patience))
	must(brokertest.Admin(t, p.primary).CreateQueue(t.Context(), "missing", nil))
	for _, refused := range must(c.RefusedSends()) {
		switch body := string(refused.Messages[0].GetData()); {
		case body == "early" && errors.Is(refused.Err, client.ErrNotFound):
			check(t, c.ResendRefused(t.Context(), refused.ID))
		case body == "no session" && errors.Is(refused.Err, client.ErrInvalid) && refused.Err.Path == "sessions":
			check(t, c.DiscardRefused(refused.ID))
		default:
			t.Errorf("%q: %v", body, refused.Err)
		}
	}
	check(t, drainSpool(t, c))
	p.awaitBodies("missing", "early")
	if held := c.State().Spool; held != (client.SpoolState{}) {
		t.Errorf("the spool still holds %+v", held)
	}
}

func TestSpoolWaitsOutARefusalThatMayPass(t *testing.T) {
	t.Parallel()
	p, dir := newPair(t), t.TempDir()
	good := p.primaryString
	p.primaryString.Key = "wrong"
	end := p.offline()
	c := p.client(spooling(dir, time.Millisecond))
	send(t, must(c.NewSender("off", nil)), text("1"), text("2"), text("3"))
	end()
	awaitHindrance := func(want error) {
		p.await(c, "off", want.Error(), func(d client.DestinationState) bool { return errors.Is(d.SpoolErr, want) && d.Spooled == 3 })
	}
	p.toSecondary.Apply(dead)
	awaitHindrance(client.ErrUnauthorized)
	check(t, c.Close(t.Context()))

	p.primaryString = good
	c = p.client(spooling(dir, time.Millisecond))
	awaitHindrance(client.ErrDisabled)
	must(brokertest.Admin(t, p.primary).UpdateQueue(t.Context(), "off", admin.QueueProperties{Status: new(admin.EntityStatusActive)}, nil))
	check(t, drainSpool(t, c))
	p.awaitBodies("off", "1", "2", "3")
}

func TestSpoolIsBoundedAndHasOneUser(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	p, dir := newPair(t), t.TempDir()
	end := p.offline()
	small := func(o *client.Options) {
		spooling(dir, time.Millisecond)(o)
		o.Spool.MaxBytes = limit
	}
	c := p.client(small)
	s, sent := must(c.NewSender("orders", nil)), 0
	for range 2 {
		var err error
		for ; err == nil && sent < 2000; sent++ {
			_, err = s.SendMessageAsync(t.Context(), &azservicebus.Message{Body: make([]byte, 2100)})
		}
		if sent--; !errors.Is(err, client.ErrSpoolFull) || !client.Retryable(err) {
			t.Fatalf("after %d sends: %v", sent, err)
		}
		check(t, s.Flush(t.Context()))
		end()
		check(t, drainSpool(t, c))
		end = p.offline()
	}
	if size := must(os.Stat(filepath.Join(dir, "spool.db"))).Size(); size > 3*limit {
		t.Errorf("the file has %d bytes", size)
	}
	eventually(t, func() error {
		if got := len(p.stored("orders")); got != sent {
			return fmt.Errorf("%d of %d arrived", got, sent)
		}
		return nil
	})
	var options client.Options
	small(&options)
	if _, err := client.New(p.primaryString.Reveal(), p.secondaryString.Reveal(), &options); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("a second client: %v", err)
	}
}

func TestCopiedSpoolLosesNothingAndDamageIsReported(t *testing.T) {
	t.Parallel()
	p, dir := newPair(t), t.TempDir()
	end := p.offline()
	c := p.client(spooling(dir, time.Millisecond))
	send(t, must(c.NewSender("orders", nil)), text("old"), text("will be damaged"))
	check(t, c.Close(t.Context()))
	end()
	image := bytes.ReplaceAll(must(os.ReadFile(filepath.Join(dir, "spool.db"))), []byte("be damaged"), []byte("BE damaged"))
	for _, body := range []string{"first copy", "second copy"} {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "spool.db"), image, 0o600))
		c := p.client(spooling(dir, patience))
		send(t, must(c.NewSender("orders", nil)), text(body))
		if err := drainSpool(t, c); err == nil || !strings.Contains(must(c.RefusedSends())[0].Err.Error(), "damaged") {
			t.Errorf("the drain said %v", err)
		}
	}
	p.awaitBodies("orders", "old", "first copy", "second copy")
}

func TestSpoolRemembersTheRoutersAnswer(t *testing.T) {
	t.Parallel()
	r, dir := newRouted(t, "us"), t.TempDir()
	c := r.client(spooling(dir, patience))
	r.sender(c, "orders")
	check(t, c.Close(t.Context()))
	r.router.Close()
	send(t, must(r.client(spooling(dir, patience)).NewSender("orders", nil)), text("found"))
	r.awaitBodies("orders", "found")
}

// TestDevice is the process that TestSpoolSurvivesSIGKILL kills. It sends
// numbers, and prints each that is acknowledged.
func TestDevice(t *testing.T) {
	settings := strings.Split(os.Getenv("TWINBUS_TEST_DEVICE"), "\n")
	if len(settings) != 4 {
		t.Skip("runs only as another test's child")
	}
	options := client.Options{LateAfter: 100 * time.Millisecond, HoldDown: 10 * time.Millisecond}
	spooling(settings[0], time.Millisecond)(&options)
	s := must(must(client.New(settings[1], settings[2], &options)).NewSender("sessions", nil))
	for n := must(strconv.Atoi(settings[3])); ; n++ {
		send(t, s, inSession(strconv.Itoa(n)))
		fmt.Println(n)
	}
}

func TestSpoolSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	p, dir := newPair(t), t.TempDir()
	acknowledged := map[int]bool{}
	for life, trouble := range []func() func(){
		p.offline,
		func() func() { return p.outage(dead) }, // it is killed while draining to the secondary
		p.offline,
		func() func() { return p.toPrimary.Apply(noAcks) },
		func() func() { return func() {} }, // and while draining to the primary
	} {
		end := trouble()
		device := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestDevice$", "-test.timeout=1m")
		device.Env = append(os.Environ(), fmt.Sprintf("TWINBUS_TEST_DEVICE=%s\n%s\n%s\n%d", dir, p.primaryString.Reveal(), p.secondaryString.Reveal(), life*1e6))
		lines := bufio.NewScanner(must(device.StdoutPipe()))
		check(t, device.Start())
		for seen := 1; lines.Scan(); seen++ {
			n, err := strconv.Atoi(lines.Text())
			check(t, err)
			if acknowledged[n] = true; seen == 150 {
				check(t, device.Process.Kill())
			}
		}
		_ = device.Wait() // it was killed
		end()
	}
	c := p.client(spooling(dir, patience))
	send(t, must(c.NewSender("sessions", nil)), inSession("9000000"))
	eventually(t, func() error {
		if bodies := p.bodies("sessions"); len(bodies) == 0 || bodies[len(bodies)-1] != "9000000" {
			return errors.New("the last message has not come last")
		}
		return nil
	})
	if len(acknowledged) < 5*150 {
		t.Fatalf("only %d sends were acknowledged", len(acknowledged))
	}
	last := -1
	for _, body := range p.bodies("sessions") {
		n := must(strconv.Atoi(body))
		if n <= last {
			t.Fatalf("%d came after %d", n, last)
		}
		last = n
		delete(acknowledged, n)
	}
	if len(acknowledged) > 0 {
		t.Errorf("lost %v", acknowledged)
	}
}

func BenchmarkSpool(b *testing.B) {
	for _, size := range []int{100, 64 << 10} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			p := newPair(b)
			end := p.offline()
			c := p.client(spooling(b.TempDir(), time.Millisecond), func(o *client.Options) { o.Spool.MaxBytes = 1 << 30 })
			s, m, n := must(c.NewSender("orders", nil)), &azservicebus.Message{Body: make([]byte, size)}, min(b.N, (256<<20)/size)
			began := time.Now()
			for range n {
				must(s.SendMessageAsync(b.Context(), m))
			}
			check(b, s.Flush(b.Context()))
			b.ReportMetric(float64(n)/time.Since(began).Seconds(), "spooled/s")
			end()
			p.await(c, "orders", "a link", func(d client.DestinationState) bool { return d.Primary.Up || d.Secondary.Up })
			began = time.Now()
			check(b, c.DrainSpool(b.Context()))
			b.ReportMetric(float64(n)/time.Since(began).Seconds(), "drained/s")
			b.ReportMetric(0, "ns/op")
		})
	}
}
