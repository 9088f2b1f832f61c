package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/georouter/gateway"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

// stall begins an HTTP batch of unknown length, and sends none of it. It returns once the gateway
// has asked for the body, or has refused it.
func (w *world) stall() (socket net.Conn, admitted bool) {
	socket = must(new(net.Dialer).DialContext(w.ctx, "tcp", w.gateway.Addr()))
	w.Cleanup(func() { _ = socket.Close() })
	fmt.Fprintf(socket, "POST /other/messages HTTP/1.1\r\nHost: gateway\r\nAuthorization: %s\r\nTransfer-Encoding: chunked\r\n"+
		"Content-Type: application/vnd.microsoft.servicebus.json\r\nExpect: 100-continue\r\n\r\n", tokenFor("manage", "other", time.Hour))
	_ = socket.SetReadDeadline(time.Now().Add(time.Second))
	line, _ := bufio.NewReader(socket).ReadString('\n')
	return socket, line == "HTTP/1.1 100 Continue\r\n"
}

func TestIsolation(t *testing.T) {
	t.Parallel()
	scenario(t, "an acceptance is remembered for its own token and path alone", func(w *world) {
		w.ok(must(w.holding("send", "other", time.Hour).sender("other")).send("", "allowed"))
		p, token := w.stranger(), tokenFor("send", "orders", time.Minute)
		end := w.outage() // a secondary does not ask whether an audience exists
		_ = p.put("orders/x\x00other", token)
		w.refused(p.put("other", token+"\x00orders/x"), "status")
		end()
	})
	scenario(t, "a device of the standby's own namespace gains nothing from its operator's stream", func(w *world) {
		root := must(sas.ParseConnection(w.secondary.ConnectionString()))
		post := func(scope string, life time.Duration, body string) int {
			return w.status("POST", "/orders/messages", string(sas.Sign("sb://anywhere/"+scope, root.KeyName, root.Key, time.Now().Add(life))), body)
		}
		end := w.outage()
		w.equal("the operator", post("", time.Hour, "allowed"), http.StatusCreated)
		w.equal("the device is refused", post("orders?rights=send", time.Minute, "refused") >= http.StatusBadRequest, true)
		end()
		w.holds("orders", "allowed")
	})
	scenario(t, "a primary of another namespace is not used, though it shares the key", func(w *world) {
		wrong := brokertest.Start(w, primary.Config{
			Namespace: "shop-asia", Entities: primary.Entities{Queues: []primary.Queue{{Name: "orders"}}},
			Keys: []primary.Key{{Name: "manage", Key: secretOf("manage"), Rights: []string{"manage"}}},
		})
		w.ok(w.gateway.Close())
		w.gateway = must(gateway.Start(gateway.Config{Namespace: namespace, Primary: "amqp://" + wrong.Addr(), Secondary: "amqp://" + w.secondary.Addr()}))
		p := w.holding("manage", "", time.Hour) // on the secondary's word
		w.refused(second(p.receiver("orders", true)), `serves "shop-asia"`)
		w.eventually(func() error { // until the primary has answered, the secondary stands in
			if err := second(p.sender("orders")); !strings.Contains(fmt.Sprint(err), `serves "shop-asia"`) {
				return fmt.Errorf("a sender got %w", err)
			}
			return nil
		})
	})
	scenario(t, "stalled uploads hold up no other caller", func(w *world) {
		s := must(w.signedIn("send").sender("orders"))
		first, admitted := w.stall()
		for i := 0; admitted && i < 200; i++ {
			_, admitted = w.stall()
		}
		w.ok(s.send("", "by AMQP"))
		w.equal("HTTP", w.status("POST", "/orders/messages", tokenFor("send", "orders", time.Hour), "by HTTP"), http.StatusCreated)
		w.holds("orders", "by AMQP", "by HTTP")
		w.ok(first.SetReadDeadline(time.Now().Add(10 * time.Millisecond)))
		answer, _ := io.ReadAll(first)
		w.equal("the sends waited for an upload to be given up", strings.Contains(string(answer), "<Error>"), false)
	})
}
