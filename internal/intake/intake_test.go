package intake_test

import (
	"context"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/intake"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestASessionStaysLockedBeyondItsLockDuration(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	broker := brokertest.Start(t, primary.Config{})
	connection := must(sas.ParseConnection(broker.ConnectionString()))
	if err := (control.Client{Connection: connection}).CreateQueue(ctx, "carts", control.Queue{LockDuration: "PT5S", RequiresSession: true}); err != nil {
		t.Fatal(err)
	}
	if err := must(brokertest.Client(t, broker).NewSender("carts", nil)).SendMessage(ctx, &azservicebus.Message{SessionID: new("cart")}, nil); err != nil {
		t.Fatal(err)
	}
	conn := must(remote.Dial(ctx, remote.Config{Connection: connection}))
	defer conn.Close()
	must(conn.Authorize(ctx, ""))
	r := must(intake.Accept(ctx, conn, "carts", nil))
	defer r.Close()
	r.Grant(1)
	m := must(r.Take(ctx))[0]

	time.Sleep(5500 * time.Millisecond) // the passing of real time is the point
	if _, err := intake.Accept(ctx, conn, "carts", new(r.Session())); !intake.NoSession(err) {
		t.Errorf("a second receiver got %v", err)
	}
	if err := r.Complete(ctx, []amqp.UUID{intake.Token(m)}); err != nil {
		t.Error(err)
	}
	if left := must(r.Peek(ctx, 1, 10)); len(left) > 0 {
		t.Errorf("%d messages are left", len(left))
	}
}
