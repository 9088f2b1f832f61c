package primary_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

// fate is the most that clients have been told, or have asked, about a message.
type fate int

const (
	attempted    fate = iota + 1 // it may or may not be there
	acknowledged                 // it must be there
	completing                   // it may or may not be there
	completed                    // it must be gone
)

// crashLedger is kept by the clients alone.
type crashLedger struct {
	t      *testing.T
	mu     sync.Mutex
	fates  map[string]fate
	counts [completed + 1]int
}

func (l *crashLedger) note(f fate, ids ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		l.fates[id] = max(l.fates[id], f)
		l.counts[f]++
	}
}

func (l *crashLedger) count(f fate) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[f]
}

func (l *crashLedger) arrived(m *azservicebus.ReceivedMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.fates[m.MessageID]; f == 0 || f == completed || string(m.Body) != bodyFor(m.MessageID) {
		l.t.Errorf("message %s arrived, but is unknown, completed or damaged (fate %d)", m.MessageID, f)
	}
}

// bodyFor varies in size, so that kills land in all parts of a record.
func bodyFor(id string) string { return strings.Repeat(id, 1+int(crc32.ChecksumIEEE([]byte(id))%300)) }

// sendBatches and completeAll run until the broker dies.
func (l *crashLedger) sendBatches(ctx context.Context, client *azservicebus.Client, prefix string) {
	sender := must(client.NewSender("q", nil))
	for i := 0; ; i++ {
		batch, err := sender.NewMessageBatch(ctx, nil)
		if err != nil {
			return
		}
		ids := make([]string, 1+i%4)
		for j := range ids {
			ids[j] = fmt.Sprintf("%s-%d-%d", prefix, i, j)
			check(batch.AddMessage(&azservicebus.Message{MessageID: &ids[j], Body: []byte(bodyFor(ids[j]))}, nil))
		}
		l.note(attempted, ids...)
		if sender.SendMessageBatch(ctx, batch, nil) != nil {
			return
		}
		l.note(acknowledged, ids...)
	}
}

func (l *crashLedger) completeAll(ctx context.Context, client *azservicebus.Client) {
	receiver := must(client.NewReceiverForQueue("q", nil))
	for {
		messages, err := receiver.ReceiveMessages(ctx, 8, nil)
		if err != nil {
			return
		}
		for _, m := range messages {
			l.arrived(m)
			l.note(completing, m.MessageID)
			if receiver.CompleteMessage(ctx, m, nil) != nil {
				return
			}
			l.note(completed, m.MessageID)
		}
	}
}

// churn passes large messages through another queue, so that the kills meet
// new segments, checkpoints and compaction.
func churn(ctx context.Context, client *azservicebus.Client, megabytes *atomic.Int32) {
	sender, ballast := must(client.NewSender("ballast", nil)), &azservicebus.Message{Body: make([]byte, 1<<20)}
	receiver := must(client.NewReceiverForQueue("ballast", &azservicebus.ReceiverOptions{ReceiveMode: azservicebus.ReceiveModeReceiveAndDelete}))
	for sender.SendMessage(ctx, ballast, nil) == nil {
		if _, err := receiver.ReceiveMessages(ctx, 1, nil); err != nil {
			return
		}
		megabytes.Add(1)
	}
}

// audit compares the whole queue with the ledger.
func (l *crashLedger) audit(ctx context.Context, client *azservicebus.Client) (present int) {
	receiver, found := must(client.NewReceiverForQueue("q", nil)), map[string]bool{}
	for page := must(receiver.PeekMessages(ctx, 250, nil)); len(page) > 0; page = must(receiver.PeekMessages(ctx, 250, nil)) {
		for _, m := range page {
			if l.arrived(m); found[m.MessageID] {
				l.t.Errorf("message %s is there twice", m.MessageID)
			}
			found[m.MessageID] = true
		}
	}
	for id, f := range l.fates {
		if f == acknowledged && !found[id] {
			l.t.Errorf("message %s was acknowledged, and is lost", id)
		}
	}
	return len(found)
}

func TestKillsUnderLoadLoseNothingAndReviveNothing(t *testing.T) {
	t.Parallel()
	const kills, senders, receivers = 8, 4, 3
	ledger := &crashLedger{t: t, fates: map[string]fate{}}
	broker := brokertest.StartProcess(t, brokertest.Binary(t), "entities: {queues: [{name: q, lock-duration: 5m, max-delivery-count: 100}, {name: ballast, max-message-kb: 2048}]}")
	present := 0
	for round := 0; round < kills && !t.Failed(); round++ {
		ctx, stop := context.WithCancel(bounded(t))
		var load sync.WaitGroup
		enough := ledger.count(completed) + 100 + 37*round
		for i := range senders + receivers {
			if client := brokertest.Client(t, broker); i < senders {
				load.Go(func() { ledger.sendBatches(ctx, client, fmt.Sprintf("%d-%d", round, i)) })
			} else {
				load.Go(func() { ledger.completeAll(ctx, client) })
			}
		}
		var megabytes atomic.Int32
		churner := brokertest.Client(t, broker)
		load.Go(func() { churn(ctx, churner, &megabytes) })
		for ledger.count(completed) < enough || megabytes.Load() < 22 {
			check(ctx.Err())
			time.Sleep(time.Millisecond)
		}
		broker.Kill()
		stop()
		brokertest.Outwait(t, load.Wait) // what a stuck call had begun stays in doubt in the ledger

		broker.Start()
		present = ledger.audit(bounded(t), brokertest.Client(t, broker))
	}
	if checkpoints := must(filepath.Glob(filepath.Join(broker.Dir, primary.DefaultData, "namespace", "*checkpoint*"))); len(checkpoints) == 0 {
		t.Error("the load was too light to bring on a checkpoint")
	}
	if present == 0 {
		t.Error("the queue was empty at the last kill, which proves nothing")
	}
	t.Logf("%d kills: %d acknowledged, %d completed, %d left", kills, ledger.count(acknowledged), ledger.count(completed), present)
}
