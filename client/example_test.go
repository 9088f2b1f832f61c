package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/primary"
)

// A send succeeds though the primary has stopped.
func Example() {
	regions := startRegions()
	defer regions.stop()
	ctx := context.Background()

	standbyReady := make(chan struct{}, 1)
	c, err := client.New(regions.primaryString, regions.secondaryString, &client.Options{
		OnStateChange: func(e client.Event) {
			if e.Kind == client.StandbyHealthy && len(standbyReady) == 0 {
				standbyReady <- struct{}{}
			}
		},
	})
	if err != nil {
		panic(err)
	}
	defer c.Close(ctx)
	sender, err := c.NewSender("orders", nil)
	if err != nil {
		panic(err)
	}
	<-standbyReady

	_ = regions.primary.Close()
	err = sender.SendMessage(ctx, &azservicebus.Message{Body: []byte("order 1")}, nil)
	fmt.Println(err, c.State().Destinations[0].Route)
	// Output: <nil> parked
}

// One goroutine sends in order at full speed, and learns of any failure at the end.
func ExampleSender_SendMessageAsync() {
	sender, stop := exampleSender("orders")
	defer stop()
	ctx := context.Background()

	for i := range 1000 {
		if _, err := sender.SendMessageAsync(ctx, &azservicebus.Message{Body: fmt.Append(nil, "order ", i)}); err != nil {
			panic(err)
		}
	}
	fmt.Println(sender.Flush(ctx))
	// Output: <nil>
}

func ExampleSender_ScheduleMessages() {
	sender, stop := exampleSender("orders")
	defer stop()
	ctx := context.Background()

	reminder := []*azservicebus.Message{{Body: []byte("pay now")}}
	numbers, err := sender.ScheduleMessages(ctx, reminder, time.Now().Add(time.Hour), nil)
	if err != nil {
		panic(err)
	}
	fmt.Println(len(numbers), sender.CancelScheduledMessages(ctx, numbers, nil))
	// Output: 1 <nil>
}

func ExampleRetryable() {
	sender, stop := exampleSender("no-such-queue")
	defer stop()

	switch err := sender.SendMessage(context.Background(), &azservicebus.Message{}, nil); {
	case err == nil:
	case errors.Is(err, client.ErrOutcomeUnknown):
		fmt.Println("it may have been enqueued, so a retry may double it")
	case client.Retryable(err):
		fmt.Println("it was not enqueued; try again later")
	case errors.Is(err, client.ErrNotFound):
		fmt.Println("create the queue first")
	}
	// Output: create the queue first
}

// regions are two brokers in this process. The primary's key works in both.
type regions struct {
	primary                        *primary.Broker
	primaryString, secondaryString string
	stop                           func()
}

func startRegions() regions {
	dir := must(os.MkdirTemp("", "twinbus-example"))
	eu := must(primary.Start(primary.Config{
		Namespace: "shop-eu", Data: filepath.Join(dir, "eu"),
		Entities: primary.Entities{Queues: []primary.Queue{{Name: "orders"}}},
	}))
	us := must(primary.Start(primary.Config{
		Namespace: "shop-us", Data: filepath.Join(dir, "us"),
		SecondaryFor: []primary.Partner{{Namespace: "shop-eu", Connection: eu.ConnectionString()}},
	}))
	return regions{eu, eu.ConnectionString(), strings.Replace(eu.ConnectionString(), eu.Addr(), us.Addr(), 1), func() {
		if err := errors.Join(us.Close(), eu.Close(), os.RemoveAll(dir)); err != nil {
			panic(err)
		}
	}}
}

func exampleSender(path string) (sender *client.Sender, stop func()) {
	regions := startRegions()
	c := must(client.New(regions.primaryString, regions.secondaryString, nil))
	return must(c.NewSender(path, nil)), func() {
		_ = c.Close(context.Background())
		regions.stop()
	}
}
