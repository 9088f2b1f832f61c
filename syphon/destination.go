package syphon

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/twinbus/twinbus/internal/entity"
)

const (
	// longestWait is the most time between two tries of a stuck destination.
	longestWait = 5 * time.Second
	// forgetAfter drops an unused destination from the status and the metrics.
	forgetAfter = time.Hour
	// smoothing is roughly the time over which the pace of draining is averaged.
	smoothing = 5 * time.Second
)

// destinations is what the syphon knows of the entities that it sends to.
type destinations struct {
	mu         sync.Mutex
	byPath     map[string]*destination
	surveyedAt time.Time
	surveyErr  error
}

// destination is shared by all the sessions that lead to one entity.
type destination struct {
	path string

	mu       sync.Mutex
	usedAt   time.Time
	problem  error
	waits    *backoff.ExponentialBackOff
	retryAt  time.Time
	sent     int64
	dead     int64
	warnedAt time.Time
	backlog  backlog
	pace     float64 // by which the backlog shrinks, in messages a second
}

func (ds *destinations) get(path string) *destination {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.getLocked(path)
}

func (ds *destinations) getLocked(path string) *destination {
	path = strings.ToValidUTF8(entity.Fold(path), "?")
	if ds.byPath == nil {
		ds.byPath = map[string]*destination{}
	}
	if ds.byPath[path] == nil {
		ds.byPath[path] = &destination{path: path, usedAt: time.Now(), waits: newBackoff(longestWait)}
	}
	return ds.byPath[path]
}

// record takes in a survey of the transfer queues, or its failure.
func (ds *destinations) record(now time.Time, found map[string]backlog, err error) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.surveyErr = err; err != nil {
		return
	}
	backlogs := map[*destination]backlog{}
	for path, b := range found {
		d := ds.getLocked(path)
		backlogs[d] = backlogs[d].plus(b)
	}
	maps.DeleteFunc(ds.byPath, func(_ string, d *destination) bool {
		return d.observe(now, now.Sub(ds.surveyedAt), backlogs[d]) > forgetAfter
	})
	ds.surveyedAt = now
}

// observe returns for how long the destination has been unused.
func (d *destination) observe(now time.Time, elapsed time.Duration, b backlog) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	latest := float64(d.backlog.messages-b.messages) / elapsed.Seconds()
	switch {
	case b.oldest.IsZero():
		d.pace, d.problem = 0, nil
	case d.pace <= 0: // how fast it grew says nothing of how fast it will drain
		d.pace = latest
	default:
		d.pace += (latest - d.pace) * min(elapsed.Seconds()/smoothing.Seconds(), 1)
	}
	if d.backlog = b; b != (backlog{}) {
		d.usedAt = now
	}
	return now.Sub(d.usedAt)
}

// mayTry lets one session through at the end of each wait, to find out for all.
func (d *destination) mayTry(now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.problem != nil && now.Before(d.retryAt) {
		return false
	}
	if d.problem != nil {
		d.retryAt = now.Add(d.waits.NextBackOff())
	}
	return true
}

// refused starts the waiting, and reports whether that is worth logging.
func (d *destination) refused(cause error) (news bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.problem == nil {
		d.waits.Reset()
		d.retryAt = time.Now().Add(d.waits.NextBackOff())
		news = d.mayWarn()
	}
	d.problem = cause
	return news
}

// stopWaiting lets every session try again, as one that had waited got through.
func (d *destination) stopWaiting() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.problem = nil
}

func (d *destination) delivered(messages int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.usedAt = time.Now(); messages > 0 { // a marker passes even a full destination
		d.sent += int64(messages)
		d.problem = nil
	}
}

// deadLettered counts messages, and reports whether they are worth logging.
func (d *destination) deadLettered(messages int) (news bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usedAt = time.Now()
	d.dead += int64(messages)
	return d.mayWarn()
}

func (d *destination) mayWarn() bool {
	if time.Since(d.warnedAt) < time.Minute {
		return false
	}
	d.warnedAt = time.Now()
	return true
}

func (ds *destinations) describe(status *Status) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	status.SurveyedAt, status.SurveyProblem = ds.surveyedAt, text(ds.surveyErr)
	status.Destinations = []Destination{}
	for _, path := range slices.Sorted(maps.Keys(ds.byPath)) {
		status.Destinations = append(status.Destinations, ds.byPath[path].describe())
	}
}

func (d *destination) describe() Destination {
	d.mu.Lock()
	defer d.mu.Unlock()
	out := Destination{
		Path: d.path, Depth: d.backlog.messages, Bytes: d.backlog.bytes, DeadLetters: d.backlog.dead,
		Delivered: d.sent, DeadLettered: d.dead, Problem: text(d.problem),
	}
	if !d.backlog.oldest.IsZero() {
		out.OldestSeconds = max(time.Since(d.backlog.oldest), 0).Seconds()
	}
	if out.Depth == 0 {
		out.DrainSeconds = new(0.0)
	} else if seconds := float64(out.Depth) / d.pace; d.pace > 0 && seconds < (30*24*time.Hour).Seconds() {
		out.DrainSeconds = &seconds
	}
	return out
}
