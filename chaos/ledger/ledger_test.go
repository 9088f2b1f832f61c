package ledger

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// play runs a script, a millisecond to a step. "begin SENDER LANE COUNT" takes
// the next ids; ack, refuse and unknown end the send whose first id they name;
// get, spoil and done take an id and a sequence number.
func play(t *testing.T, script string) (*Ledger, time.Duration) {
	t.Helper()
	l, sends := New(2*time.Millisecond), map[ID]Send{}
	var now time.Duration
	for step := range strings.SplitSeq(script, ";") {
		var verb string
		var a, b, c int
		_, _ = fmt.Sscan(step, &verb, &a, &b, &c)
		switch d := (Delivery{ID(a), int64(b), verb != "spoil"}); verb {
		case "begin":
			send := l.Begin(now, Lane{int32(a), int32(b)}, max(c, 1))
			sends[send.First] = send
		case "ack", "refuse", "unknown":
			l.End(now, sends[d.ID], map[string]Outcome{"ack": Acknowledged, "refuse": Refused, "unknown": Unknown}[verb])
		case "get", "spoil":
			l.Receive(now, d)
		case "done":
			l.Complete(d)
		default:
			t.Fatalf("no such step: %q", step)
		}
		now += time.Millisecond
	}
	return l, now
}

func TestAudit(t *testing.T) {
	const two = "begin; ack 0; begin; ack 1; "
	for _, tc := range []struct {
		name, script string
		noSessions   bool
		want         Counts
	}{
		{"all is well", two + "get 0 1; get 1 2", false, Counts{Acknowledged: 2, Delivered: 2}},
		{"a delivery may beat its acknowledgement", "begin; get 0 1; ack 0", false, Counts{Acknowledged: 1, Delivered: 1}},
		{"lost", two + "get 1 2", false, Counts{Acknowledged: 2, Delivered: 1, Lost: 1}},
		{"enqueued twice", "begin; ack 0; get 0 1; get 0 2", false, Counts{Acknowledged: 1, Delivered: 1, Duplicated: 1}},
		{"redelivered", "begin; ack 0; get 0 1; get 0 1", false, Counts{Acknowledged: 1, Delivered: 1, Redelivered: 1}},
		{"a copy is redelivered", "begin; ack 0; get 0 1; get 0 2; get 0 2", false, Counts{Acknowledged: 1, Delivered: 1, Duplicated: 1, Redelivered: 1}},
		{"back from the dead", "begin; ack 0; get 0 1; done 0 1; get 0 1", false, Counts{Acknowledged: 1, Delivered: 1, Duplicated: 1}},
		{"enqueued out of order", two + "get 0 2; get 1 1", true, Counts{Acknowledged: 2, Delivered: 2, Reordered: 1}},
		{"a session is delivered out of order", two + "get 1 2; get 0 1", false, Counts{Acknowledged: 2, Delivered: 2, Reordered: 1}},
		{"a plain queue may deliver late", two + "get 1 2; get 0 1", true, Counts{Acknowledged: 2, Delivered: 2}},
		{"a batch is shuffled", "begin 0 0 2; ack 0; get 0 2; get 1 1", true, Counts{Acknowledged: 2, Delivered: 2, Reordered: 1}},
		{"order holds across a sender's lanes", "begin 0 0; ack 0; begin 0 1; ack 1; get 0 2; get 1 1", false, Counts{Acknowledged: 2, Delivered: 2, Reordered: 1}},
		{"overlapping sends have no order", "begin 0 0; begin 0 1; ack 0; ack 1; get 0 2; get 1 1", false, Counts{Acknowledged: 2, Delivered: 2}},
		{"senders have no order", "begin 0 0; ack 0; begin 1 0; ack 1; get 0 2; get 1 1", false, Counts{Acknowledged: 2, Delivered: 2}},
		{"an unknown send may come late", "begin; unknown 0; begin; ack 1; get 1 1; get 0 2", false, Counts{Acknowledged: 1, Delivered: 2, SendErrors: 1, Unknown: 1}},
		{"an unknown send need not come", "begin; unknown 0", false, Counts{SendErrors: 1, Unknown: 1}},
		{"a refused send must not come", "begin; refuse 0; get 0 1", false, Counts{Delivered: 1, SendErrors: 1, Unexpected: 1}},
		{"nobody sent it", "get 7 1; done 7 1", false, Counts{Unexpected: 1}},
		{"altered", "begin; ack 0; spoil 0 1", false, Counts{Acknowledged: 1, Delivered: 1, Altered: 1}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			l, now := play(t, tc.script)
			got := l.Audit(now, !tc.noSessions).Counts
			if got.LongestSend = 0; got != tc.want {
				t.Errorf("got  %+v\nwant %+v", got, tc.want)
			}
		})
	}
}

func TestTimes(t *testing.T) {
	const ms = time.Millisecond
	l, now := play(t, "begin; begin 1; ack 1; ack 0; get 1 1; begin; get 0 2; ack 2; get 2 3")
	audit := l.Audit(now, true)
	var backlog []int
	for _, sample := range audit.Timeline {
		backlog = append(backlog, sample.Backlog)
	}
	if got := fmt.Sprint(audit.LongestSend, backlog, l.CaughtUp(4*ms)); got != "3 ms [0 2 1 1 0] 6ms" {
		t.Errorf("longest send, backlog and catch-up: %s", got)
	}
}
