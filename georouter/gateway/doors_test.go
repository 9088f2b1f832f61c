package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/coder/websocket"

	"github.com/twinbus/twinbus/georouter/gateway"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/datadir"
	"github.com/twinbus/twinbus/internal/identity/identitytest"
	"github.com/twinbus/twinbus/internal/localcert"
	"github.com/twinbus/twinbus/internal/lookup"
	"github.com/twinbus/twinbus/internal/trust"
	"github.com/twinbus/twinbus/primary"
)

func TestHTTP(t *testing.T) {
	t.Parallel()
	scenario(t, "sends fail over, in one order with those by AMQP", func(w *world) {
		token, s := tokenFor("send", "orders", time.Hour), w.sender("send", "orders")
		w.equal("direct", w.status("POST", "/orders/messages", token, "a"), http.StatusCreated)
		end := w.outage()
		w.send(s, "b")
		w.equal("parked", w.status("POST", "/orders/messages", token, "c"), http.StatusCreated)
		end()
		w.equal("afterwards", w.status("POST", "/orders/messages", tokenFor("send", "", time.Minute), "d"), http.StatusCreated)
		w.equal("with no token", w.status("POST", "/orders/messages", "", "e"), http.StatusUnauthorized)
		w.equal("too large", w.status("POST", "/orders/messages", token, strings.Repeat("x", 300<<10)) >= http.StatusBadRequest, true)
		w.holds("orders", "a", "b", "c", "d")
	})
	scenario(t, "a token that cannot send does not borrow from one of the same key", func(w *world) {
		w.equal("the sender", w.status("POST", "/orders/messages", tokenFor("manage", "orders", time.Hour), "a"), http.StatusCreated)
		listener := tokenFor("manage", "orders?rights=listen", time.Minute)
		w.equal("the listener", w.status("POST", "/orders/messages", listener, "b"), http.StatusUnauthorized)
		w.holds("orders", "a")
	})
	scenario(t, "a receive passes home, and keeps the spelling of properties", func(w *world) {
		token, base := tokenFor("manage", "", time.Hour), "http://"+w.gateway.Addr()
		sent, _ := w.request("POST", base+"/orders/messages", token, "hello", "orderId", `"7"`, "Origin", "https://shop.example") //nolint:bodyclose // request has
		w.equal("CORS", sent.Header.Values("Access-Control-Allow-Origin"), "[https://shop.example]")

		socket := must(new(net.Dialer).DialContext(w.ctx, "tcp", w.gateway.Addr()))
		defer socket.Close()
		fmt.Fprintf(socket, "POST /orders/messages/head HTTP/1.1\r\nHost: %s\r\nAuthorization: %s\r\nOrigin: https://shop.example\r\nConnection: close\r\n\r\n", w.gateway.Addr(), token)
		raw := string(must(io.ReadAll(socket)))
		w.equal(raw, strings.Contains(raw, "\r\norderId: \"7\"\r\n") && strings.HasSuffix(raw, "hello"), true)
		response, err := http.ReadResponse(bufio.NewReader(strings.NewReader(raw)), nil)
		w.ok(err)
		defer response.Body.Close()
		w.equal("CORS", response.Header.Values("Access-Control-Allow-Origin"), "[https://shop.example]")
		lock, ours := strings.CutPrefix(response.Header.Get("Location"), base)
		w.equal("the lock is at the gateway", ours, true)
		w.equal("complete", w.status("DELETE", lock, token, ""), http.StatusOK)
		w.holds("orders")
	}, func(_ *world, first *primary.Config, c *gateway.Config) {
		first.CORSOrigins, c.CORSOrigins = []string{"*"}, []string{"https://shop.example"}
	})
	scenario(t, "a call to a frozen home ends", func(w *world) {
		w.toPrimary.Apply(frozen)
		w.equal("the status", w.status("GET", "/orders", tokenFor("manage", "", time.Hour), ""), http.StatusServiceUnavailable)
	})
}

