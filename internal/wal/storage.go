package wal

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/twinbus/twinbus/internal/blob"
)

// Raft sees the unbroken log above the checkpoint.
var _ raft.Storage = (*Log)(nil)

// InitialState implements [raft.Storage].
func (l *Log) InitialState() (*pb.HardState, *pb.ConfState, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	state := l.state.Raft
	return &pb.HardState{Term: &state.Term, Vote: &state.Vote, Commit: &state.Commit},
		&pb.ConfState{Voters: slices.Clone(l.state.Voters), AutoLeave: new(false)}, nil
}

// FirstIndex implements [raft.Storage].
func (l *Log) FirstIndex() (uint64, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.state.Checkpoint.Index + 1, nil
}

// LastIndex implements [raft.Storage].
func (l *Log) LastIndex() (uint64, error) { return l.last, nil }

// Term implements [raft.Storage].
func (l *Log) Term(index uint64) (uint64, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch {
	case index < l.state.Checkpoint.Index:
		return 0, raft.ErrCompacted
	case index > l.last:
		return 0, raft.ErrUnavailable
	case index == 0:
		return 0, nil
	}
	return l.state.Terms[l.state.termsThrough(index)-1].Term, nil
}

// Snapshot implements [raft.Storage]. Raft asks for one only to send to a
// follower, and a group of one has none.
func (*Log) Snapshot() (*pb.Snapshot, error) { return nil, raft.ErrSnapshotTemporarilyUnavailable }

// Entries implements [raft.Storage].
func (l *Log) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if first, _ := l.FirstIndex(); lo < first {
		return nil, raft.ErrCompacted
	}
	var entries []*pb.Entry
	var size uint64
	for index := lo; index < hi; index++ {
		e, err := l.entry(index)
		if err != nil {
			return nil, err
		}
		if size += headerSize + uint64(len(e.GetData())); size > maxSize && len(entries) > 0 {
			break
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (l *Log) entry(index uint64) (*pb.Entry, error) {
	if behind := l.last - index; index <= l.last && behind < uint64(len(l.unapplied)) {
		return l.unapplied[uint64(len(l.unapplied))-1-behind], nil
	}
	at, found := l.locate(blob.Ref{Index: index})
	if !found {
		return nil, raft.ErrUnavailable
	}
	h, data, err := at.segment.readRecord(at.position - headerSize)
	if err != nil {
		return nil, err
	}
	return &pb.Entry{Index: &h.index, Term: &h.term, Type: new(pb.EntryType(h.kind - kindEntry)), Data: data}, nil
}

// Applied lets go of the entries up to index, whose memory the caller may reuse.
func (l *Log) Applied(index uint64) {
	l.unapplied = slices.DeleteFunc(l.unapplied, func(e *pb.Entry) bool { return e.GetIndex() <= index })
}
