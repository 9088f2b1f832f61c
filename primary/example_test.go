package primary_test

import (
	"context"
	"fmt"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/primary"
)

// A broker inside a program or a test, used through Microsoft's own SDK.
func Example() {
	data, err := os.MkdirTemp("", "twinbus") // in a test, t.TempDir()
	check(err)
	defer os.RemoveAll(data)

	broker, err := primary.Start(primary.Config{
		Data:     data,
		Entities: primary.Entities{Queues: []primary.Queue{{Name: "orders"}}},
	})
	check(err)
	defer broker.Close()

	ctx := context.Background()
	client, err := azservicebus.NewClientFromConnectionString(broker.ConnectionString(), nil)
	check(err)
	defer client.Close(ctx)

	sender, err := client.NewSender("orders", nil)
	check(err)
	check(sender.SendMessage(ctx, &azservicebus.Message{Body: []byte("two coffees")}, nil))

	receiver, err := client.NewReceiverForQueue("orders", nil)
	check(err)
	messages, err := receiver.ReceiveMessages(ctx, 1, nil)
	check(err)
	fmt.Println(string(messages[0].Body))
	check(receiver.CompleteMessage(ctx, messages[0], nil))
	// Output: two coffees
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
