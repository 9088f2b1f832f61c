package entity

import (
	"strings"
	"testing"
)

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]Address{
		"":                                  {},
		"$management":                       {Management: true},
		"Orders":                            {Path: "Orders"},
		"/eu/orders/":                       {Path: "eu/orders"},
		"amqps://host:5671/orders?x=1":      {Path: "orders"},
		"sb://host":                         {},
		"sb://host/orders/%24management":    {Path: "orders", Management: true},
		"orders/$deadletterqueue":           {Path: "orders", Subqueue: DeadLetters},
		"orders/$Transfer/$DeadLetterQueue": {Path: "orders", Subqueue: TransferDeadLetters},
		"t/Subscriptions/s/$DeadLetterQueue/$Management": {Path: "t/Subscriptions/s", Subqueue: DeadLetters, Management: true},
	} {
		if got := ParseAddress(text); got != want || ParseAddress(got.String()) != want {
			t.Errorf("%q: got %+v, written %q", text, got, got.String())
		}
	}
}

func TestCoversStopsAtSegments(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"", "q"}: true, {"q", "q"}: true, {"q", "q/subscriptions/s"}: true, {"q1", "q10"}: false, {"q/a", "q"}: false, {"q", ""}: false,
	} {
		if Covers(pair[0], pair[1]) != want {
			t.Errorf("%q covers %q: want %v", pair[0], pair[1], want)
		}
	}
}

func TestSplittingPaths(t *testing.T) {
	if topic, name, ok := SplitSubscription("a/b/SUBSCRIPTIONS/s"); topic != "a/b" || name != "s" || !ok {
		t.Errorf("got %q, %q, %v", topic, name, ok)
	}
	if partner, i, ok := SplitTransfer(TransferPath("shop", 12)); partner != "shop" || i != 12 || !ok {
		t.Errorf("got %q, %d, %v", partner, i, ok)
	}
	for _, path := range []string{
		"q", "Subscriptions/s", "/Subscriptions/s", "t/Subscriptions/s/x", "a/x-servicebus-transfer/01", "a/x-servicebus-transfer/-1", "a/x-servicebus-transfer/",
	} {
		_, _, isSubscription := SplitSubscription(path)
		if _, _, isTransfer := SplitTransfer(path); isSubscription || isTransfer {
			t.Errorf("%q was split", path)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("amqps://host/t/Subscriptions/s/$Transfer/$DeadLetterQueue/%24management?x")
	f.Add("a/x-servicebus-transfer/1")
	f.Fuzz(func(t *testing.T, text string) {
		a := ParseAddress(text)
		if CheckPath(a.Path) != nil {
			return
		}
		_, _, isSubscription := SplitSubscription(a.Path)
		_, _, isTransfer := SplitTransfer(a.Path)
		if isSubscription || isTransfer || ParseAddress(a.String()) != a || strings.Contains(a.Path, "$") {
			t.Fatalf("the valid name in %+v can be read as something else", a)
		}
	})
}
