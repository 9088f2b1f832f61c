package shard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/machine"
)

// Session returns the session that the receiver holds, if it holds one.
func (r *Receiver) Session() (id string, lockedUntil time.Time, held bool) {
	r.shard.mu.Lock()
	defer r.shard.mu.Unlock()
	id, until, held := r.state.Session()
	return id, time.UnixMilli(until), held
}

// RenewSession extends the session's lock, and returns the new end.
func (r *Receiver) RenewSession() (time.Time, error) {
	var until int64
	err := r.shard.lead(func(d *dispatch.Dispatcher, now int64) (err error) {
		until, err = d.RenewSession(r.state, now)
		return err
	})
	return time.UnixMilli(until), err
}

// SetSessionState replaces the session's state; nil clears it.
func (r *Receiver) SetSessionState(ctx context.Context, state []byte) error {
	s := r.shard
	result, err := await(ctx, func(done func(error)) {
		// Checked and proposed in one step, so that no write can follow the next holder's.
		err := s.lead(func(*dispatch.Dispatcher, int64) error {
			if err := cmp.Or(r.state.CheckSession(), s.pending.checkCarry(len(state))); err != nil {
				return err
			}
			// A receiver may need this to get through its messages, so on a full disk it is
			// left to the committer, which refuses it only once the reserve runs low.
			id, _, _ := r.state.Session()
			s.stateWrites.Add(1)
			s.pending.carried += len(state)
			s.add(machine.SetSessionState{Queue: r.queue, Session: id, State: state}, request{grows: len(state) > 0, done: func(err error) {
				s.stateWrites.Add(-1)
				done(err)
			}})
			return nil
		})
		if err != nil {
			done(err)
		}
	})
	return cmp.Or(err, result)
}

// SessionState returns the session's state, or nil if it has none.
func (r *Receiver) SessionState(ctx context.Context) ([]byte, error) {
	s := r.shard
	if s.stateWrites.Load() > 0 { // one of them may be the last holder's
		if _, err := s.Commit(ctx, machine.Barrier{}); err != nil {
			return nil, err
		}
	}
	for {
		var ref blob.Ref
		err := s.lead(func(*dispatch.Dispatcher, int64) error {
			id, _, _ := r.state.Session()
			if session := r.state.Queue().Session(id); session != nil {
				ref = session.State
			}
			return r.state.CheckSession()
		})
		if err != nil || ref == (blob.Ref{}) {
			return nil, err
		}
		if state, err := s.Read(ref); state != nil || err != nil {
			return state, err
		}
		if err := ctx.Err(); err != nil { // else it was replaced and reclaimed meanwhile
			return nil, fmt.Errorf("read the session's state: %w", err)
		}
	}
}
