package load

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/primary"
)

func TestTheLedgerNoticesEachFault(t *testing.T) {
	ledger := NewLedger(32, 10)
	sent := bytes.Clone(ledger.pattern)
	ledger.issue(sent)
	flip := func(i int) []byte {
		body := bytes.Clone(sent)
		body[i] ^= 1
		return body
	}
	for _, tc := range []struct {
		body []byte
		want string
	}{{flip(31), "damaged"}, {sent[:31], "damaged"}, {flip(7), "never sent"}, {sent, "<nil>"}, {sent, "twice"}} {
		if got := fmt.Sprint(ledger.arrive(tc.body)); !strings.Contains(got, tc.want) {
			t.Errorf("got %s, want %s", got, tc.want)
		}
	}
}

func TestRun(t *testing.T) {
	config := brokertest.Queues("q")
	config.Keys = []primary.Key{{Name: "name", Key: "secret", Rights: []string{"manage"}}}
	broker := brokertest.Start(t, config)
	target := Target{Address: "q", Dial: func(ctx context.Context) (*amqp.Conn, error) {
		return amqp.Dial(ctx, "amqp://"+broker.Addr(), &amqp.ConnOptions{SASLType: amqp.SASLTypePlain("name", "secret")})
	}}
	for _, steps := range [][]Plan{{{Senders: 2}, {Receivers: 2}}, {{Senders: 2, Receivers: 2}}} {
		ledger := NewLedger(100, 500)
		for _, plan := range steps {
			plan.Window, plan.Duration, plan.Patience = 16, time.Minute, time.Minute
			if result, err := Run(t.Context(), target, plan, ledger); err != nil || result.Messages != 500 {
				t.Fatalf("%+v: got %+v, %v", plan, result, err)
			}
		}
	}

	lossy := NewLedger(100, 1)
	lossy.confirmed.Add(1)
	_, err := Run(t.Context(), target, Plan{Receivers: 1, Window: 1, Patience: 50 * time.Millisecond}, lossy)
	if !strings.Contains(fmt.Sprint(err), "1 confirmed messages have not arrived") {
		t.Errorf("with a message lost, got %v", err)
	}
}
