package gateway_test

import (
	"net/http"
	"testing"
	"time"

	sdkadmin "github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/message"
)

func (w *world) holding(key, path string, life time.Duration) *peer {
	p := w.stranger()
	w.ok(p.put(path, tokenFor(key, path, life)))
	return p
}

func scheduling(body string) codec.Map {
	m := message.Message{Body: message.DataBody([]byte(body))}
	m = m.Edited(message.Edits("").SetAnnotation(message.AnnotationScheduledAt, time.Now().Add(time.Hour)))
	return codec.Map{{Key: "messages", Value: []any{codec.Map{{Key: "message", Value: m.Append(nil)}}}}}
}

func TestRights(t *testing.T) {
	t.Parallel()
	scenario(t, "a caller gains nothing from another's open stream", func(w *world) {
		w.ok(must(w.holding("send", "", time.Hour).sender("orders")).send("", "allowed"))
		for _, p := range []*peer{w.stranger(), w.holding("send", "other", time.Hour), w.holding("listen", "orders", time.Hour), w.signedIn("listen")} {
			w.refused(second(p.sender("orders")), amqp.Unauthorized)
			w.refused(second(p.manage("orders", "", "schedule-message", scheduling("refused")).reply()), "status 401")
		}
		w.equal("HTTP", w.status("POST", "/orders/messages", tokenFor("send", "other", time.Hour), "refused"), http.StatusUnauthorized)
		w.holds("orders", "allowed")
	})
	scenario(t, "a caller gains nothing from another's receiver", func(w *world) {
		must(w.holding("listen", "orders", time.Hour).receiver("orders", true))
		for _, p := range []*peer{w.stranger(), w.holding("listen", "other", time.Hour), w.holding("send", "orders", time.Hour)} {
			w.refused(second(p.receiver("orders", true)), amqp.Unauthorized)
		}
	})
	scenario(t, "tokens of one key share a stream, and another key has its own", func(w *world) {
		for _, p := range []*peer{w.holding("send", "", time.Hour), w.holding("send", "orders", time.Minute), w.signedIn("send"), w.signedIn("manage")} {
			w.ok(must(p.sender("orders")).send("", "x"))
		}
		w.awaitMetric("twinbus_gateway_credentials 2")
	})
	scenario(t, "a token's expiry ends its links, though another caller's lives on", func(w *world) {
		lasting, brief, renewing := w.holding("manage", "orders", time.Hour), w.stranger(), w.stranger()
		var links [2][2]*link
		for i, p := range []*peer{renewing, brief} {
			w.ok(p.put("orders", tokenFor("manage", "orders", 4*time.Second)))
			links[i] = [2]*link{must(p.sender("orders")), must(p.receiver("orders", true))}
			if p == renewing {
				w.ok(p.put("orders", tokenFor("manage", "orders", time.Hour)))
			}
		}
		must(lasting.sender("orders"))
		w.refused(links[1][0].ended(), amqp.Unauthorized)
		w.refused(links[1][1].ended(), amqp.Unauthorized)
		w.ok(links[0][0].send("", "renewed"))
		m := links[0][1].receive()
		w.equal("received", string(m.Data()[0]), "renewed")
	})
	scenario(t, "an expired or malformed token is refused", func(w *world) {
		w.refused(w.stranger().put("orders", tokenFor("send", "orders", -time.Minute)), "ExpiredToken")
		w.refused(w.stranger().put("orders", "nonsense"), "status 401")
		w.refused(w.stranger().put("orders", tokenFor("send", "other", time.Hour)), "does not cover")
	})
	scenario(t, "a client may attach without waiting for its token's answer", func(w *world) {
		p := w.stranger()
		p.offer("orders", tokenFor("send", "orders", time.Hour))
		w.ok(must(p.sender("orders")).send("", "hasty"))
	})
	scenario(t, "a token for the management node alone schedules during an outage, and cannot listen", func(w *world) {
		p := w.holding("manage", "orders/$management", time.Hour)
		widened := w.stranger()
		w.ok(widened.put("orders", tokenFor("manage", "orders/$management", time.Hour)))
		w.refused(second(widened.receiver("orders", true)), amqp.Unauthorized)
		end := w.outage()
		w.ok(second(p.manage("orders", "", "schedule-message", scheduling("parked")).reply()))
		end()
		w.holds("orders", "parked")
	})
	scenario(t, "a credential is dropped only long after its last token", func(w *world) {
		post := func(body string) {
			w.equal("the status", w.status("POST", "/orders/messages", tokenFor("send", "", time.Hour), body), http.StatusCreated)
		}
		post("a")
		w.gateway.Tidy(w.ctx, time.Now().Add(2*time.Hour))
		w.awaitMetric("twinbus_gateway_credentials 1")
		w.gateway.Tidy(w.ctx, time.Now().Add(48*time.Hour))
		w.awaitMetric("twinbus_gateway_credentials 0")
		post("b")
		w.holds("orders", "a", "b")
	})
	scenario(t, "a deleted key stops working, though its token is remembered", func(w *world) {
		admin, rule := brokertest.Admin(w, w.primary), sdkadmin.AuthorizationRule{
			KeyName: new("own"), PrimaryKey: new(secretOf("own")), AccessRights: []sdkadmin.AccessRight{sdkadmin.AccessRightSend},
		}
		must(admin.UpdateQueue(w.ctx, "orders", sdkadmin.QueueProperties{AuthorizationRules: []sdkadmin.AuthorizationRule{rule}}, nil))
		token, s := tokenFor("own", "orders", time.Hour), must(w.signedIn("own").sender("orders"))
		w.ok(s.send("", "by key"))
		w.equal("before", w.status("POST", "/orders/messages", token, "by token"), http.StatusCreated)
		rule.PrimaryKey = new("another")
		must(admin.UpdateQueue(w.ctx, "orders", sdkadmin.QueueProperties{AuthorizationRules: []sdkadmin.AuthorizationRule{rule}}, nil))
		w.refused(s.send("", "refused"), "Unauthorized access") // in doubt, if it crosses the broker's detach
		w.equal("afterwards", w.status("POST", "/orders/messages", token, "refused") >= http.StatusBadRequest, true)
		w.holds("orders", "by key", "by token")
	})
	scenario(t, "an entity made after a refusal is found at once", func(w *world) {
		p := w.signedIn("manage")
		w.refused(second(p.sender("new")), "could not be found")
		must(brokertest.Admin(w, w.primary).CreateQueue(w.ctx, "new", nil))
		w.ok(must(p.sender("new")).send("", "found"))
	})
	scenario(t, "a bad message is refused by itself", func(w *world) {
		s := must(w.signedIn("send").sender("orders"))
		s.post("", "before")
		w.ok(s.verdict())
		for format, payload := range map[uint32][]byte{0: []byte("not AMQP"), 9: message.DataBody(nil), message.BatchFormat: message.DataBody([]byte("not AMQP"))} {
			w.ok(s.Send(&amqp.Message{Format: format, Body: payload}))
			w.refused(s.verdict(), "amqp:not-allowed")
		}
		w.refused(s.send("", string(make([]byte, 300<<10))), amqp.MessageTooLarge)
		w.ok(s.send("", "after"))
		w.holds("orders", "before", "after")
	})
}
