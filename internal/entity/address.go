// Package entity describes a namespace's queues, topics and subscriptions:
// their names, addresses, settings and counts. It holds no messages.
package entity

import (
	"net/url"
	"strconv"
	"strings"
)

// Subqueue picks one of the queues that a queue or subscription owns.
type Subqueue uint8

// The subqueues.
const (
	Main Subqueue = iota
	DeadLetters
	TransferDeadLetters
)

const (
	subscriptionsSegment = "/Subscriptions/"
	transferSegment      = "/x-servicebus-transfer/"
	managementSuffix     = "/$management"
	deadLetterSuffix     = "/$DeadLetterQueue"
	transferSuffix       = "/$Transfer"
)

// Address is what a link attaches to.
type Address struct {
	// Path is the entity, as the client spelled it; "" is the namespace itself.
	Path       string
	Subqueue   Subqueue
	Management bool
}

// ParseAddress reads a link's address in any SDK's form: a bare path, one with
// a leading slash, or a whole URI.
func ParseAddress(text string) Address {
	var a Address
	path := "/" + PathOf(text)
	path, a.Management = cutSuffixFold(path, managementSuffix)
	if path, a.Subqueue = cutSubqueue(path); path != "" {
		a.Path = path[1:]
	}
	return a
}

func cutSubqueue(path string) (string, Subqueue) {
	path, dead := cutSuffixFold(path, deadLetterSuffix)
	if !dead {
		return path, Main
	}
	if path, transfer := cutSuffixFold(path, transferSuffix); transfer {
		return path, TransferDeadLetters
	}
	return path, DeadLetters
}

func (a Address) String() string {
	text := a.Path
	switch a.Subqueue {
	case Main:
	case DeadLetters:
		text += deadLetterSuffix
	case TransferDeadLetters:
		text += transferSuffix + deadLetterSuffix
	}
	if a.Management {
		text += managementSuffix
	}
	return strings.TrimPrefix(text, "/")
}

// PathOf reduces a URI or a path to the bare path, without outer slashes.
func PathOf(text string) string {
	if _, afterScheme, isURI := strings.Cut(text, "://"); isURI {
		_, text, _ = strings.Cut(afterScheme, "/")
	}
	text, _, _ = strings.Cut(text, "?")
	if unescaped, err := url.PathUnescape(text); err == nil {
		text = unescaped
	}
	return strings.Trim(text, "/")
}

// Fold is the form in which paths and names are compared. It leaves all but
// ASCII alone: Unicode's lower case of İ is i, and a name spelled that way would
// find an entity without being recognised as, say, a transfer queue's.
func Fold(path string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, path)
}

// Covers reports whether path is scope or lies beneath it. Both are folded.
func Covers(scope, path string) bool {
	rest, ok := strings.CutPrefix(path, scope)
	return ok && (scope == "" || rest == "" || rest[0] == '/')
}

// SubscriptionPath is the path of a topic's subscription.
func SubscriptionPath(topic, name string) string { return topic + subscriptionsSegment + name }

// SplitSubscription undoes [SubscriptionPath].
func SplitSubscription(path string) (topic, name string, ok bool) {
	return cutLastSegment(path, subscriptionsSegment)
}

// TransferPath is the path of the i'th transfer queue that a secondary keeps
// for a partner's namespace.
func TransferPath(partner string, i int) string { return partner + transferSegment + strconv.Itoa(i) }

// SplitTransfer undoes [TransferPath].
func SplitTransfer(path string) (partner string, i int, ok bool) {
	partner, number, ok := cutLastSegment(path, transferSegment)
	if !ok {
		return "", 0, false
	}
	i, err := strconv.Atoi(number)
	return partner, i, err == nil && i >= 0 && number == strconv.Itoa(i)
}

func cutLastSegment(path, separator string) (before, last string, ok bool) {
	split := strings.LastIndexByte(path, '/') + 1
	before, ok = cutSuffixFold(path[:split], separator)
	return before, path[split:], ok && before != ""
}

func cutSuffixFold(s, suffix string) (string, bool) {
	if n := len(s) - len(suffix); n >= 0 && strings.EqualFold(s[n:], suffix) {
		return s[:n], true
	}
	return s, false
}
