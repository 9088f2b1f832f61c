package amqpfront_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	sb "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/coder/websocket"

	"github.com/twinbus/twinbus/internal/brokertest"
)

// TestOverTheNetwork takes the SDK to a whole broker by each real transport.
func TestOverTheNetwork(t *testing.T) {
	running := brokertest.Start(t, brokertest.Queues("q"))
	secure := strings.Replace(running.ConnectionString(), ";UseDevelopmentEmulator=true", "", 1)
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: running.TLSConfig()}}
	defer web.CloseIdleConnections()
	overWebSocket := func(ctx context.Context, args sb.NewWebSocketConnArgs) (net.Conn, error) {
		socket, _, err := websocket.Dial(ctx, args.Host, &websocket.DialOptions{HTTPClient: web, Subprotocols: []string{"amqp"}}) //nolint:bodyclose // Dial closes it
		if err != nil {
			return nil, err
		}
		return websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), nil
	}
	for _, tc := range []struct {
		name, connection string
		options          sb.ClientOptions
	}{
		{"TCP", secure + ";UseDevelopmentEmulator=true", sb.ClientOptions{}},
		{"TLS", secure, sb.ClientOptions{TLSConfig: running.TLSConfig()}},
		{"WebSocket", secure, sb.ClientOptions{NewWebSocketConn: overWebSocket}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			tc.options.RetryOptions.MaxRetries = -1
			b := &broker{T: t, ctx: ctx, sdk: must(sb.NewClientFromConnectionString(tc.connection, &tc.options))}
			defer b.sdk.Close(ctx)
			s, r := b.sender("q"), b.receiver("q")
			for _, size := range []int{0, 1 << 10, 250 << 10} {
				body := fmt.Sprint(tc.name, strings.Repeat(".", size))
				b.send(s, body)
				m := must(r.ReceiveMessages(ctx, 1, nil))[0]
				b.equal("the same body", string(m.Body) == body, true)
				b.ok(r.CompleteMessage(ctx, m, nil))
			}
		})
	}
}
