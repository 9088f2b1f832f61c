package gateway_test

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/georouter/gateway"
	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/impair"
	"github.com/twinbus/twinbus/primary"
)

func TestOutages(t *testing.T) {
	t.Parallel()
	for name, effect := range map[string]impair.Effect{"dead": dead, "frozen": frozen, "losing its answers": {HoldOutbound: true}} {
		scenario(t, "session messages arrive once and in order, with the primary "+name, func(w *world) {
			var want []string
			send := func(s *azservicebus.Sender) {
				for range 5 {
					want = append(want, strconv.Itoa(len(want)))
					w.ok(s.SendMessage(w.ctx, &azservicebus.Message{SessionID: new("s"), Body: []byte(want[len(want)-1])}, nil))
				}
			}
			first := w.sender("send", "sessions")
			send(first)
			end := w.toPrimary.Apply(effect)
			send(first)
			send(w.sender("send", "sessions")) // the SDK reconnects
			end()
			send(w.sender("send", "sessions"))
			w.awaitMetric(`twinbus_gateway_streams{route="direct"} 1`)
			send(first)

			r := must(w.sdk("listen").AcceptSessionForQueue(w.ctx, "sessions", "s", nil))
			w.equal("the session", bodiesOf(w.take(r, len(want))), want)
			w.equal("the messages in all", len(must(r.PeekMessages(w.ctx, 100, nil))), len(want))
		})
		scenario(t, "a credential's first connection comes with the primary "+name, func(w *world) {
			end := w.toPrimary.Apply(effect)
			w.send(w.sender("send", "orders"), "by token")
			w.ok(must(w.signedIn("manage").sender("other")).send("", "by key"))
			w.awaitMetric(`twinbus_gateway_sends_total{outcome="parked"} 2`)
			end()
			w.holds("orders", "by token")
			w.holds("other", "by key")
		})
	}
	scenario(t, "what the primary would refuse is refused", func(w *world) {
		end := w.outage()
		for _, tc := range []struct{ key, path, words string }{
			{"listen", "orders", "'Send' claim(s) are required"},
			{"unknown", "orders", "there is no key"},
			{"send", "missing", "could not be found"},
			{"send", "sessions", "session"},
			{"send", "events/Subscriptions/audit", "takes no sends"},
		} {
			w.refused(w.sender(tc.key, tc.path).SendMessage(w.ctx, &azservicebus.Message{}, nil), tc.words)
			if status := w.status("POST", "/"+tc.path+"/messages", tokenFor(tc.key, "", time.Hour), "x"); status < http.StatusBadRequest {
				w.Errorf("%+v over HTTP drew %d", tc, status)
			}
		}
		w.refused(second(w.dial(amqp.Plain("send", "wrong"))), "no key")
		w.send(w.sender("send", "orders"), "allowed")
		end()
		w.holds("orders", "allowed")
	})
	scenario(t, "what needs home is refused clearly, and works again afterwards", func(w *world) {
		r := must(w.signedIn("manage").receiver("orders", true))
		end := w.outage()
		w.refused(r.ended(), amqp.DetachForced)
		p := w.signedIn("manage")
		w.refused(second(p.receiver("orders", true)), "home region cannot be reached")
		w.refused(second(p.manage("orders", "", "peek-message", nil).reply()), "status 503")
		w.equal("an admin call", w.status("GET", "/orders", tokenFor("manage", "", time.Hour), ""), http.StatusServiceUnavailable)
		end()
		must(p.receiver("orders", true))
	})
	scenario(t, "scheduling parks, and the stock SDK can cancel by the number it gets", func(w *world) {
		s, later := w.sender("send", "orders"), time.Now().Add(time.Hour)
		schedule := func(body string) []int64 {
			return must(s.ScheduleMessages(w.ctx, []*azservicebus.Message{{Body: []byte(body)}}, later, nil))
		}
		direct := schedule("direct")
		w.equal("a sequence number", direct, []int64{1})
		end := w.outage()
		soon, late := schedule("cancelled while parked"), schedule("cancelled at home")
		schedule("kept")
		w.ok(s.CancelScheduledMessages(w.ctx, append(soon, direct...), nil))
		end()
		w.holds("orders", "cancelled at home", "kept")
		w.ok(s.CancelScheduledMessages(w.ctx, late, nil))
		w.holds("orders", "kept")
	})
	scenario(t, "with both regions down nothing is acknowledged, and health says so", func(w *world) {
		s := must(w.signedIn("send").sender("orders"))
		health := func(want int) {
			w.eventually(func() error {
				if response, text := w.request("GET", "http://"+w.gateway.OpsAddr()+"/health", "", ""); response.StatusCode != want { //nolint:bodyclose // request has
					return fmt.Errorf("health is %s", text)
				}
				return nil
			})
		}
		end := w.outage()
		health(http.StatusOK)
		w.toSecondary.Apply(dead)
		health(http.StatusServiceUnavailable)
		s.post("", "waited")
		w.refused(w.stranger().put("other", tokenFor("send", "", time.Hour)), "status 503")
		w.equal("answers", len(s.outcomes), 0)
		end()
		w.ok(s.verdict())
		w.holds("orders", "waited")
	})
	scenario(t, "parked messages get home without the gateway", func(w *world) {
		end := w.outage()
		w.send(w.sender("send", "orders"), "a", "b")
		w.ok(w.gateway.Close())
		end()
		w.holds("orders", "a", "b")
	})
}

func prefer(choice gateway.Preference) setup {
	return func(_ *world, _ *primary.Config, c *gateway.Config) { c.Prefer = choice }
}

func TestPreference(t *testing.T) {
	t.Parallel()
	scenario(t, "the nearest region takes the sends", func(w *world) {
		s := w.sender("send", "orders")
		w.send(s, "near")
		end := w.toPrimary.Apply(impair.Effect{Delay: 100 * time.Millisecond})
		w.awaitMetric(`twinbus_gateway_streams{route="parked"} 1`)
		w.send(s, "far")
		end()
		w.awaitMetric(`twinbus_gateway_streams{route="direct"} 1`)
		w.send(s, "near again")
		w.holds("orders", "near", "far", "near again")
	}, prefer(gateway.PreferNearest))
	scenario(t, "a preferred secondary that fails gives way to the primary", func(w *world) {
		s := w.sender("send", "orders")
		w.send(s, "first")
		w.awaitMetric(`twinbus_gateway_streams{route="parked"} 1`)
		w.send(s, "parked")
		w.holds("orders", "first", "parked")
		w.toSecondary.Apply(dead)
		w.send(s, "direct")
		w.holds("orders", "first", "parked", "direct")
	}, prefer(gateway.PreferSecondary))
	scenario(t, "a primary that keeps no stamps is served too", func(w *world) {
		w.send(w.sender("send", "orders"), "a", "b")
		w.equal("received", bodiesOf(w.take(must(w.sdk("listen").NewReceiverForQueue("orders", nil)), 2)), "[a b]")
	}, func(_ *world, first *primary.Config, _ *gateway.Config) { first.Stamps = new(false) })
}
