package chaos

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/drillpoint"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/syphon"
)

const (
	callTimeout = 10 * time.Second
	// queueLife removes the queue of a drill that was killed. It outlasts any fault.
	queueLife = "PT30M"
)

// deployment is a stage of brokers that were running before the drill, and will be after.
type deployment struct {
	scenario *Scenario
	brokers  map[string]control.Client
	queue    string
}

func enterDeployment(ctx context.Context, s *Scenario, d *Deployment) (stage, error) {
	if err := s.suitsDeployment(); err != nil {
		return nil, fmt.Errorf("it cannot run on a deployment: %w", err)
	}
	st := &deployment{scenario: s, brokers: map[string]control.Client{}, queue: "twinbus-drill-" + strings.ToLower(rand.Text()[:10])}
	for name, text := range map[string]string{targetPrimary: d.Primary, targetSecondary: d.Secondary} {
		connection, err := sas.ParseConnection(text)
		if err != nil {
			return nil, fmt.Errorf("the %s: %w", name, err)
		}
		st.brokers[name] = control.Client{Connection: connection, TLS: d.TLS}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	checked := map[string]bool{}
	for _, f := range s.Faults {
		if checked[f.target()] {
			continue
		}
		checked[f.target()] = true
		if err := st.checkEndpoint(ctx, f.target()); err != nil {
			return nil, err
		}
	}
	queue := control.Queue{LockDuration: lockDuration, RequiresSession: s.Load.Sessions > 0, MaxDeliveryCount: maxDeliveries, AutoDeleteOnIdle: queueLife}
	if err := st.brokers[targetPrimary].CreateQueue(ctx, st.queue, queue); err != nil {
		return nil, fmt.Errorf("make the drill's queue: %w", err)
	}
	return st, nil
}

// suitsDeployment refuses what could not be done as written, rather than do something else.
func (s *Scenario) suitsDeployment() error {
	if s.Routing != nil {
		return errors.New("routing needs regions and routers that are built for the drill")
	}
	if s.Gateway != nil {
		return errors.New("gateways need regions that are built for the drill")
	}
	for i, f := range s.Faults {
		switch {
		case f.target() != targetPrimary && f.target() != targetSecondary:
			return fmt.Errorf("faults[%d] needs a syphon process of the drill's own", i)
		case f.From != "":
			return fmt.Errorf(`faults[%d] has "from", and a broker's faults strike all its connections`, i)
		case f.For > drillpoint.MaxDuration:
			return fmt.Errorf("faults[%d] lasts %v, limit %v", i, f.For, drillpoint.MaxDuration)
		}
	}
	return nil
}

func (d *deployment) checkEndpoint(ctx context.Context, name string) error {
	var inForce []drillpoint.Fault
	switch err := d.brokers[name].Call(ctx, http.MethodGet, drillpoint.Path, nil, &inForce); {
	case errors.Is(err, fault.NotFound):
		return fmt.Errorf(`the %s takes no faults; its config needs "drills: true"`, name)
	case err != nil:
		return fmt.Errorf("the %s's drill endpoint: %w", name, err)
	case len(inForce) > 0:
		return fmt.Errorf("another drill has a fault in force on the %s; wait for it to end", name)
	}
	return nil
}

// switchOn starts a fault in a broker, which ends it on time whatever becomes of us.
func switchOn(ctx context.Context, broker control.Client, f Fault) (end func(context.Context) error, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := drillpoint.Fault{Effect: f.effect(), FullDisk: f.Kind == FullDisk, For: cmp.Or(f.For, time.Millisecond)}
	var begun drillpoint.Fault
	err = broker.Call(ctx, http.MethodPost, drillpoint.Path, request, &begun)
	return func(ctx context.Context) error {
		// An interrupted drill ends its faults early.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		return broker.Call(ctx, http.MethodDelete, drillpoint.Path, drillpoint.Fault{ID: begun.ID}, nil)
	}, err
}

func (d *deployment) access() access {
	primary := d.brokers[targetPrimary]
	return access{
		queue: d.queue, primary: primary.Connection.Reveal(), secondary: d.brokers[targetSecondary].Connection.Reveal(),
		receivers: remote.Config{Connection: primary.Connection, TLS: primary.TLS},
	}
}

func (d *deployment) begin(ctx context.Context, f Fault) (func(context.Context) error, error) {
	return switchOn(ctx, d.brokers[f.target()], f)
}

func (d *deployment) err() error { return nil }

func (d *deployment) setting() string {
	return fmt.Sprintf("A running deployment, with its primary at %s and its secondary at %s, through the queue %s.",
		d.brokers[targetPrimary].Connection.Host, d.brokers[targetSecondary].Connection.Host, d.queue)
}

func (d *deployment) caveats() []string {
	caveats := []string{"Your own applications and entities: the drill used its own senders, receivers and queue."}
	if d.scenario.has(Kill) {
		caveats = append(caveats, "A restart, and recovery from disk: no process was killed. The broker reset and refused its AMQP connections instead.")
	}
	if d.scenario.has(Freeze) {
		caveats = append(caveats, "A frozen process: the broker held back the traffic of its AMQP connections instead.")
	}
	if d.scenario.Regions != NewScenario("").Regions {
		caveats = append(caveats, "The scenario's regions: the deployment's own distances and syphons applied.")
	}
	return caveats
}

func (d *deployment) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*callTimeout)
	defer cancel()
	err := d.awaitParked(ctx)
	if err == nil {
		err = d.brokers[targetPrimary].DeleteQueue(ctx, d.queue)
	}
	if err != nil {
		return fmt.Errorf("the queue %s is left, and will go by itself once it is idle: %w", d.queue, err)
	}
	return nil
}

// awaitParked waits until nothing is parked for the drill's queue. Were that
// deleted sooner, the messages would end up among the deployment's dead letters.
func (d *deployment) awaitParked(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	primary := d.brokers[targetPrimary]
	conn, err := remote.Dial(ctx, remote.Config{Connection: primary.Connection, TLS: primary.TLS})
	if err != nil {
		return err
	}
	defer conn.Close()
	facts, err := conn.Authorize(ctx, "")
	if err != nil || facts.Namespace == "" { // a hosted primary does not say under which name it is parked for
		return err
	}
	// A paused syphon moves nothing, and measures the backlog.
	watcher, err := syphon.New(syphon.Config{
		Namespace: facts.Namespace, Primary: primary.Connection.Reveal(), Secondary: d.brokers[targetSecondary].Connection.Reveal(),
		TLS: primary.TLS, Allow: []string{d.queue}, Paused: true, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { _ = watcher.Run(ctx) })
	for sleep(ctx, pollEvery) {
		status := watcher.Status()
		parked := slices.ContainsFunc(status.Destinations, func(to syphon.Destination) bool { return to.Path == d.queue && to.Depth > 0 })
		if !parked && !status.SurveyedAt.IsZero() {
			return nil
		}
	}
	return errors.New("some of its messages may still be parked")
}
