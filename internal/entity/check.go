package entity

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// The limits on a namespace.
const (
	MaxEntities      = 10_000 // queues and topics together
	MaxSubscriptions = 2_000  // on one topic
	MaxMessageKB     = 100 << 10
	MaxSizeMB        = 16 << 20 // 16 TiB

	maxPathLength = 260
	maxNameLength = 50
	maxMetadata   = 1024
)

// DefaultRule is the name of the rule that a new subscription starts with.
const DefaultRule = "$Default"

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._~-]*[A-Za-z0-9])?$`)
	pathPattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._~/-]*[A-Za-z0-9])?$`)
)

// CheckName reports what is wrong with the name of a namespace, a subscription
// or a rule.
func CheckName(name string) error {
	if len(name) > maxNameLength || !namePattern.MatchString(name) {
		return fault.BadArgument.Errorf("%.80q is not a valid name: use 1 to %d letters, digits, '.', '-' and '_', starting and ending with a letter or digit",
			name, maxNameLength)
	}
	return nil
}

// CheckPath reports what is wrong with the name of a queue or a topic.
func CheckPath(path string) error {
	if len(path) > maxPathLength || !pathPattern.MatchString(path) {
		return fault.BadArgument.Errorf("%.300q is not a valid name: use 1 to %d letters, digits, '.', '-', '_' and '/', starting and ending with a letter or digit",
			path, maxPathLength)
	}
	for _, reserved := range []string{subscriptionsSegment, transferSegment, "/messages/head/", "//", "/./", "/../"} {
		if strings.Contains(Fold(path)+"/", Fold(reserved)) {
			return fault.BadArgument.Errorf("%q is not a valid name: %q is reserved", path, reserved)
		}
	}
	return nil
}

// Check reports what is wrong with the description, taken by itself.
func (d *Description) Check() error {
	if err := d.checkName(); err != nil {
		return err
	}
	if err := cmp.Or(d.checkRanges(), d.checkFeatures(), sas.CheckKeys(d.Keys)); err != nil {
		return fault.BadArgument.Errorf("%s %q: %v", d.Kind, d.Path, err)
	}
	return nil
}

// CheckAny is [CheckPath] for a path that may be a subscription's.
func CheckAny(path string) error {
	if topic, name, isSubscription := SplitSubscription(path); isSubscription {
		return cmp.Or(CheckName(name), CheckPath(topic))
	}
	return CheckPath(path)
}

func (d *Description) checkName() error {
	if d.Kind != Subscription {
		return CheckPath(d.Path)
	}
	topic, name, _ := SplitSubscription(d.Path)
	return cmp.Or(CheckName(name), CheckPath(topic))
}

func (d *Description) checkRanges() error {
	return cmp.Or(
		within("LockDuration", d.LockDuration, Second, 5*Minute),
		within("DefaultMessageTimeToLive", d.TimeToLive, Second, Never),
		within("DuplicateDetectionHistoryTimeWindow", d.DuplicateWindow, 20*Second, 7*Day),
		within("AutoDeleteOnIdle", d.AutoDeleteOnIdle, 5*Minute, Never),
		within("MaxDeliveryCount", d.MaxDeliveryCount, 1, math.MaxInt32),
		within("MaxSizeInMegabytes", d.MaxSizeMB, 1, MaxSizeMB),
		within("MaxMessageSizeInKilobytes", d.MaxMessageKB, 1, MaxMessageKB),
		within("the length of UserMetadata", utf8.RuneCountInString(d.UserMetadata), 0, maxMetadata),
	)
}

func within[T cmp.Ordered](setting string, value, least, most T) error {
	switch {
	case value < least:
		return fmt.Errorf("%s is %v, and must be at least %v", setting, value, least)
	case value > most:
		return fmt.Errorf("%s is %v, and must be at most %v", setting, value, most)
	}
	return nil
}

func (d *Description) checkFeatures() error {
	self := func(target string) bool { return Fold(PathOf(target)) == Fold(d.Path) }
	switch {
	case !slices.Contains([]Status{Active, Disabled, SendDisabled, ReceiveDisabled}, d.Status):
		return fmt.Errorf("%q is not a status; use Active, Disabled, SendDisabled or ReceiveDisabled", d.Status)
	case d.Kind == Topic && (d.RequiresSession || d.ForwardTo != "" || d.ForwardDeadLettersTo != ""):
		return errors.New("sessions and forwarding are set on a topic's subscriptions, not on the topic")
	case d.Kind == Subscription && (d.DetectDuplicates || len(d.Keys) > 0):
		return errors.New("duplicate detection and keys are set on the topic, not on a subscription")
	case d.RequiresSession && d.ForwardTo != "":
		return errors.New("an entity that forwards its messages cannot require sessions")
	case self(d.ForwardTo) || self(d.ForwardDeadLettersTo):
		return errors.New("an entity cannot forward to itself")
	}
	return nil
}

// CheckUpdate reports whether changing the description to next would change a
// setting that is fixed at creation. Its errors begin as Service Bus's do,
// since programs have only the words to tell them apart by.
func (d *Description) CheckUpdate(next *Description) error {
	var fixed string
	switch {
	case d.Kind != next.Kind:
		return fault.AlreadyExists.Errorf("%q is a %s, not a %s", d.Path, d.Kind, next.Kind)
	case d.RequiresSession != next.RequiresSession:
		fixed = "RequiresSession"
	case d.DetectDuplicates != next.DetectDuplicates:
		fixed = "RequiresDuplicateDetection"
	case d.Partitioned != next.Partitioned:
		return fault.BadArgument.Errorf("Partitioning cannot be changed for %s. Create a new %s instead of %q", d.Kind.Title(), d.Kind, d.Path)
	default:
		return nil
	}
	return fault.BadArgument.Errorf("The value for the %s property of an existing %s cannot be changed; create a new %s instead of %q",
		fixed, d.Kind.Title(), d.Kind, d.Path)
}
