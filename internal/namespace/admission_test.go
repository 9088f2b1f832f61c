package namespace_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// standby stands by for "shop", with the copy that a test hands it.
type standby struct {
	catalog *namespace.Catalog
	stale   bool
}

func (*standby) Partners() []string                  { return []string{"shop"} }
func (s *standby) Catalog(string) *namespace.Catalog { return s.catalog }
func (s *standby) Confirmed(string) bool             { return !s.stale }
func (*standby) TransferQueues() int                 { return 2 }

func (*standby) TransferQueue(path string) entity.Description {
	d := entity.New(entity.Queue, path)
	d.RequiresSession, d.MaxDeliveryCount = true, 1
	return d
}

var (
	transferQueue = entity.TransferPath("shop", 1)
	sendKey       = sas.Key{Name: "send", Primary: "s", Rights: sas.Send}
	listenKey     = sas.Key{Name: "listen", Primary: "l", Rights: sas.Listen}
	localManage   = sas.Key{Name: "local", Primary: "m", Rights: sas.AllRights}
	localUse      = sas.Key{Name: "use", Primary: "u", Rights: sas.Send | sas.Listen}
)

func standBy(primary *broker) (*broker, *standby) {
	primary.queue("q", keyed(sendKey, listenKey))
	primary.queue("ordered", sessions)
	encoded, err := primary.node("").SyncCatalog(primary.Context(), "other", "", true)
	primary.must(err)
	catalog, err := namespace.ParseCatalog(encoded)
	primary.must(err)
	b, s := newBroker(primary.TB, "other", localManage, localUse), &standby{catalog: catalog}
	b.queue("q")
	b.StandBy(s)
	return b, s
}

// park parks through a link for one destination, an envelope that names another.
func (b *broker) park(key sas.Key, linkFor string, payload []byte) error {
	c := b.NewCaller()
	if err := c.AddKey(key.Name, key.Primary); err != nil {
		return err
	}
	s, err := c.OpenSender(entity.ParseAddress(transferQueue), linkFor)
	if err != nil {
		return err
	}
	return transfer(s, 0, payload)
}

func parkedFor(path string) message.Edits {
	return inSession("s").SetProperty(stream.PropertyPath, path)
}

func TestASecondaryRefusesWhatThePrimaryWould(t *testing.T) {
	scenario(t, func(primary *broker) {
		b, copied := standBy(primary)
		small, large := encode("m", with), encode(strings.Repeat("x", 300_000), with)
		for _, tc := range []struct {
			name          string
			key           sas.Key
			linkFor, path string
			message       []byte
			want          error
		}{
			{"the destination's key", sendKey, "q", "q", small, nil},
			{"the secondary's Manage key", localManage, "q", "q", small, nil},
			{"the secondary's lesser key", localUse, "q", "q", small, fault.Unauthorized},
			{"a listen key", listenKey, "q", "q", small, fault.Unauthorized},
			{"another entity's key", sendKey, "q", "ordered", small, fault.Unauthorized},
			{"no such entity", rootKey, "q", "missing", small, fault.NotFound},
			{"no session id", rootKey, "ordered", "ordered", small, fault.NotAllowed},
			{"too large", rootKey, "q", "q", large, fault.TooLarge},
		} {
			for _, copied.stale = range []bool{false, true} {
				want := tc.want
				if copied.stale && want != nil {
					want = fault.StaleCatalog
				}
				if err := b.park(tc.key, tc.linkFor, envelope(nil, parkedFor(tc.path), tc.message)); (err == nil) != (want == nil) || err != nil && fault.Of(err) != want { //nolint:errorlint // conditions are values
					b.Errorf("%s, stale %v: got %v, want %v", tc.name, copied.stale, err, want)
				}
			}
		}
	})
}

