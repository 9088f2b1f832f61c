package namespace_test

import (
	"errors"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/sas"
)

// signIn puts a token, valid for an hour, for an audience.
func signIn(ns *namespace.Namespace, key sas.Key, resource, audience string) (*namespace.Caller, error) {
	c := ns.NewCaller()
	_, err := c.AddToken(audience, sas.Sign(resource, key.Name, key.Primary, time.Now().Add(time.Hour)))
	return c, err
}

func keyed(keys ...sas.Key) setting { return func(d *entity.Description) { d.Keys = keys } }

func TestWhatATokenReaches(t *testing.T) {
	scenario(t, func(b *broker) {
		own := sas.Key{Name: "own", Primary: "own-secret", Rights: sas.Listen}
		wrong := sas.Key{Name: rootKey.Name, Primary: "guess"}
		b.queue("q1", keyed(own))
		b.create(entity.Topic, "t", nil, keyed(own))
		for _, name := range []string{"q10", "q1/archive", "dotted.name"} {
			b.queue(name)
		}
		for _, tc := range []struct {
			name           string
			key            sas.Key
			resource, path string
			right          sas.Rights
			allowed        bool
		}{
			{"the namespace covers all", rootKey, "sb://host/", "q1/$DeadLetterQueue", sas.Manage, true},
			{"case does not matter", rootKey, "amqps://host:5671/Q1", "q1", sas.Send, true},
			{"a bare host is the namespace", rootKey, "host:5672", "q1", sas.Send, true},
			{"a bare entity name is not a host", rootKey, "dotted.name", "q1", sas.Send, false},
			{"nor is it once the entity has gone", rootKey, "deleted.name", "q1", sas.Send, false},
			{"a prefix ends at a segment", rootKey, "sb://host/q1", "q10", sas.Send, false},
			{"a wrong secret", wrong, "sb://host/", "q1", sas.Send, false},
			{"an entity's key on it", own, "sb://host/q1", "q1/$management", sas.Listen, true},
			{"an entity's key lacks other rights", own, "sb://host/q1", "q1", sas.Send, false},
			{"an entity's key elsewhere", own, "sb://host/", "q10", sas.Listen, false},
			{"an entity's key on a longer name", own, "sb://host/q1", "q1/archive", sas.Listen, false},
			{"a topic's key on its subscription", own, "sb://host/t", "t/Subscriptions/s", sas.Listen, true},
		} {
			c, err := signIn(b.Namespace, tc.key, tc.resource, tc.path)
			if err = errors.Join(err, c.Can(tc.path, tc.right)); (err == nil) != tc.allowed || err != nil && !errors.Is(err, fault.Unauthorized) {
				b.Errorf("%s: got %v", tc.name, err)
			}
		}
		// A token for the whole namespace, signed by one entity's key, gains nothing by being put for that entity.
		c, err := signIn(b.Namespace, own, "sb://host/", "q1")
		b.must(err)
		b.refused(c.Can("q10", sas.Listen), fault.Unauthorized)
		b.refused(c.Can("q1/archive", sas.Listen), fault.Unauthorized)
	})
}

func TestRightsEndWithTheKeyOrTheToken(t *testing.T) {
	scenario(t, func(b *broker) {
		b.queue("q")
		key := sas.Key{Name: "app", Primary: "first", Secondary: "second", Rights: sas.Send}
		b.must(b.op.PutKey(b.Context(), key))
		byToken, err := signIn(b.Namespace, key, "sb://host/q", "q")
		b.must(err)
		bySecondary := b.NewCaller()
		b.must(bySecondary.AddKey("app", "second"))
		sender, err := bySecondary.OpenSender(entity.ParseAddress("q"), "")
		b.must(err)

		changed := b.Changed()
		key.Secondary = "replaced"
		b.must(b.op.PutKey(b.Context(), key))
		b.refused(transfer(sender, 0, encode("m", with)), fault.Unauthorized)
		<-changed
		b.must(byToken.Can("q", sas.Send))

		time.Sleep(time.Until(byToken.NextExpiry()))
		b.refused(byToken.Can("q", sas.Send), fault.Unauthorized)
		if next := byToken.NextExpiry(); !next.IsZero() {
			b.Errorf("the next expiry is %v", next)
		}
	})
}

func TestConfiguredKeysChangeOnlyWithTheConfiguration(t *testing.T) {
	scenario(t, func(b *broker) {
		b.must(b.op.PutKey(b.Context(), sas.Key{Name: "added", Primary: "kept", Rights: sas.Send}))
		b.refused(b.op.DeleteKey(b.Context(), rootKey.Name), fault.BadArgument)
		b.config.Keys = []sas.Key{{Name: "other", Primary: "new", Rights: sas.AllRights}}
		b.restart()
		b.refused(b.NewCaller().AddKey(rootKey.Name, rootKey.Primary), fault.Unauthorized)
		b.must(errors.Join(b.NewCaller().AddKey("added", "kept"), b.NewCaller().AddKey("other", "new")))
	})
}

func TestTheManagerOfOneEntityListsNoOther(t *testing.T) {
	scenario(t, func(b *broker) {
		own := sas.Key{Name: "own", Primary: "own-secret", Rights: sas.AllRights}
		b.create(entity.Topic, "t", nil, keyed(own))
		c, err := signIn(b.Namespace, own, "sb://host/t", "t")
		b.must(err)
		_, err = c.List(entity.Subscription, "t", 0, 10)
		b.must(err)
		_, err = c.List(entity.Queue, "t", 0, 10)
		b.refused(err, fault.Unauthorized)
	})
}

// A token for a URL or a management node names no parent of anything else.
func TestATokenForOneDoorReachesNoOtherEntity(t *testing.T) {
	scenario(t, func(b *broker) {
		b.create(entity.Topic, "t", nil)
		for _, resource := range []string{"https://host/t/messages", "sb://host/t/$management"} {
			c, err := signIn(b.Namespace, rootKey, resource, "t")
			b.must(errors.Join(err, c.Can("t", sas.Send), c.Can("t/$management", sas.Send)))
			b.refused(c.Can("t/Subscriptions/s", sas.Listen), fault.Unauthorized)
			b.refused(c.Can("t/archive", sas.Send), fault.Unauthorized)
		}
	})
}
