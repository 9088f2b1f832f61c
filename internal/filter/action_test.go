package filter

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/message"
)

// acted returns the copy that an action makes of a message.
func acted(t *testing.T, action string, m *message.Message) *message.Message {
	t.Helper()
	matches := routeOne(t, sqlRule("r", "1=1", action), m)
	if len(matches) != 1 || matches[0].Err != nil {
		t.Fatalf("%s: got %v, want one copy", action, matches)
	}
	edited := m.Edited(matches[0].Edits)
	return &edited
}

func TestActionsChangeApplicationProperties(t *testing.T) {
	for _, tc := range []struct {
		name, action string
		sent, want   Values
	}{
		{"creates", "SET a = 1", nil, Values{"a": int64(1)}},
		{"takes any separator", "SET a = 'x' SET b = 1.5; set c = TRUE, SET d = NULL;", nil, Values{"a": "x", "b": 1.5, "c": true, "d": nil}},
		{"removes", "REMOVE A; REMOVE missing", Values{"a": 1, "b": "x"}, Values{"b": "x"}},
		{"keeps the sender's spelling", "SET COLOR = 'blue'", Values{"Color": "red"}, Values{"Color": "blue"}},
		{"sees earlier statements", "SET a = 2; SET b = a * p('A'); REMOVE a; SET c = a", nil, Values{"b": int64(4), "c": nil}},
		{"copies with the exact type", "SET b = a", Values{"a": int16(3)}, Values{"a": int16(3), "b": int16(3)}},
		{"keeps a number's type", "SET a = a / 2; SET b = 2; SET c = '7'", Values{"a": int32(9), "b": float32(0), "c": uint8(0)}, Values{"a": int32(4), "b": float32(2), "c": uint8(7)}},
		{"keeps a string a string", "SET a = 5", Values{"a": "x"}, Values{"a": "5"}},
		{"reads a time", "SET a = '2030-01-31T12:00:00Z'", Values{"a": time.Unix(0, 0)}, Values{"a": noon}},
		{"changes the type to lose nothing", "SET a = 300; SET b = 2.5; SET c = -1; SET d = 'x'", Values{"a": int8(0), "b": 0, "c": uint64(0), "d": 0}, Values{"a": int64(300), "b": 2.5, "c": int64(-1), "d": "x"}},
		{"stores a condition", "SET big = a > 1; SET b = missing > 1", Values{"a": 2}, Values{"a": int64(2), "big": true, "b": nil}},
		{"stores a span", "SET a = a - sys.EnqueuedTimeUtc", Values{"a": noon.Add(time.Hour)}, Values{"a": time.Hour}},
		{"cannot hide its name", "SET RuleName = 'other'", nil, Values{}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var pairs codec.Map
			for key, value := range acted(t, tc.action, newMessage("", tc.sent)).Application.Pairs() {
				pairs = append(pairs, codec.Pair{Key: key.Decode(), Value: value.Decode()})
			}
			tc.want[PropertyRuleName] = "r"
			if got, _ := ValuesOf(pairs); !reflect.DeepEqual(got, tc.want) || len(pairs) != len(tc.want) {
				t.Errorf("got %#v, want %#v", pairs, tc.want)
			}
		})
	}
}

func TestActionsChangeSystemProperties(t *testing.T) {
	for action, check := range map[string]string{
		"SET sys.To = sys.Label + '!'; SET sys.label = 5": "sys.To = 'paid!' AND sys.Label = '5'",
		"SET sys.SessionId = key; REMOVE sys.Label":       "sys.SessionId = sys.MessageId AND sys.Label IS NULL",
		"SET sys.TimeToLive = '00:10:00'":                 "sys.TimeToLive = 'PT10M'",
		"SET sys.TimeToLive = '90.00:00:00'":              "sys.TimeToLive = 'P90D'",
		"REMOVE sys.TimeToLive":                           "sys.TimeToLive > 'P1000Y'",
		"SET a = newid(); SET b = newid()":                "a <> b",
	} {
		m := acted(t, action, order())
		if got := verdict(t, check, nil, m); got != "true" || m.Check() != nil {
			t.Errorf("after %s, %s is %s (%v)", action, check, got, m.Check())
		}
	}
}

func TestFailedActionsChangeNothing(t *testing.T) {
	m := newMessage("", Values{"long": strings.Repeat("x", 30_000), "bytes": []byte{1}})
	for action, want := range map[string]string{
		"SET a = 1; SET b = 1 / 0":                 `the action of rule "r" failed: division by zero`,
		"SET sys.TimeToLive = 5":                   "sys.TimeToLive must be a time span, not a number",
		"SET sys.TimeToLive = 'PT0S'":              "must be above zero",
		"SET sys.To = bytes":                       "sys.To must be a string, not a binary value",
		"SET sys.SessionId = long":                 "sys.SessionId would have 30000 characters, limit 128",
		"SET a = long + long + long":               "makes one of 90000 bytes, limit 65536",
		"SET a = long; SET b = long; SET c = long": "its changes take more than 65536 bytes",
	} {
		got := routeOne(t, sqlRule("r", "1=1", action), m)
		if len(got) != 1 || got[0].Edits != "" || got[0].Err == nil || !strings.Contains(got[0].Err.Error(), want) {
			t.Errorf("%s: got %.100v, want only the error %s", action, got, want)
		}
	}
}

func TestNewIDDependsOnlyOnTheMessageAndTheRule(t *testing.T) {
	var table Table
	mustAdd(t, &table, 1, sqlRule("r", "1=1", "SET id = newid()"))
	mustAdd(t, &table, 2, sqlRule("r", "1=1", "SET id = newid()"))
	first, again, other := table.Route(order(), arrival, nil), table.Route(order(), arrival, nil), table.Route(order(), Context{}, nil)
	if first[0] != again[0] || first[0].Edits == first[1].Edits || first[0] == other[0] {
		t.Errorf("got %q, then %q, and for another message %q", first[0].Edits, again[0].Edits, other[0].Edits)
	}
}