func TestWhoMayReadATransferQueue(t *testing.T) {
	scenario(t, func(primary *broker) {
		b, _ := standBy(primary)
		for key, allowed := range map[sas.Key]bool{rootKey: true, localManage: true, listenKey: false, localUse: false} {
			c := b.NewCaller()
			b.must(c.AddKey(key.Name, key.Primary))
			if _, err := c.Node(entity.ParseAddress(transferQueue)).Peek(0, 1, nil); (err == nil) != allowed {
				b.Errorf("key %s: got %v", key.Name, err)
			}
			if err := c.Can("q", sas.Send); (err == nil) != (key == localManage || key == localUse) {
				b.Errorf("key %s on the secondary's own queue: got %v", key.Name, err)
			}
		}
	})
}

func TestAParkedMessageStaysUntilItIsTakenHome(t *testing.T) {
	scenario(t, func(primary *broker) {
		b, copied := standBy(primary)
		hostile := parkedFor("q").SetTimeToLive(1000).SetProperty(stream.PropertyAdmittedBy, "someone else")
		b.must(b.park(sendKey, "q", stamped(0, hostile, with, 1, 2)))
		b.must(b.park(sendKey, "q", stamped(0, hostile, with, 2)))    // wholly seen
		b.must(b.park(sendKey, "q", stamped(0, hostile, with, 2, 3))) // partly new
		b.refused(b.park(sendKey, "q", stamped(4, hostile, with, 5)), fault.OutOfTurn)
		b.take(b.accept(transferQueue, "s"), 5)
		pass(2 * time.Minute)
		b.crash()
		b.StandBy(copied)
		b.refused(b.op.Delete(b.Context(), transferQueue), fault.NotAllowed)
		backlog, err := b.node(transferQueue).Backlog()
		b.must(err)
		if len(backlog) != 1 || fmt.Sprint(backlog[0].Path, backlog[0].Messages, time.Since(backlog[0].Oldest).Round(time.Minute)) != "q4 2m0s" {
			b.Errorf("the backlog is %+v", backlog)
		}
		if by := text(received(b.peek(transferQueue)[0]).Application.Get(stream.PropertyAdmittedBy)); by != sas.Fingerprint("q", "send", "s") {
			b.Errorf("admitted by %q", by)
		}
	})
}

// Unicode's lower case of İ is i, which must not get a name past the check for a transfer queue.
func TestNoOtherSpellingReachesATransferQueue(t *testing.T) {
	scenario(t, func(primary *broker) {
		b, _ := standBy(primary)
		b.must(b.park(sendKey, "q", stamped(0, parkedFor("q"), with, 1)))
		c, alias := b.NewCaller(), entity.ParseAddress(strings.Replace(transferQueue, "i", "İ", 1))
		b.must(c.AddKey(localUse.Name, localUse.Primary))
		_, err := c.Node(alias).Peek(0, 1, nil)
		b.refused(err, fault.NotFound)
		_, err = c.OpenSender(alias, "")
		b.refused(err, fault.NotFound)
	})
}

func TestAnEnvelopeMeetsTheLimitsOnProperties(t *testing.T) {
	scenario(t, func(primary *broker) {
		b, _ := standBy(primary)
		long := strings.Repeat("x", message.MaxProperties)
		b.refused(b.park(sendKey, "q", stamped(0, parkedFor("q").SetField(message.SessionID, long[:129]), with, 1)), fault.NotAllowed)
		b.refused(b.park(sendKey, "q", stamped(0, parkedFor("q").SetProperty("p", long), with, 1)), fault.TooLarge)
		markers := &stream.Stamps{}
		for n := range uint64(stream.MaxMessages) {
			markers.Sends = append(markers.Sends, stream.Send{Number: n + 1})
		}
		b.must(b.park(sendKey, "q", envelope(markers, parkedFor("q")))) // stamps do not count
	})
}

func TestATransferQueueWithDeadLettersIsNotDeleted(t *testing.T) {
	scenario(t, func(primary *broker) {
		b, _ := standBy(primary)
		b.must(b.park(sendKey, "q", stamped(0, parkedFor("q"), with, 1)))
		r := b.accept(transferQueue, "s")
		b.must(settle(r, b.take(r, 1)[0], namespace.DeadLetter, with))
		b.refused(b.op.Delete(b.Context(), transferQueue), fault.NotAllowed)
	})
}
