package machine

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/blob"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

// The messaging rules are tested through package namespace, against a reference
// model. These tests are for what cannot be seen from there.

// memoryLog is a log that reclaims exactly what a checkpoint says it may.
type memoryLog struct {
	entries [][]byte
	cut     uint64
	live    map[blob.Ref]bool
}

func (l *memoryLog) Read(refs []blob.Ref) ([][]byte, error) {
	bodies := make([][]byte, len(refs))
	for i, ref := range refs {
		if ref.Index > l.cut || l.live[ref] {
			bodies[i], _ = blob.Open(l.entries[ref.Index-1][ref.Offset:][:ref.Framed()])
		}
	}
	return bodies, nil
}

func (l *memoryLog) append(now int64, commands ...Command) {
	entry := make([]byte, EntryHeader)
	SetTime(entry, now)
	for _, c := range commands {
		entry = c.Append(entry)
	}
	l.entries = append(l.entries, entry)
}

func (l *memoryLog) applyLast(t *testing.T, m *Machine) []Result {
	t.Helper()
	results, err := m.Apply(uint64(len(l.entries)), l.entries[len(l.entries)-1], nil)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func randomCommand(random *rand.Rand, m *Machine, now int64) Command {
	paths := []string{"a", "b", "t", "t/Subscriptions/x", "t/Subscriptions/y"}
	path, word := paths[random.IntN(len(paths))], fmt.Sprint(random.IntN(20))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	e, err := m.Find(path)
	if err != nil || oneIn(15) {
		kind := map[int]entity.Kind{1: entity.Queue, len(paths[3]): entity.Subscription}[len(path)]
		if path == "t" {
			kind = entity.Topic
		}
		d := entity.New(kind, path)
		d.RequiresSession, d.DetectDuplicates, d.MaxDeliveryCount = path == "b" || path == paths[3], path == "t", 2
		if kind != entity.Topic && !d.RequiresSession && oneIn(2) {
			d.ForwardTo, d.ForwardDeadLettersTo = []string{"", "b", "t"}[random.IntN(3)], "b"
		}
		if err == nil {
			return Change{Op: []Op{OpUpdate, OpUpdate, OpUpdate, OpDelete}[random.IntN(4)], Path: path, Description: &d}
		}
		if kind != entity.Subscription {
			return Change{Op: OpCreate, Description: &d}
		}
		return Change{Op: OpCreate, Description: &d, Rules: []filter.Rule{filter.Default(), {
			Name: "r", Filter: filter.Filter{Kind: filter.SQL, Expression: "sys.MessageId > '5'"}, Action: &filter.Action{Expression: "SET id = newid()"},
		}}}
	}
	q := &e.Queues[random.IntN(2)]
	switch seq := e.lastSeq - Seq(random.IntN(5)); random.IntN(9) {
	case 0, 1:
		outcome := []Outcome{Complete, Abandon, Defer, DeadLetter, Expire}[random.IntN(5-2*int(q.Subqueue))]
		return Settle{Queue: q.ID(), Seq: max(seq, 0), Outcome: outcome, Edits: message.Edits("").SetProperty("p"+word[:1], word)}
	case 2:
		return SetSessionState{Queue: e.Main().ID(), Session: word, State: [][]byte{nil, {}, []byte(word)}[random.IntN(3)]}
	case 3:
		return []Command{Activate{}, Forward{}, Age{Quiet: quietLife / 4}, Cancel{Path: path, Numbers: []int64{int64(seq), -random.Int64N(20)}}}[random.IntN(4)]
	}
	if oneIn(6) {
		send := Enqueue{Path: paths[random.IntN(3)], Messages: [][]byte{message.DataBody([]byte(word))}}
		return Transaction{&send, &Via{Entity: path, Send: send}, Settle{Queue: q.ID(), Seq: e.lastSeq}, SetSessionState{Queue: e.Main().ID(), Session: word}}
	}
	properties := message.Edits("").SetField(message.ID, word).SetField(message.SessionID, word[:1])
	if oneIn(3) {
		properties = properties.SetAnnotation(message.AnnotationScheduledAt, time.UnixMilli(now+5000)).SetAnnotation(stream.AnnotationHandle, -random.Int64N(20))
	}
	sent := message.Message{Body: message.DataBody([]byte(word))}
	stamps := &stream.Stamps{Stream: stream.ID{word[0]}, Sends: []stream.Send{{Number: 1 + random.Uint64N(500), Messages: 1}}, Close: oneIn(20)}
	return &Enqueue{Path: path, Messages: [][]byte{new(sent.Edited(properties)).Append(nil)}, Stamps: stamps}
}

// A replica that is saved and loaded again and again, on a log that forgets all
// that it may, must stay equal to one that only ever applied the entries.
func TestACheckpointHoldsTheWholeState(t *testing.T) {
	for seed := range uint64(10) {
		random, log := rand.New(rand.NewPCG(seed, 0)), &memoryLog{}
		steady, reloaded := New(log), New(log)
		for now := int64(1000); now < 1_000_000; now += 1000 {
			log.append(now, randomCommand(random, steady, now), randomCommand(random, steady, now))
			if want, got := fmt.Sprint(log.applyLast(t, steady)), fmt.Sprint(log.applyLast(t, reloaded)); got != want {
				t.Fatalf("seed %d, at %d: results %s, want %s", seed, now, got, want)
			}
			if random.IntN(10) > 0 {
				continue
			}
			want, _ := steady.Save(nil)
			state, live := reloaded.Save(nil)
			if !bytes.Equal(state, want) {
				t.Fatalf("seed %d: the states differ at %d", seed, now)
			}
			log.cut, log.live = uint64(len(log.entries)), map[blob.Ref]bool{}
			for _, ref := range live {
				log.live[ref] = true
			}
			var err error
			if reloaded, err = Load(state, log); err != nil {
				t.Fatal(err)
			}
			for e := range steady.byID.Values() {
				if got := reloaded.byPath[entity.Fold(e.Path)].Info(0).Counts; got != e.Info(0).Counts {
					t.Fatalf("seed %d, at %d: %s has %+v, and %+v when loaded", seed, now, e.Path, e.Info(0).Counts, got)
				}
			}
		}
	}
}

// stampedQueue is a machine with one queue, and ways to use a stream and to ask after it.
func stampedQueue(t *testing.T) (apply func(...Command) error, use, probe func(n int) Command, m *Machine) {
	t.Helper()
	log := &memoryLog{}
	m = New(log)
	apply = func(commands ...Command) error {
		log.append(int64(len(log.entries)+1)*int64(entity.Day), commands...)
		return log.applyLast(t, m)[0].Err
	}
	id := func(n int) stream.ID { return stream.ID{byte(n >> 16), byte(n >> 8), byte(n)} }
	use = func(n int) Command {
		return &Enqueue{Path: "q", Stamps: &stream.Stamps{Stream: id(n), Sends: []stream.Send{{Number: 1}}}}
	}
	probe = func(n int) Command { return &Enqueue{Path: "q", Stamps: &stream.Stamps{Stream: id(n), After: 1}} }
	if err := apply(Change{Op: OpCreate, Description: new(entity.New(entity.Queue, "q"))}); err != nil {
		t.Fatal(err)
	}
	return apply, use, probe, m
}

func TestStampsAgeByQuietTimeAlone(t *testing.T) {
	apply, use, probe, _ := stampedQueue(t)
	_ = apply(use(1), use(2))
	for range 30 { // a month of outage
		_ = apply(Age{})
	}
	_ = apply(Age{Quiet: quietLife - 1})
	if err := apply(probe(1)); err != nil {
		t.Errorf("before seven quiet days: %v", err)
	}
	_ = apply(Age{Quiet: 1})
	if used, idle := apply(probe(1)), apply(probe(2)); used != nil || !errors.Is(idle, fault.OutOfTurn) {
		t.Errorf("after seven quiet days: %v for the stream in use, %v for the idle one", used, idle)
	}
}

func TestTheIdlestStreamsAreEvictedAndCounted(t *testing.T) {
	apply, use, probe, m := stampedQueue(t)
	_ = apply(use(MaxStreams))
	var rest []Command
	for n := range MaxStreams {
		rest = append(rest, use(n))
	}
	_ = apply(rest...)
	if idlest, newest := apply(probe(MaxStreams)), apply(probe(MaxStreams-1)); !errors.Is(idlest, fault.OutOfTurn) || newest != nil {
		t.Errorf("%v for the idlest stream, %v for the newest", idlest, newest)
	}
	if m.Totals.StampEvictions != MaxStreams/10 {
		t.Errorf("%d evictions were counted", m.Totals.StampEvictions)
	}
}

func scheduled(at, handle int64, size int) Command {
	sent := message.Message{Body: message.DataBody(make([]byte, size))}
	properties := message.Edits("").SetAnnotation(message.AnnotationScheduledAt, time.UnixMilli(at)).SetAnnotation(stream.AnnotationHandle, handle)
	return &Enqueue{Path: "q", Messages: [][]byte{new(sent.Edited(properties)).Append(nil)}}
}

// An application that sends on a message which it received can bring its handle a second time.
func TestASharedHandleMeansTheSameAfterACheckpoint(t *testing.T) {
	log := &memoryLog{}
	steady := New(log)
	log.append(1, Change{Op: OpCreate, Description: new(entity.New(entity.Queue, "q"))}, scheduled(9, -1, 0), scheduled(2, -1, 0))
	log.applyLast(t, steady)
	log.append(2, Activate{})
	log.applyLast(t, steady)
	state, _ := steady.Save(nil)
	reloaded, err := Load(state, log)
	if err != nil {
		t.Fatal(err)
	}
	log.append(3, Cancel{Path: "q", Numbers: []int64{-1}})
	if want, got := fmt.Sprint(log.applyLast(t, steady)), fmt.Sprint(log.applyLast(t, reloaded)); got != want {
		t.Errorf("the cancel gave %s, and %s after a restart", want, got)
	}
}

func TestAChoreReadsABoundedNumberOfBytes(t *testing.T) {
	log := &memoryLog{}
	m := New(log)
	commands := []Command{Change{Op: OpCreate, Description: new(entity.New(entity.Queue, "q"))}}
	for range 100 {
		commands = append(commands, scheduled(2, 0, 250<<10))
	}
	log.append(1, commands...)
	log.applyLast(t, m)
	log.append(2, Activate{})
	log.applyLast(t, m)
	if moved := m.byPath["q"].Main().Messages.Len(); moved == 0 || moved*250<<10 > 17<<20 {
		t.Errorf("one command read %d messages of 250 KiB", moved)
	}
}