func TestOtherDoors(t *testing.T) {
	t.Parallel()
	scenario(t, "AMQP over WebSocket fails over", func(w *world) {
		c := must(azservicebus.NewClientFromConnectionString(at(w.gateway.Addr(), "manage").Reveal(), &azservicebus.ClientOptions{
			NewWebSocketConn: func(ctx context.Context, _ azservicebus.NewWebSocketConnArgs) (net.Conn, error) {
				socket, _, err := websocket.Dial(ctx, "ws://"+w.gateway.Addr()+"/$servicebus/websocket", &websocket.DialOptions{Subprotocols: []string{"amqp"}}) //nolint:bodyclose // the socket has it
				if err != nil {
					return nil, err
				}
				return websocket.NetConn(w.ctx, socket, websocket.MessageBinary), nil
			},
		}))
		defer c.Close(w.ctx)
		end := w.outage()
		w.send(must(c.NewSender("orders", nil)), "parked")
		end()
		w.equal("received", bodiesOf(w.take(must(c.NewReceiverForQueue("orders", nil)), 1)), "[parked]")
	})

	certificates := datadir.Dir(t.TempDir())
	must(localcert.Open(certificates, []string{"localhost"}, nil))
	scenario(t, "over TLS the SDK administers and sends", func(w *world) {
		secure := at(w.gateway.Addr(), "manage")
		secure.Plain, secure.trust = false, must(trust.File(certificates.Path(datadir.CA)))
		secure.trust.ServerName = "localhost"
		must(brokertest.Admin(w, secure).CreateQueue(w.ctx, "made", nil))
		w.send(must(brokertest.Client(w, secure).NewSender("made", nil)), "secret")
		w.holds("made", "secret")
	}, func(_ *world, _ *primary.Config, c *gateway.Config) {
		c.TLS = &gateway.Certificate{Cert: certificates.Path("server.key"), Key: certificates.Path("server.key")}
	})

	issuer := identitytest.Start(t)
	scenario(t, "bearer tokens work through an outage, and each subject has its own stream", func(w *world) {
		claims := func(subject, group string) identitytest.Claims {
			return identitytest.Claims{"sub": subject, "groups": []string{group}}
		}
		post := func(c identitytest.Claims, body string) int {
			return w.status("POST", "/orders/messages", "Bearer "+issuer.Token(c), body)
		}
		w.equal("direct", post(claims("ann", "tills"), "a"), http.StatusCreated)
		end := w.outage()
		p := w.stranger()
		w.ok(p.put("orders", issuer.Token(claims("ann", "tills"))))
		w.ok(must(p.sender("orders")).send("", "b"))
		w.awaitMetric("twinbus_gateway_credentials 1")
		w.equal("the same subject with a lesser role", post(claims("ann", "auditors"), "refused") >= http.StatusBadRequest, true)
		end()
		w.holds("orders", "a", "b")
		w.equal("another subject", post(claims("bob", "tills"), "c"), http.StatusCreated)
		w.awaitMetric("twinbus_gateway_credentials 3")
		w.ok(p.put("orders", issuer.Token(claims("ann", "auditors"))))
		m := must(p.receiver("orders", true)).receive()
		w.equal("received", string(m.Data()[0]), "a")
	}, func(_ *world, first *primary.Config, _ *gateway.Config) {
		first.Identity = []primary.Issuer{{Issuer: issuer.URL, Audiences: []string{identitytest.Audience}, CA: issuer.CAFile, Roles: []primary.Role{
			{Role: "sender", Claim: "groups", Value: "tills"}, {Role: "receiver", Claim: "groups", Value: "auditors"},
		}}}
	})

	scenario(t, "routers name the regions, and the nearest", func(w *world) {
		s := w.sender("send", "orders")
		w.send(s, "a")
		w.awaitMetric(`twinbus_gateway_streams{route="parked"} 1`)
		w.send(s, "b")
		w.equal("received", bodiesOf(w.take(must(w.sdk("listen").NewReceiverForQueue("orders", nil)), 2)), "[a b]")
	}, prefer(gateway.PreferNearest), func(w *world, _ *primary.Config, c *gateway.Config) {
		router := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(out).Encode(lookup.Answer{Namespace: namespace, Regions: []lookup.Region{
				{Name: "us", Namespace: "shop-us", Endpoints: []string{"amqp://" + w.toSecondary.Addr()}, Health: lookup.Healthy, StandsByFor: []string{namespace}},
				{Name: "eu", Namespace: namespace, Endpoints: []string{"amqp://" + w.toPrimary.Addr()}, Health: lookup.Healthy},
			}})
		}))
		w.Cleanup(router.Close)
		c.Routers, c.AllowPlaintext = []string{router.URL}, true
	})
	scenario(t, "a wrong namespace is named", func(w *world) {
		w.toSecondary.Apply(dead)
		w.refused(w.stranger().put("orders", tokenFor("send", "", time.Hour)), `its primary serves "shop-eu"`)
	}, func(_ *world, _ *primary.Config, c *gateway.Config) { c.Namespace = "shop-ue" })
}
