package stream_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

var answers = map[string]error{
	"accept": nil,
	"refuse": fault.QuotaExceeded,
	"turn":   fault.OutOfTurn,
	"fail":   fault.Busy,
	"unsent": errors.Join(stream.ErrNotSent, fault.Detached),
}

// playWindow runs a script. "push 1 2s 3g 4b" adds sends, of which 2 has a
// session, 3 is of another group and 4 is big. "send" transmits what it can,
// printing each envelope as [numbers]^after. The words in answers answer the
// n'th envelope. "doubts" prints the sends that are in doubt.
func playWindow(t *testing.T, limits stream.Limits, script string) string {
	t.Helper()
	var w stream.Window[struct{}]
	var flights []*stream.Flight[struct{}]
	var items []*stream.Item[struct{}]
	var out []string
	for step := range strings.SplitSeq(script, ";") {
		words := strings.Fields(step)
		switch words[0] {
		case "push":
			for _, word := range words[1:] {
				items = append(items, itemOf(word))
				w.Push(items[len(items)-1])
			}
		case "send":
			for f := w.Next(limits); f != nil; f = w.Next(limits) {
				var numbers []uint64
				for _, send := range f.Stamps.Sends {
					numbers = append(numbers, send.Number)
				}
				if _, err := stream.ParseStamps(f.Stamps.Append(nil)); err != nil || f.Stamps.Messages() != len(f.Messages) {
					t.Errorf("envelope %v is malformed: %v", numbers, err)
				}
				flights, out = append(flights, f), append(out, fmt.Sprintf("%v^%d", numbers, f.Stamps.After))
			}
			out = append(out, "|")
		case "rewind":
			w.Rewind()
		case "remove":
			w.Remove(items[number(words[1])-1])
		case "doubts":
			for _, it := range items {
				if it.InDoubt() {
					out = append(out, fmt.Sprint(it.Number, "?"))
				}
			}
		default:
			w.Answer(flights[number(words[1])-1], answers[words[0]])
		}
	}
	return strings.TrimSuffix(strings.Join(out, " "), " |")
}

func number(word string) int {
	n, _ := strconv.Atoi(strings.TrimRight(word, "sgb"))
	return n
}

func itemOf(word string) *stream.Item[struct{}] {
	it, m := &stream.Item[struct{}]{Number: uint64(number(word))}, message.Message{Body: message.DataBody(nil)}
	switch word[len(word)-1] {
	case 's':
		m = m.Edited(message.Edits("").SetField(message.SessionID, "s"))
	case 'g':
		it.Group = "other"
	case 'b':
		m.Body = message.DataBody(make([]byte, 2000))
	}
	it.Messages = [][]byte{m.Append(nil)}
	return it
}

func TestWindowScripts(t *testing.T) {
	for _, tc := range []struct {
		name         string
		eager        int
		script, want string
	}{
		{"packs up to the limit", 0, "push 1 2 3 4; send", "[1 2 3]^0 [4]^3"},
		{"names no send that has its answer", 0, "push 1; send; accept 1; push 2; send", "[1]^0 | [2]^0"},
		{"a big send travels alone", 0, "push 1 2b 3; send", "[1]^0 [2]^1 [3]^2"},
		{"groups do not share", 0, "push 1 2g 3g; send", "[1]^0 [2 3]^1"},
		{"bounds the flights", 0, "push 1b 2b 3b 4b 5b; send; accept 1; send", "[1]^0 [2]^1 [3]^2 [4]^3 | [5]^4"},
		{"gathers sends while others are out", 1, "push 1; send; push 2 3; send; push 4 5; send", "[1]^0 | | [2 3 4]^1"},
		{"numbers may skip, repeat and fall", 0, "push 2 7 2 1; send", "[2 7]^0 [2]^7 [1]^7"},
		{"resends in order once all is answered", 0, "push 1b 2b; send; fail 1; push 3; send; turn 2; send", "[1]^0 [2]^1 | | [1]^0 [2]^1 [3]^2"},
		{"a refused send stays", 0, "push 1; send; refuse 1; send", "[1]^0 | [1]^0"},
		{"a removed send is not named", 0, "push 1b 2; send; refuse 1; remove 1; turn 2; send", "[1]^0 [2]^1 | [2]^0"},
		{"a removed send is skipped", 0, "push 1 2 3; remove 2; send", "[1 3]^0"},
		{"a shared verdict is retried one at a time", 0, "push 1 2; send; refuse 1; push 3 4; send; accept 2; send; send; accept 3; send", "[1 2]^0 | [1]^0 | [2]^0 | | [3 4]^0"},
		{"keeps what a later envelope got through", 0, "push 1b 2b; send; fail 1; accept 2; send", "[1]^0 [2]^1 | [1]^0"},
		{"ignores an answer to what was written off", 0, "push 1; send; rewind; accept 1; send", "[1]^0 | [1]^0"},
		{"a lost link leaves doubt for good", 0, "push 1; send; push 2b; rewind; send; refuse 2; turn 3; doubts", "[1]^0 | [1]^0 [2]^1 | 1?"},
		{"an attempt that never left leaves none", 0, "push 1b 2b; send; fail 1; unsent 2; doubts", "[1]^0 [2]^1 | 1?"},
		{"a send without a session vouches for none with one", 0, "push 1s 2 3 4s; send; accept 1; send", "[1 2 3]^0 | [4]^0"},
		{"a send with a session vouches for all", 0, "push 1s 2 3s 4; send", "[1 2 3]^0 [4]^3"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			limits := stream.Limits{Bytes: 1000, Sends: 3, Flights: 4, Eager: tc.eager}
			if got := playWindow(t, limits, tc.script); got != tc.want {
				t.Errorf("%s:\n got %s\nwant %s", tc.script, got, tc.want)
			}
		})
	}
}
