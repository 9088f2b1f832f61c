package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/twinbus/twinbus/chaos/internal/process"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
)

const (
	localNamespace = "drill-primary"
	localQueue     = "orders"
)

// regions is a stage of real processes on loopback. Everyone reaches a broker
// through a proxy of their own, so that each path can fail by itself.
type regions struct {
	scenario  *Scenario
	logs      string
	group     *process.Group
	processes map[string]*process.Process
	brokers   map[string]sas.Connection // direct, past the proxies
	proxies   map[hop]*impair.Proxy
	sidecars  []sidecar
	pool      pool // empty unless the scenario has routing
}

type hop struct{ from, to string }

var hops = []hop{
	{fromSenders, targetPrimary}, {fromSenders, targetSecondary}, {fromReceivers, targetPrimary},
	{fromSyphon, targetPrimary}, {fromSyphon, targetSecondary},
}

type settings = map[string]any

func buildRegions(ctx context.Context, s *Scenario, executable, logs string) (stage, error) {
	group, err := process.NewGroup(executable)
	if err != nil {
		return nil, err
	}
	r := &regions{
		scenario: s, logs: logs, group: group,
		processes: map[string]*process.Process{}, brokers: map[string]sas.Connection{}, proxies: map[hop]*impair.Proxy{},
	}
	st, start := stage(r), r.start
	if s.Routing != nil {
		st, start = routed{r}, routed{r}.start
	}
	if err = r.lay(ctx); err == nil {
		err = start(ctx)
	}
	if err == nil {
		err = r.startGateways(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return st, nil
}

// lay picks the brokers' addresses and keys, and opens the paths to them.
func (r *regions) lay(ctx context.Context) error {
	for _, name := range []string{targetPrimary, targetSecondary} {
		address, err := process.FreeAddress()
		if err != nil {
			return err
		}
		r.brokers[name] = sas.Connection{Host: address, Plain: true, KeyName: "drill-" + rand.Text(), Key: sas.NewSecret()}
	}
	located := map[string]string{fromSenders: r.scenario.Regions.SendersIn, fromReceivers: targetPrimary, fromSyphon: targetSecondary}
	for _, h := range hops {
		proxy, err := impair.NewProxy(ctx, r.brokers[h.to].Host)
		if err != nil {
			return err
		}
		if r.proxies[h] = proxy; located[h.from] != h.to {
			proxy.Apply(impair.Effect{Delay: r.scenario.Regions.RoundTrip})
		}
	}
	return nil
}

// connection is how someone reaches a broker. One key, the primary's, works in
// both regions, unless a broker without stamps rules out the catalog's copy.
func (r *regions) connection(from, to string) sas.Connection {
	c := r.brokers[targetPrimary]
	if !r.scenario.keepsStamps() {
		c = r.brokers[to]
	}
	c.Host = r.proxies[hop{from, to}].Addr()
	return c
}

func (r *regions) start(ctx context.Context) error {
	s := r.scenario
	syphons := s.Regions.Syphons
	if !s.keepsStamps() {
		syphons = max(syphons, 1) // it needs an allow-list, or the secondary's own key
	}
	home := r.connection(fromSyphon, targetPrimary).Reveal()

	primary := r.brokerSettings(targetPrimary, s.Regions.Primary)
	primary["entities"] = settings{"queues": []settings{{
		"name": localQueue, "requires-session": s.Load.Sessions > 0, "lock-duration": lockDuration, "max-delivery-count": maxDeliveries,
	}}}
	secondary := r.brokerSettings(targetSecondary, s.Regions.Secondary)
	secondary["secondary-for"] = []settings{{"namespace": localNamespace, "connection": home, "syphon": syphons == 0}}
	err := r.launch(ctx, targetPrimary, "serve", primary)
	if err == nil {
		err = r.launch(ctx, targetSecondary, "serve", secondary)
	}
	for i := 0; i < syphons && err == nil; i++ {
		err = r.launch(ctx, syphonName(i), "syphon", settings{
			"namespace": localNamespace, "primary": home, "secondary": r.connection(fromSyphon, targetSecondary).Reveal(), "allow": localQueue,
		})
	}
	return err
}

func (r *regions) brokerSettings(name string, region Region) settings {
	c := r.brokers[name]
	return settings{
		"namespace": "drill-" + name, "data": name, "listen": c.Host, "stamps": region.Stamps,
		"keys":   []settings{{"name": c.KeyName, "key": string(c.Key), "rights": "manage"}},
		"drills": slices.ContainsFunc(r.scenario.Faults, func(f Fault) bool { return f.Kind == FullDisk && f.target() == name }),
	}
}

func (r *regions) launch(ctx context.Context, name, command string, config settings) error {
	ops, err := process.FreeAddress()
	if err != nil {
		return err
	}
	config["ops"] = ops
	r.pool.enrol(name, config)
	text, err := yaml.Marshal(config)
	if err == nil {
		err = os.WriteFile(filepath.Join(r.group.Dir, name+".yaml"), text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("configure the %s: %w", name, err)
	}
	r.processes[name] = r.group.Add(name, ops, command, "--config", name+".yaml")
	return r.processes[name].Start(ctx)
}

func (r *regions) access() access {
	a := access{
		queue: localQueue, sidecars: r.sidecars,
		primary: r.connection(fromSenders, targetPrimary).Reveal(), secondary: r.connection(fromSenders, targetSecondary).Reveal(),
		receivers: remote.Config{Connection: r.connection(fromReceivers, targetPrimary)},
	}
	if !r.scenario.keepsStamps() {
		a.namespace = localNamespace
	}
	return a
}

func (r *regions) begin(ctx context.Context, f Fault) (end func(context.Context) error, err error) {
	switch p := r.processes[f.target()]; f.Kind {
	case Kill:
		if err = p.Err(); err == nil {
			p.Kill()
		}
		return p.Start, err
	case Freeze:
		return func(context.Context) error { return p.Freeze(false) }, p.Freeze(true)
	case FullDisk:
		return switchOn(ctx, control.Client{Connection: r.brokers[f.target()]}, f)
	}
	var ends []func()
	for h, proxy := range r.proxies {
		if h.to == f.target() && (f.From == "" || f.From == h.from) {
			ends = append(ends, proxy.Apply(f.effect()))
		}
	}
	return func(context.Context) error {
		for _, end := range ends {
			end()
		}
		return nil
	}, nil
}

func (r *regions) err() error { return r.group.Err() }

func (r *regions) setting() string {
	text := fmt.Sprintf("Two regions built for the drill, as %d processes", len(r.processes))
	if g := r.scenario.Regions; g.RoundTrip > 0 {
		text += fmt.Sprintf(", with a round trip of %v between them and the senders beside the %s", g.RoundTrip, g.SendersIn)
	}
	return text + "."
}

func (r *regions) caveats() []string {
	caveats := []string{"A real network, and TLS: both regions ran on this machine, over plain loopback connections."}
	if r.scenario.has(Kill) {
		caveats = append(caveats, "Loss of power: a killed process leaves the system's file cache as it was.")
	}
	if !r.scenario.keepsStamps() {
		caveats = append(caveats, "Hosted Service Bus itself: a Twinbus broker with its stamps off stood in for it.")
	}
	return caveats
}

func (r *regions) close() (err error) {
	defer r.pool.close()
	for _, proxy := range r.proxies {
		defer proxy.Close()
	}
	if r.logs != "" {
		err = r.group.SaveLogs(r.logs)
	}
	return errors.Join(err, r.group.Close())
}
