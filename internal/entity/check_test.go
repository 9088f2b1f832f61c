package entity

import (
	"errors"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

func TestNames(t *testing.T) {
	for path, valid := range map[string]bool{
		"a": true, "eu/Orders.v2_a-b": true, "Subscriptions": true, strings.Repeat("a", 260): true,
		"": false, "-a": false, "a/": false, "a b": false, "é": false, "a\n": false, "a//b": false, "a/../b": false, "$cbs": false,
		"t/subscriptions": false, "t/Subscriptions/s": false, "a/x-servicebus-transfer/0": false, strings.Repeat("a", 261): false,
	} {
		if err := CheckPath(path); (err == nil) != valid {
			t.Errorf("%q: got %v", path, err)
		}
	}
	for name, valid := range map[string]bool{strings.Repeat("a", 50): true, strings.Repeat("a", 51): false, "a/b": false, "": false} {
		if d := New(Subscription, SubscriptionPath("t", name)); (d.Check() == nil) != valid {
			t.Errorf("subscription %q: got %v", name, d.Check())
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, change := range map[string]func(*Description){
		"LockDuration is PT6M, and must be at most PT5M": func(d *Description) { d.LockDuration = 6 * Minute },
		"MaxDeliveryCount is 0, and must be at least 1":  func(d *Description) { d.MaxDeliveryCount = 0 },
		"DefaultMessageTimeToLive is PT0S":               func(d *Description) { d.TimeToLive = 0 },
		"DuplicateDetectionHistoryTimeWindow is P8D":     func(d *Description) { d.DuplicateWindow = 8 * Day },
		"AutoDeleteOnIdle is PT1M":                       func(d *Description) { d.AutoDeleteOnIdle = Minute },
		"MaxSizeInMegabytes is -1":                       func(d *Description) { d.MaxSizeMB = -1 },
		"MaxMessageSizeInKilobytes is 102401":            func(d *Description) { d.MaxMessageKB = MaxMessageKB + 1 },
		"the length of UserMetadata is 1025":             func(d *Description) { d.UserMetadata = strings.Repeat("é", 1025) },
		`"Paused" is not a status`:                       func(d *Description) { d.Status = "Paused" },
		"cannot forward to itself":                       func(d *Description) { d.ForwardDeadLettersTo = "sb://host/Q" },
		"cannot require sessions":                        func(d *Description) { d.ForwardTo, d.RequiresSession = "other", true },
		"not on the topic":                               func(d *Description) { d.Kind, d.RequiresSession = Topic, true },
		"not on a subscription":                          func(d *Description) { d.Kind, d.Path, d.DetectDuplicates = Subscription, "t/Subscriptions/s", true },
		"its secret is empty":                            func(d *Description) { d.Keys = []sas.Key{{Name: "k", Rights: sas.Send}} },
	} {
		d := New(Queue, "q")
		change(&d)
		if err := d.Check(); !errors.Is(err, fault.BadArgument) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestFixedSettingsCannotChange(t *testing.T) {
	current := New(Queue, "q")
	for want, change := range map[string]func(*Description){
		"":                                   func(d *Description) { d.LockDuration = Second },
		`"q" is a queue, not a topic`:        func(d *Description) { d.Kind = Topic },
		"RequiresSession":                    func(d *Description) { d.RequiresSession = true },
		"RequiresDuplicateDetection":         func(d *Description) { d.DetectDuplicates = true },
		"Partitioning cannot be changed for": func(d *Description) { d.Partitioned = true },
	} {
		next := current
		change(&next)
		if err := current.CheckUpdate(&next); (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
