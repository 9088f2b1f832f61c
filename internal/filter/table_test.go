package filter

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

// describe writes each copy as its subscription, then its rule's name or "!" for a failure.
func describe(matches []Match) string {
	var copies []string
	for _, match := range matches {
		edited := new(message.Message).Edited(match.Edits)
		name, _ := edited.Application.Get(PropertyRuleName).Text()
		if match.Err != nil {
			name = []byte("!")
		}
		copies = append(copies, fmt.Sprintf("%d%s", match.Subscription, name))
	}
	return strings.Join(copies, " ")
}

func TestCopies(t *testing.T) {
	const fails, acts = "1/0 = 1", "SET x = 1"
	paid := Rule{Name: "paid", Filter: Filter{Kind: Correlation, Label: "paid", Properties: Values{"COLOR": "red", "u8": 8.0}}}
	for _, tc := range []struct {
		name  string
		rules []Rule
		want  string
	}{
		{"no rules, no copy", nil, ""},
		{"a false filter selects nothing", []Rule{{Name: "a", Filter: Filter{Kind: False}}}, ""},
		{"plain rules share a copy", []Rule{Default(), paid, sqlRule("a", "1=1", "")}, "1"},
		{"each action makes a copy", []Rule{sqlRule("b", "1=1", acts), sqlRule("a", "1=1", acts), paid}, "1a 1b 1"},
		{"actions do not see each other", []Rule{sqlRule("a", "1=1", acts), sqlRule("b", "x = 1", acts)}, "1a"},
		{"failures share a copy", []Rule{sqlRule("a", fails, ""), sqlRule("b", fails, acts)}, "1!"},
		{"a failure that costs no copy is ignored", []Rule{sqlRule("a", fails, ""), paid, sqlRule("z", fails, "")}, "1"},
		{"a failure that may cost a copy is reported", []Rule{sqlRule("a", fails, acts), paid}, "1 1!"},
		{"ids of other types match as text", []Rule{{Name: "a", Filter: Filter{Kind: Correlation, CorrelationID: "7", MessageID: FormatUUID(someID)}}}, "1"},
		{"values are case-sensitive", []Rule{{Name: "a", Filter: Filter{Kind: Correlation, Label: "Paid"}}}, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var table Table
			for _, rule := range tc.rules {
				mustAdd(t, &table, 1, rule)
			}
			if got := describe(table.Route(order(), arrival, nil)); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestQuotas(t *testing.T) {
	var table Table
	for limit, rule := range map[int]Rule{
		MaxSQL: sqlRule("a", "1=1", ""), MaxCorrelation: {Name: "b", Filter: Filter{Kind: Correlation, To: "x"}}, MaxConstant: Default(),
	} {
		c := mustCompile(t, rule)
		for i := range uint64(limit) {
			if err := table.Add(i+1, c); err != nil {
				t.Fatal(err)
			}
		}
		if err := table.Add(0, c); !errors.Is(err, fault.QuotaExceeded) {
			t.Errorf("past the limit on %s filters: got %v", rule.Filter.Kind, err)
		}
		table.Remove(1, c)
		if err := table.Add(0, c); err != nil {
			t.Errorf("after making room: %v", err)
		}
	}
	if sql, correlation := table.Counts(); sql != MaxSQL+MaxConstant || correlation != MaxCorrelation {
		t.Errorf("counted %d and %d", sql, correlation)
	}
}

// The model compares each rule with each message in the plainest way.
func TestTableAgreesWithNaiveEvaluation(t *testing.T) {
	properties := rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "ab"}), rapid.SampledFrom([]any{1, 1.0, uint8(1), "1", 2, true}), 0, 3)
	labels := rapid.SampledFrom([]string{"", "x", "y"})
	same := func(a, b any) bool {
		_, aText := a.(string)
		_, bText := b.(string)
		return aText == bText && fmt.Sprint(a) == fmt.Sprint(b)
	}
	selects := func(f Filter, label string, sent Values) bool {
		if f.Kind != Correlation {
			return f.Kind == True || (f.Kind == SQL && label == "x" && sent["a"] != nil)
		}
		return (f.Label == "" || f.Label == label) &&
			!slices.ContainsFunc(f.Properties.Names(), func(name string) bool { return !same(f.Properties[name], sent[name]) })
	}
	rapid.Check(t, func(rt *rapid.T) {
		var table Table
		model := [4]map[string]*Compiled{{}, {}, {}, {}}
		remove := func(subscription int, name string) {
			table.Remove(uint64(subscription), model[subscription][name])
			delete(model[subscription], name)
		}
		pick := func(rt *rapid.T) (int, string) {
			return rapid.IntRange(0, 3).Draw(rt, "subscription"), rapid.StringMatching("[p-u]").Draw(rt, "name")
		}
		rt.Repeat(map[string]func(*rapid.T){
			"put": func(rt *rapid.T) {
				subscription, name := pick(rt)
				rule := sqlRule(name, "sys.Label = 'x' AND EXISTS(a)", rapid.SampledFrom([]string{"", "REMOVE a"}).Draw(rt, "action"))
				rule.Filter.Kind = rapid.SampledFrom([]Kind{Correlation, Correlation, Correlation, SQL, True, False}).Draw(rt, "kind")
				rule.Filter.Properties, rule.Filter.Label = properties.Draw(rt, "properties"), labels.Draw(rt, "label")
				if len(rule.Filter.Properties) == 0 && rule.Filter.Label == "" {
					rt.Skip()
				}
				remove(subscription, name)
				model[subscription][name] = mustAdd(t, &table, uint64(subscription), rule)
			},
			"remove": func(rt *rapid.T) { remove(pick(rt)) },
			"": func(rt *rapid.T) {
				label, sent := labels.Draw(rt, "label"), Values(properties.Draw(rt, "sent"))
				for i := range rapid.SampledFrom([]int{0, 40}).Draw(rt, "padding") {
					sent[fmt.Sprint("z", i)] = i
				}
				var want []string
				for subscription, rules := range model {
					var plain []string
					for _, name := range slices.Sorted(maps.Keys(rules)) {
						switch rule := rules[name].Rule(); {
						case !selects(rule.Filter, label, sent):
						case rule.Action != nil:
							want = append(want, fmt.Sprint(subscription, name))
						default:
							plain = []string{strconv.Itoa(subscription)}
						}
					}
					want = append(want, plain...)
				}
				m := newMessage(message.Edits("").SetField(message.Subject, label), sent)
				if got := describe(table.Route(m, arrival, nil)); got != strings.Join(want, " ") {
					rt.Fatalf("got %q, want %q", got, want)
				}
			},
		})
		for subscription, rules := range model {
			for name := range rules {
				remove(subscription, name)
			}
		}
		if left := []int{len(table.entries), len(table.slots), len(table.listed), len(table.indexed.children)}; !reflect.DeepEqual(left, make([]int, 4)) {
			rt.Fatalf("an emptied table still holds %v", left)
		}
	})
}

