// Package chaos runs disaster-recovery drills: a load of paired sends, faults at
// set times, and a verdict on each of Twinbus's promises.
//
// The verdict rests on what senders were told and what receivers were given,
// never on a broker's own counts, so a broker that loses, doubles, reorders or
// alters a message fails the drill. A report also says what was not tested.
package chaos

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/twinbus/twinbus/chaos/internal/process"
	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/internal/remote"
)

// Options say where a drill runs. The zero value builds two regions from the
// running executable.
type Options struct {
	// Executable is the twinbus binary that serves the regions.
	Executable string
	// Logs, if set, is a folder in which to keep the regions' logs.
	Logs string
	// Deployment, if set, is drilled in place of regions built for the purpose.
	Deployment *Deployment
	// Watch, if set, is called several times a second, never concurrently.
	Watch func(Progress)
}

// Deployment is a running pair of brokers.
type Deployment struct {
	// Primary and Secondary are connection strings, each with a Manage key of
	// that broker's own namespace.
	Primary, Secondary string
	// TLS is for both. Nil trusts the system's roots.
	TLS *tls.Config
}

// Progress is a drill's state at one moment.
type Progress struct {
	Elapsed time.Duration
	// Counts are running totals, in which Lost is what has yet to arrive.
	ledger.Counts
	// Parking is how many of the Senders have failed over and not yet back.
	Senders, Parking int
	// Faults are those in force.
	Faults []Fault
	// Events have happened since the last Progress.
	Events []Event
}

// stage is a pair of regions on which faults can be played.
type stage interface {
	// access is how senders and receivers get in.
	access() access
	// begin starts a fault, and returns the function that ends it.
	begin(context.Context, Fault) (end func(context.Context) error, err error)
	// err reports a breakdown that was no part of the drill.
	err() error
	// setting says where the drill ran, and caveats what it does not show there.
	setting() string
	caveats() []string
	close() error
}

type access struct {
	namespace, queue   string // namespace is "" if the brokers can tell it
	primary, secondary string // the senders' connection strings
	receivers          remote.Config
	sidecars           []sidecar // by sender, if the scenario has gateways
}

// Run runs a drill, and leaves nothing behind. A broken promise is in the
// report; an error means that the drill could not be carried out.
func Run(ctx context.Context, s Scenario, options Options) (report *Report, err error) {
	if err := s.Check(); err != nil {
		return nil, fmt.Errorf("scenario %s: %w", s.Name, err)
	}
	var st stage
	if options.Deployment != nil {
		st, err = enterDeployment(ctx, &s, options.Deployment)
	} else {
		self, _ := os.Executable() // without it, starting a region says what is wrong
		st, err = buildRegions(ctx, &s, cmp.Or(options.Executable, self), options.Logs)
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, st.close()) }()
	d := newDrill(&s, st, options.Watch)
	if routers, watching := st.(routed); watching {
		return routers.run(ctx, d)
	}
	return d.run(ctx)
}

// KeeperCommand is the subcommand under which [Options.Executable] must call
// [Keep], with its standard input and the one argument that follows.
const KeeperCommand = process.KeeperCommand

// Keep clears away a drill's processes and files should the drill be killed.
func Keep(stdin io.Reader, argument string) error { return process.Keep(stdin, argument) }
