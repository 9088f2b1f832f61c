package remote

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"
)

const (
	// headStart is how long plain AMQP has to itself, unless it fails sooner.
	headStart = 300 * time.Millisecond
	// tieBreak is how long a WebSocket that has won waits for plain AMQP, if that
	// worked last time. A broker that thaws answers both at once.
	tieBreak = 100 * time.Millisecond
	// retryPause is between tries of a road that fails while another hangs.
	retryPause = 500 * time.Millisecond
	// oldNews is how long after a failed Dial its caller is taken to know of the outage.
	oldNews = 5 * time.Second
)

// Fallback makes [Dial] try WebSockets too, for sites that block the AMQP port.
// Share one among the connections to all regions.
//
// It never delays the news of an outage. Dial fails as soon as the road that
// worked last time does, and only the next Dial waits for the others. With no
// last time, it fails as soon as plain AMQP has failed here and worked for some
// other broker; before that there was nowhere to fail over to.
type Fallback struct {
	port int
	only bool

	portOpen     chan struct{} // closed once any broker has been reached by plain AMQP
	notePortOpen func()
	outcomes     sync.Map // the last outcome for each address
}

type outcome struct {
	worked   string    // the name of the road that last did
	failedAt time.Time // of the last Dial, if it failed
}

// NewFallback makes a Fallback that seeks WebSockets at port or, for 0, at the
// broker's own, and at 443 too if that is 5671. With only, it skips plain AMQP.
func NewFallback(port int, only bool) *Fallback {
	f := &Fallback{port: port, only: only, portOpen: make(chan struct{})}
	f.notePortOpen = sync.OnceFunc(func() { close(f.portOpen) })
	return f
}

// road is one way to a broker.
type road struct {
	name string
	dial func(context.Context) (net.Conn, error)
}

const plainRoad = "AMQP"

func (f *Fallback) roads(config Config) (roads []road) {
	if !f.only {
		roads = append(roads, road{plainRoad, config.Socket})
	}
	host, own, _ := net.SplitHostPort(config.Connection.Address())
	ports := []string{own}
	if f.port != 0 {
		ports = []string{strconv.Itoa(f.port)}
	} else if own == "5671" && !config.Connection.Plain {
		ports = append(ports, "443")
	}
	for _, port := range ports {
		roads = append(roads, road{"WebSocket at port " + port, func(ctx context.Context) (net.Conn, error) {
			return dialWebSocket(ctx, config, net.JoinHostPort(host, port))
		}})
	}
	return roads
}

func (f *Fallback) dial(ctx context.Context, config Config) (*Conn, error) {
	stored, _ := f.outcomes.Load(config.Connection.Address())
	last, _ := stored.(outcome)
	ctx, cancel := context.WithCancel(ctx)
	r := &race{config: config, last: last, results: make(chan arrival), hurry: make(chan struct{})}
	won, err := r.run(ctx, f.roads(config), f.portOpen)
	cancel()
	r.runners.Wait()
	if last.failedAt = time.Now(); err == nil {
		last = outcome{worked: won.road}
	}
	if won.road == plainRoad {
		f.notePortOpen()
	}
	f.outcomes.Store(config.Connection.Address(), last)
	return won.conn, err
}

// race is one Dial, by several roads at once.
type race struct {
	config  Config
	last    outcome
	results chan arrival
	hurry   chan struct{} // closed to end the head start
	runners sync.WaitGroup
}

type arrival struct {
	road string
	conn *Conn
	err  error
}

func (r *race) run(ctx context.Context, roads []road, portOpen <-chan struct{}) (arrival, error) {
	endHeadStart := sync.OnceFunc(func() { close(r.hurry) })
	for i, road := range roads {
		r.runners.Go(func() { r.follow(ctx, road, i == 0 || road.name == r.last.worked) })
	}
	failures := map[string]error{}
	reported := time.Since(r.last.failedAt) < oldNews
	var outage <-chan struct{}
	for len(failures) < len(roads) {
		select {
		case a := <-r.results:
			if a.err == nil {
				return r.breakTie(a, failures[plainRoad] == nil), nil
			}
			failures[a.road] = a.err
			endHeadStart()
			switch {
			case reported:
			case a.road == r.last.worked:
				return arrival{}, a.err
			case a.road == plainRoad && r.last.worked == "":
				outage = portOpen
			}
		case <-outage:
			return arrival{}, failures[plainRoad]
		case <-ctx.Done():
			silence := lost(fmt.Errorf("connect to %s: %w", r.config.Connection.Host, ctx.Err()))
			return arrival{}, summary(roads, failures, silence)
		}
	}
	return arrival{}, summary(roads, failures, nil)
}

// summary gives the first road's failure, or its silence, and then the others'.
func summary(roads []road, failures map[string]error, silence error) error {
	err := failures[roads[0].name]
	if err == nil {
		err = silence
	}
	for _, road := range roads[1:] {
		if failure := failures[road.name]; failure != nil {
			err = fmt.Errorf("%w; by %s: %s", err, road.name, failure.Error())
		}
	}
	return err
}

func (r *race) breakTie(won arrival, plainPending bool) arrival {
	if won.road == plainRoad || r.last.worked != plainRoad || !plainPending {
		return won
	}
	select {
	case a := <-r.results:
		if a.err == nil {
			won.conn.Close()
			return a
		}
	case <-time.After(tieBreak):
	}
	return won
}

// follow tries one road until it works or the race is over.
func (r *race) follow(ctx context.Context, road road, favoured bool) {
	if !favoured {
		select {
		case <-time.After(headStart):
		case <-r.hurry:
		case <-ctx.Done():
			return
		}
	}
	for {
		conn, err := open(ctx, r.config, road.dial)
		select {
		case r.results <- arrival{road.name, conn, err}:
		case <-ctx.Done():
			if err == nil {
				conn.Close()
			}
		}
		if err == nil {
			return
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return
		}
	}
}