// workloads each give the i'th of many rules, of which only the 7th selects [typical].
var workloads = []struct {
	name  string
	limit int
	rule  func(i int) Filter
}{
	{"sql", MaxSQL, func(i int) Filter {
		return Filter{Kind: SQL, Expression: fmt.Sprintf("sys.Label = 'paid' AND region LIKE 'e%%' AND total * 2 > 5 AND tenant = %d", i)}
	}},
	{"correlation/shared-label", MaxCorrelation, func(i int) Filter {
		return Filter{Kind: Correlation, Label: "paid", Properties: Values{"region": "eu", "tenant": i}}
	}},
	{"correlation/own-property", MaxCorrelation, func(i int) Filter {
		return Filter{Kind: Correlation, Label: "paid", Properties: Values{fmt.Sprint("flag", i): true}}
	}},
}

func typical() *message.Message {
	return newMessage(message.Edits("").SetField(message.ID, "id").SetField(message.Subject, "paid"),
		Values{"region": "eu", "tenant": 7, "total": 99.5, "flag7": true, "traceparent": "00-0af7651916cd43dd-01"})
}

func filled(t testing.TB, count int, rule func(int) Filter) *Table {
	table := new(Table)
	for i := range count {
		mustAdd(t, table, uint64(i%2000), Rule{Name: strconv.Itoa(i), Filter: rule(i)})
	}
	return table
}

func TestRoutingAllocatesNothing(t *testing.T) {
	for _, w := range workloads {
		table, m := filled(t, 100, w.rule), typical()
		var out []Match
		if n := testing.AllocsPerRun(100, func() { out = table.Route(m, arrival, out[:0]) }); n != 0 || describe(out) != "7" {
			t.Errorf("%s: %v allocations, copies %q", w.name, n, describe(out))
		}
	}
}

func BenchmarkRoute(b *testing.B) {
	for _, w := range workloads {
		for _, count := range []int{10, w.limit} {
			b.Run(fmt.Sprint(w.name, "/", count), func(b *testing.B) {
				table, m := filled(b, count, w.rule), typical()
				var out []Match
				for b.Loop() {
					out = table.Route(m, arrival, out[:0])
				}
			})
		}
	}
}

func BenchmarkAddAndRemove(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			table := filled(b, w.limit-1, w.rule)
			for b.Loop() {
				table.Remove(1000, mustAdd(b, table, 1000, Rule{Name: "new", Filter: w.rule(-1)}))
			}
		})
	}
}
