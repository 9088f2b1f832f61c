package paired

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinbus/twinbus/internal/remote"
)

const (
	// SetupTimeout bounds connecting and attaching, and so how long a region
	// that was cut off goes unnoticed once it is back.
	SetupTimeout = 5 * time.Second
	// forgetFailure is the age at which a failure says nothing about the present.
	forgetFailure = 5 * time.Second
)

// region shares one connection to a broker among the destinations, and dials it
// again when one of them asks.
type region struct {
	connect func(context.Context) (*remote.Conn, error)
	life    context.Context
	tasks   sync.WaitGroup

	mu       sync.Mutex
	conn     *remote.Conn
	dialing  chan struct{} // closed when the dial ends; nil if there is none
	failure  error
	failedAt time.Time
	retryAt  time.Time
	pauses   backoff.BackOff
}

func newRegion(life context.Context, connect func(context.Context) (*remote.Conn, error)) *region {
	return &region{life: life, connect: connect, pauses: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMaxInterval(time.Second),
		backoff.WithMaxElapsedTime(0),
	)}
}

// connection returns the open connection, dialling if need be. While the region
// is known to be down it fails at once, and dials in the background.
func (r *region) connection(ctx context.Context) (*remote.Conn, error) {
	for {
		conn, dialing, err := r.poll()
		if conn != nil || err != nil {
			return conn, err
		}
		select {
		case <-dialing:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *region) poll() (conn *remote.Conn, dialing <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		return nil, nil, ErrClosed
	}
	if r.conn != nil && r.conn.Err() == nil {
		return r.conn, nil, nil
	}
	if r.dialing == nil && !time.Now().Before(r.retryAt) {
		if time.Since(r.failedAt) > forgetFailure {
			r.failure = nil
		}
		r.dialing = make(chan struct{})
		r.tasks.Go(r.dial)
	}
	return nil, r.dialing, r.failure
}

// dial makes a connection, and stays to close it.
func (r *region) dial() {
	conn, err := r.connect(r.life)
	r.mu.Lock()
	close(r.dialing)
	r.conn, r.dialing, r.failure, r.failedAt = conn, nil, err, time.Now()
	if err != nil {
		r.retryAt = r.failedAt.Add(r.pauses.NextBackOff())
		r.mu.Unlock()
		return
	}
	r.pauses.Reset()
	r.mu.Unlock()
	select {
	case <-conn.Done():
	case <-r.life.Done():
	}
	conn.Close()
}

// abandon gives up a connection to a broker that has stopped answering.
func (r *region) abandon(conn *remote.Conn, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn.Abandon(cause)
	if r.conn == conn {
		r.failure, r.failedAt = conn.Err(), time.Now()
	}
}

// wait returns once a region whose life has ended has closed its connection.
func (r *region) wait() {
	r.mu.Lock()
	r.conn = nil // no dial begins after this
	r.mu.Unlock()
	r.tasks.Wait()
}
