package shard

import (
	"github.com/twinbus/twinbus/internal/dispatch"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
)

// Step is a part of a transaction. It gives its command, or says why it has
// lost the lock that it needs; the shard asks again at the moment of commit.
type Step struct {
	command func(*Shard) (machine.Command, error)
}

// CommandStep is a step that needs no lock.
func CommandStep(c machine.Command) Step {
	return Step{func(*Shard) (machine.Command, error) { return c, nil }}
}

// SettleStep settles a message of the queue at an address.
func SettleStep(a entity.Address, settlement dispatch.Settlement) Step {
	return Step{func(s *Shard) (machine.Command, error) {
		e, err := s.machine.Find(a.Path)
		if err != nil {
			return nil, err
		}
		return s.dispatcher.Check(&e.Queues[a.Subqueue], settlement)
	}}
}

// SessionStateStep replaces the state of the session that r holds.
func (r *Receiver) SessionStateStep(state []byte) Step {
	return Step{func(*Shard) (machine.Command, error) {
		id, _, _ := r.state.Session()
		return machine.SetSessionState{Queue: r.queue, Session: id, State: state}, r.state.CheckSession()
	}}
}

// Try reports whether a step has its lock now.
func (s *Shard) Try(step Step) error {
	return s.lead(func(*dispatch.Dispatcher, int64) error {
		_, err := step.command(s)
		return err
	})
}

// Transact commits the steps as one, and calls done as [Shard.Enqueue] does. If
// the state machine refuses them, the messages that they would have settled are
// unlocked.
func (s *Shard) Transact(steps []Step, done func(error)) {
	s.mu.Lock()
	err := s.awaitRoom(true)
	if err == nil {
		err = s.proposeTransaction(steps, done)
	}
	s.mu.Unlock()
	if err != nil {
		done(err)
	}
}

func (s *Shard) proposeTransaction(steps []Step, done func(error)) error {
	var commands machine.Transaction
	var settles []machine.Settle
	settled := map[machine.Settle]bool{}
	for _, step := range steps {
		c, err := step.command(s)
		if err != nil {
			return err
		}
		if settle, ok := c.(machine.Settle); ok {
			message := machine.Settle{Queue: settle.Queue, Seq: settle.Seq}
			if settled[message] {
				return fault.NotAllowed.Errorf("message %d is settled twice", settle.Seq)
			}
			settles, settled[message] = append(settles, settle), true
		}
		commands = append(commands, c)
	}
	for _, settle := range settles {
		s.dispatcher.Reserve(settle)
	}
	s.stateWrites.Add(1) // it may hold one
	s.add(commands, request{grows: true, done: func(err error) {
		if s.stateWrites.Add(-1); err != nil {
			_ = s.lead(func(d *dispatch.Dispatcher, _ int64) error { // a stopping shard has no locks
				for _, settle := range settles {
					d.Unreserve(settle)
				}
				return nil
			})
		}
		done(err)
	}})
	return nil
}
